"""The checkpoints of GPTQ, AWQ, compressed-tensors, bitsandbytes and FP8, as encoded matrices.

Settings may differ from layer to layer, so a layer's own tensors are believed before the config.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import torch

from qcc.ir.errors import ArgumentError
from qcc.transformers._formats import foreign_format, ops
from qcc.transformers._weights import Matrix, Tensors

# One scale for more activations than this loses too much to an outlier among them.
_LONGEST_INT8_GROUP = 128
# qcc finds the scales of activations at run time.
_ACTIVATION_SCALES = ("input_scale", "input_zero_point", "input_global_scale", "activation_scale")
_BYTE_CODES = (torch.int8, torch.float8_e4m3fn, torch.float8_e5m2)
_COMPRESSED_FORMATS = (
    *("pack-quantized", "int-quantized", "float-quantized", "naive-quantized", "mixed-precision"),
    *("nvfp4-pack-quantized", "mxfp4-pack-quantized", "mxfp8-quantized"),
)

Settings = Mapping[str, Any]


@dataclass(frozen=True)
class _Layer:
    """The tensors under one module's name."""

    name: str
    tensors: Tensors

    def __contains__(self, part: str) -> bool:
        return f"{self.name}.{part}" in self.tensors

    def __getitem__(self, part: str) -> torch.Tensor:
        if part not in self:
            raise ArgumentError(f"the checkpoint lacks {self.name}.{part}")
        return self.tensors[f"{self.name}.{part}"]

    def take(self, part: str) -> torch.Tensor:
        tensor = self[part]
        del self.tensors[f"{self.name}.{part}"]
        return tensor


def _refuse(what: str) -> NoReturn:
    raise ArgumentError(f"{what} is not implemented")


def _group(columns: int, groups: int, stated: object) -> int:
    """Gives the number of inputs that share a scale."""
    if groups == 1:
        return columns
    if isinstance(stated, int) and stated > 0 and math.ceil(columns / stated) == groups:
        return stated
    return columns // groups


