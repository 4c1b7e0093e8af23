"""Equal types and nodes are one object, and nodes that nothing uses are forgotten."""

import copy
import math
import pickle
import weakref

from qcc.ir import interning
from qcc.ir.expr import Kind
from qcc.ir.types import BUILTIN_TYPES, code_book


class Node:
    def __init__(self, operand=None):
        self.operand = operand


def test_equal_types_are_one_object_even_when_copied():
    assert code_book("t", (0.0, 1.0, math.nan)) is code_book("t", (0.0, 1.0, float("nan")))
    assert code_book("t", (0.0, 1.0)) is not code_book("t", (-0.0, 1.0))
    for type_ in BUILTIN_TYPES.values():
        assert type_.max > 0  # which a table caches
        assert pickle.loads(pickle.dumps(type_)) is type_
        assert copy.deepcopy(type_) is type_


def test_kinds_are_numbered_in_order_and_are_one_object_even_when_copied():
    assert [(kind.name, kind.value) for kind in Kind][:2] == [("CONST", 1), ("DIM", 2)]
    assert all(pickle.loads(pickle.dumps(kind)) is copy.deepcopy(kind) is kind for kind in Kind)


def test_one_sweep_drops_a_whole_dead_chain_and_keeps_the_living(monkeypatch):
    monkeypatch.setattr(interning, "_FIRST_SWEEP", 11)
    table, kept = interning.InternTable(), Node()
    table.add("kept", kept)
    node = Node()
    first = weakref.ref(node)
    for _ in range(10):
        node = Node(node)
        table.add((node.operand,), node)
    del node
    table.add("also kept", kept)
    assert first() is None
    assert list(table.references) == ["kept", "also kept"]
