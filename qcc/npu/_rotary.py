"""Rotary position embedding."""

from __future__ import annotations

from qcc.npu._dtypes import FLOATS, HALVES
from qcc.npu._errors import choose
from qcc.npu._library import Call
from qcc.npu._operand import Operand
from qcc.npu._operator import operator
from qcc.npu._plan import Plan, like
from qcc.npu._steps import returning
from qcc.npu._table import tensors
from qcc.npu._views import Tensor

_OPS = {"half": "rotate_halves", "interleave": "rotate_neighbours"}


@operator()
@tensors(self=(FLOATS, "*X D"), r1=(FLOATS, "*R D"), r2=("r1", "*R D"), rotate=(FLOATS, "D D"))
def npu_rotary_mul(
    self: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str = "half", rotate: Tensor | None = None
) -> Plan:
    """Computes `self * r1 + turned * r2`. Turning takes each pair (a, b) to (-b, a), or is by `rotate`."""
    op = _OPS[choose("rotary_mode", rotary_mode, tuple(_OPS))]
    if self.of_rank(3, 4).shape[-1] % 2:
        raise self.bad_shape("even on its last axis")
    x, cos, sin = (_of_rank_4(each.of_rank(self.rank, self.rank)) for each in (self, r1, r2))
    arguments = {"x": x, "cos": cos.broadcast_to(x), "sin": sin.broadcast_to(x), "turn": rotate}
    return returning(Call("rotate_by_matrix" if rotate else op, **arguments).gives(like(self)))


@operator()
@tensors(x=(HALVES, "B N S 64"), cos=("x", "B 1 S 64 | B 1 1 64"), sin=("x", "B 1 S 64 | B 1 1 64"))
def npu_interleave_rope(x: Tensor, cos: Tensor, sin: Tensor) -> Plan:
    """Computes `npu_rotary_mul` of x's even columns followed by its odd ones."""
    call = Call(
        "rotate_deinterleaved", x=x, cos=cos.broadcast_to(x), sin=sin.of_shape(cos.shape).broadcast_to(x)
    )
    return Plan(like(x), call.run)


def _of_rank_4(x: Operand) -> Operand:
    return x if x.rank == 4 else x.reshaped(1, *x.shape)
