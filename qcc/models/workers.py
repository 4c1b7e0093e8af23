"""Where tensors are encoded: in this process, or on a Dask cluster."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import qcc
from qcc.models.checkpoint import Checkpoint


class Submit(Protocol):
    def __call__(self, then: Callable[[Any], None], task: Callable[..., Any], *arguments: Any) -> None:
        """Gives `then` the result of `task(checkpoint, *arguments)`, here, in the order of these calls."""


@contextlib.contextmanager
def this_process(checkpoint: Checkpoint) -> Iterator[Submit]:
    yield lambda then, task, *arguments: then(task(checkpoint, *arguments))


@contextlib.contextmanager
def cluster(checkpoint: Checkpoint, scheduler: str) -> Iterator[Submit]:
    """Runs tasks on a Dask cluster, whose workers read the checkpoint and compile the encoders."""
    from distributed import Client

    try:
        client = Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise qcc.ArgumentError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from None
    pending: collections.deque[tuple[Callable[[Any], None], Any]] = collections.deque()

    def collect(left: int) -> None:
        while len(pending) > left:
            then, future = pending.popleft()
            try:
                result = future.result()
            except qcc.Error:
                raise
            except Exception as error:  # such as a worker that died, or that lacks a package
                raise qcc.Error(f"a task failed on the cluster: {type(error).__name__}: {error}") from None
            then(result)

    def submit(then: Callable[[Any], None], task: Callable[..., Any], *arguments: Any) -> None:
        pending.append((then, client.submit(task, shared, *arguments, pure=False)))
        collect(2 * max(sum(client.nthreads().values()), 1))  # enough to keep each thread busy

    with client:
        shared = client.submit(Checkpoint, checkpoint.folder, pure=False)
        yield submit
        collect(0)
