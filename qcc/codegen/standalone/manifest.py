"""`qcc.json`, which says what a compiled folder holds.

Every later release reads format 1. It says only what the language and runtime/qcc_abi.h fix, and nothing of
how the kernels were made. A field may be added, since readers pass over those that they do not know; any
other change needs a new format.
"""

from __future__ import annotations

import hashlib
import json
from typing import Any, TypedDict, cast

from qcc.ir.errors import ToolchainError
from qcc.ir.tensor import Op

FILE_NAME = "qcc.json"
FORMAT = 1


class KernelRecord(TypedDict):
    """A pair of `qcc_entry`s, for arguments whose last axes have stride 1."""

    op: str
    statics: dict[str, int | str]
    bound: list[str]
    omitted: list[str]
    arguments: list[str]  # see `spell_arguments`
    symbol: str  # with `_run` or `_prepare` after it
    failures: list[list[str]]  # the kind and the message of each positive status
    kept_slots: int
    prepare_digest: str | None  # kernels that have the same one can share a kept table


class Manifest(TypedDict):
    format: int
    release: str
    name: str
    files: dict[str, str]  # the checksum of each other file
    library: str  # the file that has the kernels
    runtime: str  # the file that has Python's part of the runtime
    runtime_source: str  # the checksum of its C
    sources: list[list[str]]  # the path and the text of each file of the program, the main one first
    targets: dict[str, list[KernelRecord]]


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def spell_arguments(op: Op) -> list[str]:
    """Describe the arguments well enough to see that a later standard library's op takes others."""
    return [f"{tensor.name} {tensor.type.name} {tensor.rank}" for tensor in op.arguments]


def _own_checksum(fields: dict[str, Any]) -> str:
    return checksum(json.dumps(fields, sort_keys=True).encode())


def print_manifest(manifest: Manifest) -> bytes:
    return json.dumps({**manifest, "checksum": _own_checksum(dict(manifest))}, indent=1).encode() + b"\n"


def read_manifest(content: bytes, path: str) -> Manifest:
    try:
        fields = json.loads(content)
    except (ValueError, RecursionError):
        fields = None
    version = fields.get("format") if isinstance(fields, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise ToolchainError(
            f"{path} has format {version}, and this release of qcc reads formats up to {FORMAT}; upgrade qcc"
        )
    if version != FORMAT or fields.pop("checksum", None) != _own_checksum(fields):
        raise ToolchainError(f"{path} is damaged, or qcc did not write it; compile into a new folder")
    return cast(Manifest, fields)
