"""Loading a shared library from its bytes."""

from __future__ import annotations

import ctypes
import functools
import sys
import weakref
from typing import Any

import _cffi_backend

from qcc.ir.errors import ToolchainError
from qcc.jit.locks import default_float_mode, no_fork
from qcc.jit.scratch import scratch_folder
from qcc.jit.system import SYSTEM

_LOAD_ERRORS = (OSError, UnicodeError)  # ctypes cannot decode every message of the loader's


@functools.cache
def foreign() -> Any:
    """Gives the `FFI` of cffi's compiled modules, which parses types in C and so needs no pycparser."""
    return _cffi_backend.FFI()


class Library:
    """A library that is loaded from a private copy, so no later change to a file can harm it.

    It stays loaded until it is closed or, if `is_transient`, until this object dies.
    """

    def __init__(self, image: bytes, is_transient: bool = False) -> None:
        try:
            with SYSTEM.file_in_memory(image) as path:
                self._loaded = _open(path)
        except _LOAD_ERRORS:
            self._loaded = _open_from_temporary_file(image)
        self._unload = weakref.finalize(self, _close, self._loaded) if is_transient else None
        if self._unload:
            self._unload.atexit = False  # a daemon thread may still be running its code

    def address(self, symbol: str) -> int:
        try:
            return ctypes.addressof(ctypes.c_char.in_dll(self._loaded, symbol))
        except ValueError:
            raise ToolchainError(f"the compiled library lacks {symbol}") from None

    def function(self, symbol: str, c_type: str) -> Any:
        """Gives `symbol` as a function pointer of `c_type`. Calling it releases the GIL."""
        return foreign().cast(c_type, self.address(symbol))

    def close(self) -> None:
        """Unloads the library. Its functions must never be called again."""
        if self._unload:
            self._unload()
        else:
            _close(self._loaded)


def _close(library: ctypes.CDLL) -> None:
    with no_fork():
        SYSTEM.unload(library)


def _open(path: str) -> ctypes.CDLL:
    with no_fork(), default_float_mode():  # which undoes what the library's constructors do to the mode
        library = ctypes.CDLL(path)
        is_flushing = sys.float_info.min / 2 == 0
    if is_flushing:
        _close(library)
        raise ToolchainError(
            "a compiled library turns subnormal numbers off, and qcc's kernels need IEEE 754 arithmetic: "
            "build it without -ffast-math, -Ofast and -funsafe-math-optimizations"
        )
    return library


def _open_from_temporary_file(image: bytes) -> ctypes.CDLL:
    try:
        with scratch_folder() as folder:
            path = folder / f"{folder.name}{SYSTEM.linking.suffix}"
            path.write_bytes(image)
            return _open(str(path))
    except _LOAD_ERRORS as error:
        raise ToolchainError(f"cannot load a compiled library: {error}") from None
