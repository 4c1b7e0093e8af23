"""Short ways to write a small loop nest."""

from qcc.ir import loops, nest
from qcc.ir.expr import ONE, dim, index, load
from qcc.ir.loops import Buffer, Failure, Setting, setting
from qcc.ir.tensor import Op, Role
from qcc.ir.types import I32
from tests.ir.building import tensor

N = dim("N")
X, Y = tensor("x", I32, N), tensor("y", I32, N, role=Role.RESULT)
X_DATA, Y_DATA = Buffer("x", I32), Buffer("y", I32)
n = index("n", 0, N)
COPY = nest.Store(Y, (n,), load(X, n))
PROLOGUE = (
    loops.Argument(X_DATA, 0),
    loops.Argument(Y_DATA, 1),
    nest.Place(X, nest.View(X_DATA, I32, (setting(Setting("stride", 0, 0)),))),
    nest.Place(Y, nest.View(Y_DATA, I32, (ONE,))),
    nest.Bind(N, setting(Setting("shape", 0, 0))),
)


def program_of(*body, prepare=None):
    """Return the nest of an op from `x` to `y`, whose `run` ends with `body`."""
    op, failures = Op("f", (X,), (Y,), (), ()), (Failure("bounds", "too\nlong"),)
    return nest.Program(op, (*PROLOGUE, *body), prepare, 1, failures)


def loop(*body, over=n, **options):
    return nest.For(over, body=body, **options)


def vector_loop(*body, **options):
    return loop(*body, vector=nest.Vectorization(), **options)
