"""A module's tasks, run by the test in place of the pool."""

import contextlib
import ctypes

_TASK = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
_PARALLEL_FOR = ctypes.CFUNCTYPE(
    None, ctypes.c_void_p, _TASK, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64
)
_PARALLEL_FOR_SLOT = 3  # of the context


@contextlib.contextmanager
def tasks_taken(ops, order=iter):
    """Runs them one by one in `order`, and gives a list that gains each phase's tasks and workers."""
    phases = []

    @_PARALLEL_FOR
    def one_by_one(user, run, closure, count, workers):
        phases.append((count, workers))
        for number in order(range(count)):
            run(closure, number, number % workers)

    context = ops.__kernels__.context().pointer
    pool = context[_PARALLEL_FOR_SLOT]
    context[_PARALLEL_FOR_SLOT] = ctypes.cast(one_by_one, ctypes.c_void_p).value
    try:
        yield phases
    finally:
        context[_PARALLEL_FOR_SLOT] = pool
