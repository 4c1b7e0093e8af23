"""Fresh processes. Libraries read their thread counts once, and a crash should cost only one row."""

import argparse
import contextlib
import multiprocessing
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TypeVar
from unittest import mock

T = TypeVar("T")

TREE = Path(__file__).resolve().parent.parent


@contextlib.contextmanager
def fresh_process(environment: Mapping[str, str]) -> Iterator[ProcessPoolExecutor]:
    """Starts a new interpreter, with these variables added to its environment."""
    context = multiprocessing.get_context("spawn")
    with (
        mock.patch.dict(os.environ, environment),
        ProcessPoolExecutor(1, context, initializer=_end_with_parent) as process,
    ):
        yield process


@contextlib.contextmanager
def process_in(checkout: Path, environment: Mapping[str, str]) -> Iterator[ProcessPoolExecutor]:
    """Starts a process that imports `qcc` from `checkout`, and `benchmarks` from this tree."""
    with tempfile.TemporaryDirectory() as folder, fresh_process({}) as process:
        (Path(folder) / "benchmarks").symlink_to(TREE / "benchmarks")
        with (
            mock.patch.dict(os.environ, environment),
            mock.patch.object(sys, "path", [folder, str(checkout), *sys.path]),
        ):
            process.submit(int)  # starts it, with this path
        yield process


def checkout_at(text: str) -> Path:
    """Checks the path, since a wrong one would compare this tree's qcc with itself."""
    if not (Path(text) / "qcc" / "__init__.py").is_file():
        raise argparse.ArgumentTypeError(f"{text!r} is not a checkout of qcc")
    return Path(text).resolve()


def in_fresh_process(function: Callable[[], T], environment: Mapping[str, str]) -> T:
    with fresh_process(environment) as process:
        return process.submit(function).result()


def _end_with_parent() -> None:
    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
