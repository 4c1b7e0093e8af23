"""Reading and replacing a folder's files. Only files that qcc wrote are ever replaced."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from qcc.codegen.standalone import manifest
from qcc.ir.errors import ArgumentError
from qcc.jit.system import SYSTEM


@contextlib.contextmanager
def locked(folder: Path, is_writer: bool = False) -> Iterator[None]:
    """Keeps readers from seeing files of two builds, where the file system has locks."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            stack.enter_context(SYSTEM.lock_folder(folder, is_writer))
        yield


def read_manifest(folder: Path) -> manifest.Manifest | None:
    path = folder / manifest.FILE_NAME
    if not os.path.lexists(path):
        return None
    return manifest.read_manifest(path.read_bytes() if path.is_file() else b"", str(path))


def read_intact(folder: Path, summary: manifest.Manifest, name: str) -> bytes | None:
    """Gives a file's content, if it is what qcc wrote."""
    content = (folder / name).read_bytes() if (folder / name).is_file() else None
    return content if content and manifest.checksum(content) == summary["files"].get(name) else None


def check_replaceable(folder: Path, library: str, names: Iterable[str]) -> None:
    if os.path.lexists(folder) and not folder.is_dir():
        raise ArgumentError(f"{folder} is not a folder")
    earlier = read_manifest(folder)
    if earlier and earlier["name"] != library:
        raise ArgumentError(f"{folder} holds the library {earlier['name']}; give each library its own folder")
    for name in names:
        path = folder / name
        if name == manifest.FILE_NAME or not os.path.lexists(path):
            continue
        if not (earlier and name in earlier["files"] and path.is_file()):
            raise ArgumentError(f"qcc did not write {path}; move it away, or choose another folder")
        is_binary = name in (earlier["library"], earlier["runtime"])  # stripping one is no work to lose
        if not is_binary and not read_intact(folder, earlier, name):
            raise ArgumentError(
                f"{path} has changed since qcc wrote it; move it away, or choose another folder"
            )


def publish(folder: Path, library: str, files: Mapping[str, bytes]) -> None:
    """Writes all the files, and only then renames them into place. A running program keeps the old ones."""
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder, is_writer=True), _uninterrupted():
        check_replaceable(folder, library, files)
        staging = Path(tempfile.mkdtemp(prefix=".qcc-", dir=folder))
        try:
            for name, content in files.items():
                _write(staging / name, content, shown=folder / name)
            # Libraries go first: if Windows refuses to replace one that is in use, nothing has changed.
            for name in sorted(files, key=lambda name: not name.endswith(SYSTEM.linking.suffix)):
                os.replace(staging / name, folder / name)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _write(path: Path, content: bytes, shown: Path) -> None:
    try:
        with open(path, "xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(shown)) from None


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Puts off a signal to stop until the end. Python allows that only in the main thread."""
    received: list[int] = []
    handlers = {}
    with contextlib.suppress(ValueError):
        for stop in SYSTEM.stop_signals:
            handlers[stop] = signal.signal(stop, lambda number, _: received.append(number))
    try:
        yield
    finally:
        for stop, handler in handlers.items():
            signal.signal(stop, handler)
        for number in received:
            signal.raise_signal(number)
