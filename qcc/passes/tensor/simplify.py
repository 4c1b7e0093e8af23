"""Simplify each statement with what the op's `require`s and its value ranges prove."""

from __future__ import annotations

from collections.abc import Collection

from qcc.ir.facts import Facts
from qcc.ir.tensor import Op, Statement
from qcc.passes.tensor.inline import remove_dead_stages


def simplify(op: Op, pinned: Collection[Statement] = ()) -> Op:
    facts = Facts(op)
    body = [statement if statement in pinned else statement.map(facts.simplify) for statement in op.body]
    return remove_dead_stages(op.with_body(body))
