"""Ops as JSON: the text of their program, and their names and compile-time parameters.

A stored program is other people's data. It may use the library and the files stored with it, and no others.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from typing import Any

from qcc.frontend import parse, syntax
from qcc.frontend.parser import parse_source
from qcc.frontend.source import Source
from qcc.ir.errors import ArgumentError
from qcc.jit.locks import compiler_lock
from qcc.jit.module import Module, make_module
from qcc.jit.operator import BoundOperator, Operator


def store_op(op: Operator | BoundOperator, programs: list[list[str]]) -> dict[str, Any]:
    """Describes `op`. Its program is added to `programs`, unless it is there."""
    if op._binding or op._held:
        raise ArgumentError(f"{op.__name__} has bound arguments, which cannot be saved; make them constants")
    files = _numbered(op._kernels.program.sources)
    if files not in programs:
        programs.append(files)
    signature = op._signature
    exported = op._kernels.program.exports.get(signature.name)
    return {
        "program": programs.index(files),
        "op": exported.op_name if exported else signature.name,
        "parameters": {**signature.fixed, **dict.fromkeys(sorted(signature.taken))},
    }


def restore_op(stored: object, programs: object) -> Operator | BoundOperator:
    """Gives the op that `store_op` described."""
    match stored, programs:
        case {"program": int(index), "op": str(name), "parameters": dict(parameters)}, list(every):
            files = every[index] if 0 <= index < len(every) else None
            if files and isinstance(files, list) and all(isinstance(text, str) for text in files):
                module = _module(tuple(files))
                if name not in module:
                    raise ArgumentError(f"the stored program has no op {name!r}")
                return module[name].bind(**parameters) if parameters else module[name]
    raise ArgumentError("a stored op is damaged: it needs a program's text, a name and parameters")


def _file_name(number: int) -> str:
    return f"stored_{number}.q"


def _uses(path: str, text: str) -> list[syntax.Use]:
    with compiler_lock():
        return [node for node in parse_source(Source(path, text)) if isinstance(node, syntax.Use)]


def _numbered(sources: Mapping[str, str]) -> list[str]:
    """Gives the texts of a program's own files, the main one first. They use each other by their numbers."""
    by_real_path = {os.path.realpath(path): path for path in sources}
    paths, texts = [next(iter(sources))], []
    for path in paths:
        text = sources[path]
        for use in reversed(_uses(path, text)):
            if use.path is not None:
                joined = os.path.normpath(os.path.join(os.path.dirname(path), use.path))
                used = joined if joined in sources else by_real_path[os.path.realpath(joined)]
                if used not in paths:
                    paths.append(used)
                text = f'{text[: use.span.start]}"{_file_name(paths.index(used))}"{text[use.span.end :]}'
        texts.append(text)
    return texts


@functools.lru_cache(maxsize=16)
def _module(texts: tuple[str, ...]) -> Module:
    sources = {_file_name(number): text for number, text in enumerate(texts)}
    for path, text in sources.items():
        for use in _uses(path, text):
            if use.path is not None and use.path not in sources:
                raise ArgumentError(f"the stored program uses {use.path!r}, which is not stored with it")
    with compiler_lock():
        program = parse(texts[0], _file_name(0), sources)
    return make_module(program)
