import functools
from pathlib import Path

from qcc.codegen.targets import TARGETS
from qcc.frontend import parse
from qcc.ir.machine import Specialization
from qcc.passes.pipeline import compile_op

CONTRACTIONS = Path(__file__).with_name("contractions.q")
MATMULS = Path(__file__).parents[2] / "examples" / "matmuls.q"
_parsed = functools.cache(parse)


def compiled(file, name, target, bound=(), lowers_run=True, **statics):
    op = _parsed(file.read_text()).instantiate(name, statics)
    disabled = frozenset() if lowers_run else frozenset({"run"})
    return compile_op(op, TARGETS[target].machine, Specialization(bound=frozenset(bound)), disabled)


def schedule_of(file, name, target, bound=(), **statics):
    return compiled(file, name, target, bound, lowers_run=False, **statics).schedule
