"""Random IR, printed as source and read again, gives the same bits."""

from qcc.frontend import parse
from qcc.ir.expr import Kind, load
from qcc.ir.interpreter import interpret
from qcc.ir.tensor import Op
from qcc.ir.traverse import rewrite
from qcc.ir.types import I8
from qcc.ir.verify import verify
from tests.frontend.unparse import unparse
from tests.ir.building import define
from tests.ir.loop_nest import outcome
from tests.ir.programs import K, M, for_random_programs


def unguarded(node):
    """The language has no guarded load."""
    is_guarded = node.kind is Kind.LOAD and node.attr.guarded
    return load(node.tensor, node.args[0] % K) if is_guarded else node


@for_random_programs(150)
def test_printing_and_parsing_keep_the_bits(programs):
    axes = tuple(axis for axis in programs.axes() if not axis.hi.free)
    programs.tensor(I8, (M, K))
    value = programs.value(programs.any_type(), axes, programs.pick((2, 3, 4)))
    stage = define("y", axes, rewrite(value, unguarded))
    op = Op("f", tuple(programs.params), (stage.target,), programs.requires, (stage,))
    text = unparse(op)
    again = parse(text).instantiate("f")
    verify(again)
    before, after = (outcome(lambda o=o: interpret(o, programs.arrays, programs.dims)) for o in (op, again))
    assert before == after, text
