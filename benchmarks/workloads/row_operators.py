"""Operators that work on each row alone, on inputs that no cache holds."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from ml_dtypes import bfloat16

from benchmarks import limits, machine
from benchmarks.contest import Contest, Target, timed_row
from benchmarks.data import WIDTH, Array, Random, aligned, to_torch
from benchmarks.layers import operators
from benchmarks.results import Outcome
from benchmarks.rows import Setting
from benchmarks.timing import Call

FACTOR, SHARE = 3, 0.85
_DISTINCT_ROWS = 251  # drawing more numbers takes longer than timing them


def _normalized(x: Any, gamma: Any) -> Any:
    return x * ((x * x).mean(-1, keepdim=True) + 1e-5).rsqrt() * gamma.float()


def rms_norm(x: Any, gamma: Any) -> Any:
    return _normalized(x.float(), gamma).bfloat16()


def dynamic_quantize(x: Any) -> Any:
    scale = x.float().abs().amax(-1) / 127
    return (x.float() * scale.reciprocal()[:, None]).round().char(), scale


def add_rms_norm_dynamic_quantize(x: Any, residual: Any, gamma: Any) -> Any:
    total = x.float() + residual.float()
    return *dynamic_quantize(_normalized(total, gamma)), total.bfloat16()


def mx_quantize(x: Any) -> Any:
    import torch

    blocks = x.float().unflatten(-1, (-1, 32))
    exponent = ((blocks.abs().amax(-1).view(torch.int32) >> 23) - 8).clamp(min=0)
    inverse = ((254 - exponent) << 23).view(torch.float32)
    codes = (blocks * inverse[..., None]).clamp(-448, 448).to(torch.float8_e4m3fn)
    return codes.flatten(-2), exponent.byte()


def swiglu(gate: Any, up: Any) -> Any:
    return (gate.float() * gate.float().sigmoid() * up.float()).bfloat16()


@dataclass(frozen=True)
class Operator:
    formula: Callable[..., Any]  # in torch, with the name of the library's op
    matrices: int
    has_gamma: bool
    bytes_written: float  # for each element of a matrix
    parameters: dict[str, str] = field(default_factory=dict)


OPERATORS = {
    operator.formula.__name__: operator
    for operator in (
        Operator(rms_norm, 1, True, 2, {"Y": "bf16"}),
        Operator(add_rms_norm_dynamic_quantize, 2, True, 3),
        Operator(dynamic_quantize, 1, False, 1),
        Operator(mx_quantize, 1, False, 33 / 32),
        Operator(swiglu, 2, False, 2),
    )
}


def contest(name: str, rows: int | None = None, width: int = WIDTH) -> Contest:
    operator, random = OPERATORS[name], Random()
    row_bytes = (2 * operator.matrices + operator.bytes_written) * width
    count = rows or int(machine.beyond_caches() / row_bytes)
    drawn = [random.normal(_DISTINCT_ROWS, width, dtype=bfloat16) for _ in range(operator.matrices)]
    inputs = [aligned(matrix[np.arange(count) % _DISTINCT_ROWS]) for matrix in drawn]
    inputs += [random.normal(width, dtype=bfloat16)] * operator.has_gamma

    def ours(setting: Setting) -> Call:
        return partial(operators(setting.threads)[name], *inputs, **operator.parameters)

    def inductor(setting: Setting) -> Call:
        from benchmarks.peers.pytorch import compiled

        return partial(compiled(operator.formula), *map(to_torch, inputs))

    def last_rows(result: list[Array]) -> list[Array]:
        parts = [part[-_DISTINCT_ROWS:] for part in result]
        return [part.view(np.uint8) if "e8m0" in part.dtype.name else part for part in parts]

    target = Target(FACTOR, {"torch.compile": inductor}, 1e-2, last_rows)
    limit = partial(limits.memory_traffic, SHARE, count * row_bytes)
    return Contest(ours, [target], limit=limit, review=_keep_either_target)


def _keep_either_target(outcome: Outcome) -> None:
    further = min(outcome.comparisons, key=lambda each: (outcome.ratio(each) or 0) / (each.factor or 1))
    further.factor = None


DESCRIPTION = (
    f"bf16 rows of 4096, with inputs and results of six times the caches. The target is {FACTOR} x the peer "
    f"or {SHARE:.0%} of the memory's bandwidth, and stands beside the one that qcc does better on."
)
ROWS = [timed_row(f"row_operators/{name}", DESCRIPTION, contest, name) for name in OPERATORS]
