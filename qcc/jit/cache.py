"""The disk cache: one checksummed file an entry, published by a rename, with no locks.

It only ever saves time. An entry that cannot be read, trusted or written is a miss.
"""

from __future__ import annotations

import contextlib
import errno
import functools
import hashlib
import json
import os
import re
import stat
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs

from qcc.ir.errors import Error
from qcc.ir.resources import runtime_folder
from qcc.jit.system import SYSTEM

SIZE_LIMIT = 512 << 20
_MAGIC = b"qcc cache 1\n"
_CHECKSUM_BYTES = 32
_OWN_NAME = re.compile(r"[0-9a-f]{64}\.(qcc|\w+\.tmp)")
_ABANDONED_SECONDS = 3600
_TRIMS_PER_LIMIT = 64


class Entry(NamedTuple):
    facts: Any  # anything that JSON holds
    image: bytes = b""


class Usage(NamedTuple):
    folder: Path
    entries: int
    size: int  # in bytes, as is the limit
    limit: int
    is_trusted: bool  # false if other users can write to the folder, which is then not used


def folder() -> Path:
    """Gives the cache's place. It raises `OSError` for a user who has no home, as in some containers."""
    if chosen := os.environ.get("QCC_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    with contextlib.suppress(RuntimeError):  # older releases give a relative path instead
        if (usual := platformdirs.user_cache_path("qcc", appauthor=False)).is_absolute():
            return usual
    raise OSError(errno.ENOENT, "there is no home folder to hold the cache; set QCC_CACHE_DIR")


def key(*parts: object) -> str:
    """Makes a name for what depends on `parts`, by their `repr`, and on the kind of system."""
    return hashlib.sha256(ascii((SYSTEM.identity(), parts)).encode()).hexdigest()


@functools.cache
def compiler_fingerprint() -> str:
    """Hashes qcc's own code, so that any edit changes the keys."""
    package = Path(__file__).parent.parent
    paths = [*package.glob("frontend/*.lark"), *runtime_folder().rglob("*.h")]
    for part in ("ir", "frontend", "passes", "codegen", "jit"):
        paths += (package / part).rglob("*.py")
    digest = hashlib.sha256()
    for path in sorted(paths):
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


def read(name: str) -> Entry | None:
    try:
        path = folder() / f"{name}.qcc"
        if not _is_trusted(path.parent):
            return None
        with open(path, "rb", opener=lambda path, flags: os.open(path, flags | SYSTEM.nonblocking)) as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode) or not SYSTEM.is_private(status):
                return None
            content = file.read()
    except OSError:
        return None
    body = content[len(_MAGIC) + _CHECKSUM_BYTES :]
    if not content.startswith(_header(name, body)):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    facts, _, image = body.partition(b"\n")
    return Entry(json.loads(facts), image)


def write(name: str, entry: Entry) -> None:
    body = json.dumps(entry.facts).encode() + b"\n" + entry.image
    with contextlib.suppress(OSError):
        root = folder()
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        if _is_trusted(root):
            _publish(root, name, _header(name, body) + body)
            # Listing the folder is slow, so it is done about as often as a share of the limit is written.
            if int(name, 16) % SIZE_LIMIT < len(body) * _TRIMS_PER_LIMIT:
                _trim()


def files() -> list[tuple[Path, os.stat_result]]:
    """Lists the cache's own files, the longest unused first. Nothing else in its folder is ever touched."""
    found = []
    with contextlib.suppress(OSError):
        for path in folder().iterdir():
            if _OWN_NAME.fullmatch(path.name):
                with contextlib.suppress(OSError):
                    found.append((path, path.stat()))
    return sorted(found, key=lambda file: file[1].st_mtime_ns)


def usage() -> Usage:
    found, root = files(), folder()
    entries = sum(path.suffix == ".qcc" for path, _ in found)
    is_trusted = not os.path.exists(root) or SYSTEM.is_private(root.stat())
    return Usage(root, entries, sum(status.st_size for _, status in found), SIZE_LIMIT, is_trusted)


def clear() -> Usage:
    """Removes every entry, and gives what there was. Running programs are not harmed."""
    before = usage()
    for path, _ in files():
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise Error(f"cannot clear the cache {before.folder}: {error.strerror}") from None
    return before


def _header(name: str, body: bytes) -> bytes:
    return _MAGIC + hashlib.sha256(name.encode() + body).digest()


def _publish(root: Path, name: str, content: bytes) -> None:
    descriptor, temporary = tempfile.mkstemp(".tmp", f"{name}.", root)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
        os.replace(temporary, root / f"{name}.qcc")
    finally:
        Path(temporary).unlink(missing_ok=True)


def _trim() -> None:
    found = files()
    excess = sum(status.st_size for _, status in found) - SIZE_LIMIT
    for path, status in found:
        if excess > 0 or (path.suffix == ".tmp" and status.st_mtime < time.time() - _ABANDONED_SECONDS):
            path.unlink(missing_ok=True)
            excess -= status.st_size


def _is_trusted(root: Path) -> bool:
    if SYSTEM.is_private(root.stat()):
        return True
    advice = "run `chmod go-w` on it, or set QCC_CACHE_DIR to a folder of your own"
    warnings.warn(
        f"qcc does not use the cache {root}, since other users can write to it; {advice}", stacklevel=1
    )
    return False
