"""The device's NZ layout, which holds a matrix in tiles of 16 rows."""

import sys
import weakref

from qcc.npu._dtypes import INT4, INT8
from qcc.npu._errors import integer, unimplemented
from qcc.npu._operand import Operand
from qcc.npu._views import Shape, Tensor

_FRACTAL_NZ = 29

# For each torch storage that the device would hold in tiles, the shape of its matrices.
_cast_to_tiles: weakref.WeakKeyDictionary[object, Shape] = weakref.WeakKeyDictionary()


def npu_format_cast(
    input: Tensor, acl_format: int, customize_dtype: object = None, input_dtype: object = None
) -> Tensor:
    """Returns `input` itself, since the device's layout changes no shape or value."""
    if integer("acl_format", acl_format) == _FRACTAL_NZ and _has_storage(input):
        _cast_to_tiles[input.untyped_storage()] = tuple(input.shape[-2:])
    return input


def _has_storage(tensor: Tensor) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(tensor, torch.Tensor) and not torch.compiler.is_compiling()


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
        if _has_storage(tiles) and _cast_to_tiles.get(tiles.untyped_storage()) == shape[-2:]:
            return tiles.reshape(shape)  # the device would have moved the values; here they are still in rows
        return tiles.reshape(*experts, columns, rows * height, width).swapaxes(-3, -2).reshape(shape)

    return w.viewed(view, shape)
