"""Fresh processes. Libraries read their thread counts once, and a crash should cost only one row."""

import contextlib
import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar
from unittest import mock

T = TypeVar("T")


@contextlib.contextmanager
def fresh_process(environment: Mapping[str, str]) -> Iterator[ProcessPoolExecutor]:
    """A new interpreter, with these variables added to its environment."""
    context = multiprocessing.get_context("spawn")
    with (
        mock.patch.dict(os.environ, environment),
        ProcessPoolExecutor(1, context, initializer=_end_with_parent) as process,
    ):
        yield process


def in_fresh_process(function: Callable[[], T], environment: Mapping[str, str]) -> T:
    with fresh_process(environment) as process:
        return process.submit(function).result()


def _end_with_parent() -> None:
    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
