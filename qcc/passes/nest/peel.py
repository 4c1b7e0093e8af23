"""Peel the whole blocks off a loop, so that the loops inside them have fixed lengths."""

from dataclasses import replace

from qcc.ir import nest
from qcc.ir.expr import TRUE, Expr, index, maximum, minimum
from qcc.ir.facts import Facts
from qcc.ir.nest import Block, Compound, For, Program, Span, Statement
from qcc.ir.traverse import rebind


def peel(program: Program) -> Program:
    prepare = None if program.prepare is None else _peeled(program.prepare, Facts())
    return replace(program, run=_peeled(program.run, Facts()), prepare=prepare)


def _peeled(block: Block, facts: Facts) -> Block:
    result: list[Statement] = []
    for statement in block:
        facts = statement.facts if isinstance(statement, nest.Assume) else facts
        for part in _parts(statement, facts) if isinstance(statement, For) else [statement]:
            result += [replace(part, body=_peeled(part.body, facts)) if isinstance(part, Compound) else part]
    return tuple(result)


def _parts(loop: For, facts: Facts) -> list[For]:
    """Return the loop over the whole blocks, and a scalar one for the last, as far as they may run."""
    over, span, count = loop.over, loop.span, loop.peel
    if count is None:
        return [loop]
    whole = index(over.name, over.lo, count), span and Span(minimum(span.lo, count), minimum(span.hi, count))
    last = index(over.name, count, over.hi), span and Span(maximum(span.lo, count), span.hi)

    def moved(own: Expr, own_span: Span | None, vector: nest.Vectorization | None) -> For:
        vector, body = nest.mapped((vector, loop.body), lambda e: facts.simplify(rebind(e, {over: own})))
        return For(own, own_span, vector, None, body)

    parts = ((*whole, loop.vector), (*last, None))
    return [moved(*part) for part in parts if facts.simplify(part[0].hi <= part[0].lo) is not TRUE]
