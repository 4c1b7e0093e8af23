"""The device's formats. Here values always lie in rows, and a format is only remembered."""

import enum
import sys
import weakref
from collections.abc import Sequence
from typing import Any

from qcc.npu._dtypes import INT4, INT8
from qcc.npu._errors import choose, unimplemented
from qcc.npu._operand import Operand
from qcc.npu._views import Tensor


class Format(enum.IntEnum):
    """CANN's layouts. FRACTAL_NZ holds a matrix in tiles of 16 rows."""

    UNDEFINED = -1
    NCHW = 0
    NHWC = 1
    ND = 2
    NC1HWC0 = 3
    FRACTAL_Z = 4
    NC1HWC0_C04 = 12
    HWCN = 16
    NDHWC = 27
    FRACTAL_NZ = 29
    NCDHW = 30
    NDC1HWC0 = 32
    FRACTAL_Z_3D = 33
    NC = 35
    NCL = 47
    FRACTAL_NZ_C0_16 = 50
    FRACTAL_NZ_C0_32 = 51
    FRACTAL_NZ_C0_2 = 52
    FRACTAL_NZ_C0_4 = 53
    FRACTAL_NZ_C0_8 = 54


# For each torch storage that has been cast: its format, and the rows and the bytes in a row of its matrices.
_formats: weakref.WeakKeyDictionary[object, tuple[Format, tuple[int, ...]]] = weakref.WeakKeyDictionary()


def get_npu_format(tensor: Tensor) -> Format:
    """Gives the format that the tensor's storage was last cast to."""
    known = _formats.get(tensor.untyped_storage()) if _has_storage(tensor) else None
    return known[0] if known else Format.ND


def npu_format_cast(
    input: Tensor, acl_format: int | Tensor, customize_dtype: object = None, input_dtype: object = None
) -> Tensor:
    """Gives a contiguous copy in a format, or in another tensor's. One that has the format is not copied."""
    wanted = _format_of(acl_format)
    if wanted == get_npu_format(input) or not _is_torch(input):
        return input
    return npu_format_cast_(input.clone(memory_format=sys.modules["torch"].contiguous_format), wanted)


def npu_format_cast_(
    input: Tensor, acl_format: int | Tensor, customize_dtype: object = None, input_dtype: object = None
) -> Tensor:
    """Changes the format of `input`. Given a tensor instead, it keeps its format and takes the values."""
    if _is_torch(acl_format):
        return input.copy_(acl_format)
    wanted = _format_of(acl_format)
    if _has_storage(input):
        _formats[input.untyped_storage()] = wanted, _matrix(input.shape, input.itemsize)
    return input


def empty_with_format(size: Sequence[int], *, acl_format: int = 2, **options: Any) -> Tensor:
    """Calls `torch.empty`, and gives the tensor a format."""
    import torch

    options.pop("base_addr_aligned_kb", None)
    options["device"] = "cpu"
    return npu_format_cast_(torch.empty(size, **options), acl_format)


def _format_of(value: int | Tensor) -> Format:
    return get_npu_format(value) if _is_torch(value) else Format(choose("acl_format", value, _CODES))


_CODES = [each.value for each in Format]


def _matrix(shape: Sequence[int], itemsize: int) -> tuple[int, ...]:
    return (*shape[-2:-1], *(length * itemsize for length in shape[-1:]))


def _is_torch(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def _has_storage(tensor: Tensor) -> bool:
    return _is_torch(tensor) and not sys.modules["torch"].compiler.is_compiling()


def untiled(w: Operand) -> Operand:
    """Gives (..., K, N) for a weight whose tiles a script spells out as more axes. Each call copies it."""
    if w.type not in (INT8, INT4):
        raise unimplemented(f"a {w.type} weight in NZ tiles; give it as (E, K, N)")
    *experts, columns, rows, height, width = w.shape
    tile = 64 if w.type is INT4 else 32
    if (height, width * w.per_element) != (16, tile):
        lead = "E, " if experts else ""
        raise w.bad_shape(f"({lead}K, N) or ({lead}N/{tile}, K/16, 16, {tile // w.per_element})")
    shape = (*experts, rows * height, columns * width)

    def view(tiles: Tensor) -> Tensor:
        known = _formats.get(tiles.untyped_storage()) if _has_storage(tiles) else None
        if known == (Format.FRACTAL_NZ, _matrix(shape, tiles.itemsize)):
            return tiles.reshape(shape)  # the device would have moved the values; here they are still in rows
        return tiles.reshape(*experts, columns, rows * height, width).swapaxes(-3, -2).reshape(shape)

    return w.viewed(view, shape)
