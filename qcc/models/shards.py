"""The tensors of a checkpoint's safetensors files, read one at a time, with FP8 ones as floats."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open

import qcc
from qcc.models.errors import reading
from qcc.models.files import CONFIG, INDEX, WEIGHTS, read_index

_FLOATS = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}
# Both multiply the codes.
_SCALES = ("_scale_inv", "_scale")
_USUAL_BLOCK = (128, 128)  # what transformers takes where the config names none
# The scales of activations and caches, which only an FP8 kernel has a use for.
_UNUSED = ("input_scale", "activation_scale", "input_scale_ub", "k_scale", "v_scale")


class Shards:
    """`keys` names the weights, without their scales, and `dtype` holds all their floats.

    `quantization` is the `quantization_config`.
    """

    def __init__(self, folder: Path, quantization: Mapping[str, Any] | None) -> None:
        with reading(f"the quantization_config in {folder / CONFIG}"):
            self._block = _fp8_block(quantization) if quantization else None
        self._is_quantized = bool(quantization)
        self._paths: dict[str, Path] = {}
        self._fp8: set[str] = set()
        kinds: set[str] = set()
        index = read_index(folder)
        if not index and not (folder / WEIGHTS).exists():
            raise qcc.ArgumentError(f"{folder} has no {WEIGHTS}, and no {INDEX} that names its shards")
        for shard in sorted(set(index.values())) or [WEIGHTS]:
            with reading(folder / shard), safe_open(folder / shard, "pt") as file:
                # A copy of a tensor in a shard that the index does not name for it is a stale one.
                for key in [key for key in file.offset_keys() if not index or index.get(key) == shard]:
                    self._paths[key] = folder / shard
                    kinds.add(kind := file.get_slice(key).get_dtype())
                    if kind.startswith(("F8_E4", "F8_E5")):
                        self._fp8.add(key)
        for key in sorted(index.keys() - self._paths.keys()):
            raise qcc.ArgumentError(f"{folder / index[key]} lacks {key}, which the index puts there")
        floats = {_FLOATS[kind] for kind in kinds & _FLOATS.keys()}
        self.dtype = floats.pop() if len(floats) == 1 else torch.float32
        scales = {key + ending for key in self._fp8 for ending in _SCALES}
        self.keys = [
            key for key in self._paths if key not in scales and not (self._fp8 and key.endswith(_UNUSED))
        ]

    def read(self, key: str) -> torch.Tensor:
        tensor = self._stored(key)
        if key not in self._fp8:
            return tensor
        for ending in _SCALES:
            if key + ending in self._paths:
                return _scaled(key, tensor, self._stored(key + ending), self._block)
        owner = key.rpartition(".")[0]
        if self._is_quantized or any(
            each.startswith(f"{owner}.") and "scale" in each for each in self._paths
        ):
            raise qcc.ArgumentError(f"{key} is FP8, but there is no {key}_scale or {key}_scale_inv")
        return tensor.float()

    def _stored(self, key: str) -> torch.Tensor:
        # A file that stayed open would keep each page that was read.
        with reading(self._paths[key]), safe_open(self._paths[key], "pt") as file:
            tensor: torch.Tensor = file.get_tensor(key)
        return tensor


def _fp8_block(quantization: Mapping[str, Any]) -> Sequence[int] | None:
    """Gives the size of the tiles that share a scale, if that is stated. It refuses all but FP8."""
    method = quantization.get("quant_method")
    if method in ("fp8", "fbgemm_fp8"):
        block: Sequence[int] | None = quantization.get("weight_block_size", _USUAL_BLOCK)
        return block
    is_fp8 = method == "compressed-tensors" and quantization.get("format") in (
        "float-quantized",
        "naive-quantized",
    )
    if is_fp8 and not quantization.get("transform_config"):
        schemes = [group.get("weights") or {} for group in (quantization.get("config_groups") or {}).values()]
        return next((each["block_structure"] for each in schemes if each.get("block_structure")), None)
    raise qcc.ArgumentError(
        f"the model is quantized already, by {method}; start from its floats, or from FP8"
    )


def _scaled(key: str, codes: torch.Tensor, scale: torch.Tensor, block: Sequence[int] | None) -> torch.Tensor:
    """Multiplies by the scale of the tensor, of each row or of each tile. The last tiles may be short."""
    scale = (scale.view(torch.float8_e8m0fnu) if scale.dtype is torch.uint8 else scale).float()
    scale = scale.reshape(*scale.shape, *[1] * (codes.ndim - scale.ndim))
    stated = [*[0] * codes.ndim, *(block or ())][-codes.ndim :]
    weights = codes.float()
    for axis, (size, count, tile) in enumerate(zip(codes.shape, scale.shape, stated, strict=False)):
        if not tile or -(-size // tile) != count:
            tile = size // max(count, 1)
            if tile * count != size or scale.ndim != codes.ndim:
                raise qcc.ArgumentError(f"the scales of {key} do not fit its shape, {tuple(codes.shape)}")
        if count > 1:
            scale = scale.index_select(axis, torch.arange(size) // tile)
    return weights.mul_(scale)
