"""Evaluating an open expression at every point that its indices can take."""

import numpy as np

from qcc.ir.interpreter.arithmetic import constant_elements, settled
from qcc.ir.interpreter.memory import Memory
from qcc.ir.interpreter.program import Program
from qcc.ir.tensor import Op
from qcc.ir.traverse import tensors_read


def bare_op(programs):
    """An op with no statements, which carries the `require`s."""
    return Op("bare", tuple(programs.params), (), programs.requires, ())


class Points:
    """All the values of the free indices of some expressions. A simplified index counts as the original."""

    def __init__(self, programs, *expressions):
        self._memory = Memory(programs.dims, dict(programs.arrays), sums_wrap=True)
        self._indices = {}
        self.count = 1
        for over in sorted({over for e in expressions for over in e.free}, key=lambda over: over.attr[1]):
            lo, hi = self.values(over.lo), self.values(over.hi)
            lengths = np.maximum(hi - lo, 0)
            self._indices = {key: np.repeat(values, lengths) for key, values in self._indices.items()}
            self.count = int(lengths.sum())
            self._indices[over.attr] = np.arange(self.count) + np.repeat(
                lo + lengths - lengths.cumsum(), lengths
            )

    def values(self, e):
        """The codes of `e`, whose loads must be in range."""
        if not self.count:
            return np.zeros(0, np.int64)
        self._memory.arrays.update({t.name: constant_elements(t) for t in tensors_read(e) if t.data})
        free = list(e.free)
        with np.errstate(all="ignore"):
            (value,), (fault,) = Program([e], free).run(self._memory, [self._indices[i.attr] for i in free])
        assert fault is None or not fault.any(), f"{e} reads out of range"
        return np.broadcast_to(settled(e)(value), self.count)

    def assert_same(self, original, rewritten):
        assert rewritten.type == original.type
        assert self.values(rewritten).tobytes() == self.values(original).tobytes(), (
            f"{original} -> {rewritten}"
        )
