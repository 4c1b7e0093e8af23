"""A GGUF file's tensors, as a model's floats and encoded weights.

llama.cpp reorders the rows or columns of some matrices. Transformers undoes that on floats, so it is given a
matrix of indices, and the order that comes back goes into the format. The blocks stay where they are.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, cast

import gguf
import torch
from transformers import PreTrainedModel
from transformers.integrations.gguf.gguf_conversion_mapping import GGUF_ARCHS
from transformers.modeling_gguf_pytorch_utils import (
    TENSOR_PROCESSORS,
    TensorProcessor,
    get_gguf_hf_weights_map,
)
from transformers.pytorch_utils import Conv1D

from qcc.ir.errors import ArgumentError
from qcc.transformers._formats import gguf_format, ops, reordered_format
from qcc.transformers._gguf_file import ROPE_FACTORS, GgufFile
from qcc.transformers._weights import Matrix, Tensors, Weight
from qcc.transformers.rules import Names

_FLOATS = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}
_EXPERTS = re.compile(r"blk\.(\d+)\.ffn_(gate|up|gate_up|down)_exps\.weight")

# Takes a tensor's name and floats as the file has them, and gives them as the model has them.
_Convert = Callable[[str, torch.Tensor], tuple[str, torch.Tensor]]


def read_weights(file: GgufFile, model: PreTrainedModel, int8: bool) -> tuple[Tensors, dict[str, Weight]]:
    """Gives the floats and the encoded weights of `model`, a skeleton, under its own names."""
    _check(file, model)
    convert = (_by_converters if file.architecture in GGUF_ARCHS else _by_processor)(file, model)
    parameters = model.state_dict()
    floats: Tensors = {}
    weights: dict[str, Weight] = {}
    experts: dict[str, list[gguf.ReaderTensor]] = defaultdict(list)
    for tensor in sorted(file.tensors, key=lambda tensor: tensor.name):  # gate before up
        if tensor.name in ROPE_FACTORS:
            continue
        if name := _stack_of(tensor, model):
            experts[name].append(tensor)
            continue
        is_matrix = tensor.tensor_type.name not in _FLOATS and len(tensor.shape) == 2
        name, values = convert(tensor.name, _indices(tensor, 0) if is_matrix else _floats(tensor))
        if name not in parameters:
            if not any(re.search(each, name) for each in model._keys_to_ignore_on_load_unexpected or ()):
                raise ArgumentError(f"transformers has no place for {tensor.name} in {type(model).__name__}")
        elif values.shape != parameters[name].shape:
            raise ArgumentError(
                f"{tensor.name} has the shape {tuple(values.shape)}, but transformers makes {name} "
                f"{tuple(parameters[name].shape)}"
            )
        elif is_matrix and values.dim() == 2:
            columns = convert(tensor.name, _indices(tensor, 1))[1]
            if isinstance(model.get_submodule(name.rpartition(".")[0]), Conv1D):
                values, columns = values.T, columns.T
            weights[name] = _reordered(tensor, values[:, 0], columns[0], int8)
        else:
            floats[name] = (convert(tensor.name, _floats(tensor))[1] if is_matrix else values).to(model.dtype)
    for name, pieces in experts.items():
        if any(piece.tensor_type.name in _FLOATS for piece in pieces):
            floats[name] = torch.cat([_floats(piece).to(model.dtype) for piece in pieces], dim=1)
        else:
            stacks = [[_matrix(piece, blocks, int8) for blocks in _blocks(piece)] for piece in pieces]
            weights[name] = [list(expert) for expert in zip(*stacks, strict=True)]
    return floats, weights


def _check(file: GgufFile, model: PreTrainedModel) -> None:
    for tensor in file.tensors:
        if tensor.tensor_type.name not in _FLOATS and f"{_prefix(tensor)}_embedding" not in ops():
            raise ArgumentError(
                f"{tensor.name} has the type {tensor.tensor_type.name}, which is not implemented"
            )
    if any(getattr(module, "is_transposed", False) for module in model.modules()):
        raise ArgumentError(
            f"transformers does not map the experts of the GGUF architecture {file.architecture!r}"
        )


def _by_converters(file: GgufFile, model: PreTrainedModel) -> _Convert:
    names = Names(model, GGUF_ARCHS[file.architecture](model.config))

    def convert(key: str, values: torch.Tensor) -> tuple[str, torch.Tensor]:
        name, converter, pattern = names.find(key)
        for step in converter.operations if converter else ():
            [values] = cast(Tensors, step.convert({pattern: values}, [pattern], [name])).values()
        return name, values

    return convert


def _by_processor(file: GgufFile, model: PreTrainedModel) -> _Convert:
    """Serves the architectures that transformers maps in its older way."""
    settings = model.config.to_dict()
    processor_class: Any = TENSOR_PROCESSORS.get(file.architecture, TensorProcessor)
    processor, depth = processor_class(settings), file.setting("block_count")
    names: dict[str, str] = {}
    # Given the model itself, transformers would make its table of names again for each module.
    for prefix, module in ((f"{model.base_model_prefix}.", model.base_model), ("", model)):
        alone = SimpleNamespace(state_dict=module.state_dict, named_children=tuple)
        names |= get_gguf_hf_weights_map(alone, processor, file.architecture, depth, prefix)

    def convert(key: str, values: torch.Tensor) -> tuple[str, torch.Tensor]:
        if key != "output.weight":  # GPT-2's processor only copies it
            values = torch.from_numpy(processor.process(values.float().numpy(), key).weights)
        return names.get(key) or names.get(key.removesuffix(".weight"), key), values

    return convert


def _stack_of(tensor: gguf.ReaderTensor, model: PreTrainedModel) -> str | None:
    """Gives the name of the fused experts that `tensor` is, or is a half of."""
    if match := _EXPERTS.fullmatch(tensor.name):
        for name, _ in model.named_modules():
            if re.search(rf"\.{match[1]}\.(.*\.)?experts$", name):
                return f"{name}.down_proj" if match[2] == "down" else f"{name}.gate_up_proj"
    return None


def _indices(tensor: gguf.ReaderTensor, axis: int) -> torch.Tensor:
    """Gives a matrix of the tensor's shape that holds each element's row or column, and takes no memory."""
    shape = tensor.shape[::-1].tolist()
    return torch.arange(shape[axis], dtype=torch.float32).unsqueeze(1 - axis).expand(shape)


def _prefix(tensor: gguf.ReaderTensor) -> str:
    return tensor.tensor_type.name.lower()


def _blocks(tensor: gguf.ReaderTensor) -> torch.Tensor:
    size = gguf.GGML_QUANT_SIZES[tensor.tensor_type][1]
    return torch.from_numpy(tensor.data).view(*tensor.data.shape[:-1], -1, size)


def _floats(tensor: gguf.ReaderTensor) -> torch.Tensor:
    if dtype := _FLOATS.get(tensor.tensor_type.name):
        return torch.from_numpy(tensor.data).view(dtype)
    decoded: torch.Tensor = ops()[f"{_prefix(tensor)}_decode"](_blocks(tensor))
    return decoded


def _matrix(tensor: gguf.ReaderTensor, blocks: torch.Tensor, int8: bool) -> Matrix:
    return Matrix(gguf_format(tensor.tensor_type, int8), {"w": blocks})


def _reordered(tensor: gguf.ReaderTensor, rows: torch.Tensor, columns: torch.Tensor, int8: bool) -> Matrix:
    """Makes the matrix whose rows and columns are these of the file's."""
    orders = {
        axis: order.argsort().int()
        for axis, order in {"rows": rows, "columns": columns}.items()
        if not torch.equal(order, torch.arange(len(order)))
    }
    if not orders:
        return _matrix(tensor, _blocks(tensor), int8)
    if len(orders) > 1:
        raise ArgumentError(f"reordering both axes of {tensor.name} is not implemented")
    ((axis, order),) = orders.items()
    return Matrix(reordered_format(tensor.tensor_type, int8, axis), {"w": _blocks(tensor), "order": order})
