import functools
from pathlib import Path

from qcc.codegen.targets import TARGETS
from qcc.frontend import parse
from qcc.ir.machine import Specialization
from qcc.passes.pipeline import compile_op
from qcc.passes.schedule.record import Gemm, records_in

CONTRACTIONS = Path(__file__).with_name("contractions.q")
FORMATS = Path(__file__).with_name("formats.q")
MATMULS = Path(__file__).parents[2] / "examples" / "matmuls.q"
_parsed = functools.cache(parse)


def compiled(file, name, target, bound=(), **statics):
    op = _parsed(file.read_text()).instantiate(name, statics)
    return compile_op(op, TARGETS[target].machine, Specialization(bound=frozenset(bound)))


def contractions_of(compilation):
    """Return those of `run`, but the variant for a sparse residual."""
    found = [
        record.contraction
        for record in records_in(*compilation.schedule.run.phases)
        if isinstance(record, Gemm)
    ]
    return [tiled for tiled in found if not tiled.products[0].residual]