def _gptq(layer: _Layer, settings: Settings, int8: bool) -> Matrix:
    parts = {part: layer.take(part) for part in ("qweight", "qzeros", "scales")}
    g_idx = layer.take("g_idx") if "g_idx" in layer else None
    words = len(parts["qweight"])
    columns = 32 * words // settings["bits"] if g_idx is None else len(g_idx)
    bits = 32 * words // columns
    if bits not in (2, 3, 4, 8):
        _refuse(f"GPTQ with {bits} bits")
    group = _group(columns, len(parts["scales"]), settings.get("group_size"))
    prefix = "gptq"
    if g_idx is not None and not torch.equal(g_idx.long(), torch.arange(columns) // group):
        prefix, parts["g_idx"] = "gptq_act_order", g_idx
    version = 2 if _gptq_layout(settings) == "gptq_v2" else 1
    return _matrix(prefix, parts, int8 and group <= _LONGEST_INT8_GROUP, BITS=bits, G=group, VERSION=version)


def _gptq_layout(settings: Settings) -> str:
    if settings.get("is_marlin_format"):
        return "marlin"
    return str(settings.get("checkpoint_format") or settings.get("format") or "gptq").lower()


def _check_gptq(settings: Settings) -> None:
    if _gptq_layout(settings) not in ("gptq", "gptq_v2"):
        _refuse(f"GPTQ's layout {_gptq_layout(settings)!r}")
    if settings.get("pack_dtype", "int32") != "int32":
        _refuse(f"GPTQ's pack_dtype {settings['pack_dtype']!r}")
    for name in ("rotation", "adapter"):
        if settings.get(name):
            _refuse(f"GPTQ's {name}")


def _awq(layer: _Layer, settings: Settings, int8: bool) -> Matrix:
    parts = {part: layer.take(part) for part in ("qweight", "qzeros", "scales")}
    group = _group(len(parts["qweight"]), len(parts["scales"]), settings.get("group_size"))
    return _matrix("awq", parts, int8 and group <= _LONGEST_INT8_GROUP, G=group)


def _check_awq(settings: Settings) -> None:
    layout = str(settings.get("version") or settings.get("format") or "gemm").lower()
    if layout != "gemm" or settings.get("backend") == "llm-awq":
        _refuse(f"AWQ's layout {layout if layout != 'gemm' else settings['backend']!r}")
    if (bits := settings.get("bits", settings.get("w_bit", 4))) != 4:
        _refuse(f"AWQ with {bits} bits")


def _nf4(layer: _Layer, settings: Settings, int8: bool) -> Matrix:
    state = json.loads(layer.take("weight.quant_state.bitsandbytes__nf4").numpy().tobytes())
    (rows, columns), block = state["shape"], state["blocksize"]
    if columns % 2:
        _refuse(f"NF4 with an odd number of inputs, as in {layer.name},")
    layer.take("weight.quant_map")
    absmax = layer.take("weight.absmax")
    if "weight.nested_absmax" in layer:
        book, scale = layer.take("weight.nested_quant_map"), layer.take("weight.nested_absmax")
        absmax = ops().nf4_nested_absmax(
            absmax, book, scale, state["nested_offset"], G=state["nested_blocksize"]
        )
    parts = {"w": layer.take("weight").view(torch.uint8).view(rows, columns // 2), "absmax": absmax}
    return _matrix("nf4", parts, False, G=block, R=math.gcd(block, columns))


def _check_bitsandbytes(settings: Settings) -> None:
    if settings.get("load_in_8bit"):
        _refuse("bitsandbytes' LLM.int8 (load_in_8bit)")
    if (kind := settings.get("bnb_4bit_quant_type", "fp4")) != "nf4":
        _refuse(f"bitsandbytes' {kind!r}")


def _fp8(layer: _Layer, settings: Settings, int8: bool) -> Matrix:
    scale = layer.take("weight_scale_inv" if "weight_scale_inv" in layer else "weight_scale")
    if scale.dtype is torch.uint8:
        scale = scale.view(torch.float8_e8m0fnu)
    return _tiled(layer, scale, [settings.get("weight_block_size")], False)


def _tiled(layer: _Layer, scale: torch.Tensor, tiles: list[Any], int8: bool) -> Matrix:
    """Reads codes of one byte, with a scale for all, for each row, or for each tile of one of `tiles`."""
    code = layer.take("weight")
    if code.dtype not in _BYTE_CODES or code.dim() != 2:
        _refuse(f"a scaled weight of {code.dtype} in {code.dim()} axes, as in {layer.name},")
    scale = scale if scale.dim() == 2 else scale.view(-1, 1)
    for tile in [(-1, -1), (1, -1), *filter(None, tiles)]:
        counts = tuple(
            math.ceil(size / edge) if edge > 0 else 1 for size, edge in zip(code.shape, tile, strict=True)
        )
        if scale.shape == counts:
            int8 = int8 and code.dtype is torch.int8 and tile[1] == -1
            return _matrix("tiled", {"code": code, "scale": scale}, int8, R=tile[0], C=tile[1])
    raise ArgumentError(f"the scales of {layer.name} fit no block size that the config names")


def _compressed(layer: _Layer, settings: Settings, int8: bool) -> Matrix:
    groups = [group for group in settings["config_groups"].values() if group.get("weights")]
    schemes = [group["weights"] for group in groups]
    scale = layer.take("weight_scale")
    if "weight_packed" not in layer:
        if "weight_zero_point" in layer and layer.take("weight_zero_point").float().any():
            _refuse(f"an unpacked weight with zero points, as in {layer.name},")
        if scale.dtype is torch.uint8:
            return _matrix("mx", {"code": layer.take("weight"), "scale": scale}, False)
        tiles = [scheme.get("block_structure") or (1, scheme.get("group_size") or -1) for scheme in schemes]
        # These weights were made for activations with a scale for each token.
        is_w8a8 = all(group.get("input_activations") for group in groups)
        return _tiled(layer, scale, tiles, int8 and is_w8a8)
    packed = layer.take("weight_packed")
    if packed.dtype is torch.int32:
        return _packed_integers(layer, packed, scale, schemes, int8)
    if "weight_global_scale" not in layer:
        return _matrix("mx", {"code": packed, "scale": scale}, int8, Q="e2m1")
    parts = {"code": packed, "scale": scale, "tensor_scale": layer.take("weight_global_scale").view(())}
    return _matrix("nvfp4", parts, int8, INVERSE=1)


def _packed_integers(
    layer: _Layer, packed: torch.Tensor, scale: torch.Tensor, schemes: list[Settings], int8: bool
) -> Matrix:
    rows, columns = layer.take("weight_shape").tolist()
    bits = 32 * packed.shape[1] // columns
    if bits not in (2, 4, 8) or bits * columns != 32 * packed.shape[1]:
        _refuse(f"compressed-tensors with {columns} inputs of {bits} bits, as in {layer.name},")
    scale = scale if scale.dim() == 2 else scale.view(1, 1).expand(rows, 1)
    stated = next((scheme.get("group_size") for scheme in schemes if scheme["num_bits"] == bits), None)
    group = _group(columns, scale.shape[1], stated)
    int8 = int8 and group <= _LONGEST_INT8_GROUP
    if bits != 4:  # with no zero points, the bytes are those of MatMulNBits
        parts = {"w": packed.view(torch.uint8).view(rows, scale.shape[1], -1), "scale": scale}
        return _matrix("nbits", parts, int8, BITS=bits, G=group, zero=None)
    parts = {"packed": packed, "scale": scale}
    if "weight_zero_point" in layer:
        return _matrix("compressed_int4", parts | {"zero": layer.take("weight_zero_point")}, int8, G=group)
    return _matrix("compressed_int4", parts, int8, G=group, zero=None)


def _check_compressed(settings: Settings) -> None:
    groups = (settings.get("config_groups") or {}).values()
    for name in [settings.get("format"), *(group["format"] for group in groups if group.get("format"))]:
        if name not in _COMPRESSED_FORMATS:
            _refuse(f"compressed-tensors' format {name!r}")
    if (sparsity := (settings.get("sparsity_config") or {}).get("format", "dense")) != "dense":
        _refuse(f"compressed-tensors' sparsity {sparsity!r}")
    for name in ("transform_config", "kv_cache_scheme"):
        if settings.get(name):
            _refuse(f"compressed-tensors' {name}")
    if any(group.get("output_activations") for group in groups):
        _refuse("compressed-tensors' output_activations")


def _matrix(prefix: str, parts: Tensors, int8: bool, **parameters: int | str | None) -> Matrix:
    return Matrix(foreign_format(prefix, tuple(parts), int8, **parameters), parts)


@dataclass(frozen=True)
class _Method:
    signs: tuple[str, ...]  # a quantized layer has one of these tensors
    read: Callable[[_Layer, Settings, bool], Matrix]
    check: Callable[[Settings], None] | None = None


_METHODS = {
    "gptq": _Method(("qweight",), _gptq, _check_gptq),
    "awq": _Method(("qweight",), _awq, _check_awq),
    "bitsandbytes": _Method(("weight.absmax",), _nf4, _check_bitsandbytes),
    "fp8": _Method(("weight_scale_inv", "weight_scale"), _fp8),
    "compressed-tensors": _Method(("weight_scale",), _compressed, _check_compressed),
}


def matrix_taker(settings: Settings, int8: bool) -> Callable[[Tensors], dict[str, Matrix]]:
    """Checks a `quantization_config`, and gives the function that takes its matrices out of a checkpoint."""
    name = settings.get("quant_method")
    if name not in _METHODS:
        raise ArgumentError(
            f"the quantization method {name!r} is not implemented, only {', '.join(_METHODS)}"
        )
    method = _METHODS[name]
    if method.check:
        method.check(settings)

    def take_matrices(tensors: Tensors) -> dict[str, Matrix]:
        names = [
            key[: -len(sign) - 1] for key in tensors for sign in method.signs if key.endswith(f".{sign}")
        ]
        matrices = {}
        for layer in (_Layer(name, tensors) for name in names):
            try:
                matrices[f"{layer.name}.weight"] = method.read(layer, settings, int8)
            except (ArithmeticError, LookupError, RuntimeError, TypeError) as error:
                raise ArgumentError(
                    f"the tensors of {layer.name} are not those of {name} ({error!r})"
                ) from None
            for part in filter(layer.__contains__, _ACTIVATION_SCALES):
                layer.take(part)
        return matrices

    return take_matrices
