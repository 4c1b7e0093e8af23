"""Loading a shared library from its bytes."""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
import sys
import weakref
from types import SimpleNamespace
from typing import Any

import _cffi_backend

from qcc.ir.errors import ToolchainError
from qcc.jit.locks import default_float_mode, no_fork
from qcc.jit.toolchain import scratch_folder

_LOADER_TYPES = {
    "dlopen": "void *(*)(char *, int)",
    "dlsym": "void *(*)(void *, char *)",
    "dlclose": "int(*)(void *)",
    "dlerror": "char *(*)(void)",
}
_serials = itertools.count()


@functools.cache
def foreign() -> tuple[Any, Any]:
    """Return cffi, and the system's loader through it.

    This is the `FFI` of cffi's compiled modules, which parses types in C and so needs no pycparser.
    """
    ffi, process = _cffi_backend.FFI(), ctypes.CDLL(None)
    addresses = {name: ctypes.cast(process[name], ctypes.c_void_p).value or 0 for name in _LOADER_TYPES}
    return ffi, SimpleNamespace(
        **{name: ffi.cast(_LOADER_TYPES[name], addresses[name]) for name in addresses}
    )


class Library:
    """Loaded from a private copy, so nothing that happens to a file later can harm it.

    It stays loaded until it is closed or, if `is_transient`, until this object dies.
    """

    def __init__(self, image: bytes, is_transient: bool = False) -> None:
        try:
            self._handle = _open_from_memory(image)
        except (AttributeError, OSError):
            try:
                self._handle = _open_from_temporary_file(image)
            except OSError as error:
                raise ToolchainError(f"cannot load a compiled library: {error}") from None
        self._unload = weakref.finalize(self, _close, self._handle) if is_transient else None
        if self._unload:
            self._unload.atexit = False  # a daemon thread may still be running its code

    def address(self, symbol: str) -> int:
        ffi, loader = foreign()
        address = int(ffi.cast("uintptr_t", loader.dlsym(self._handle, symbol.encode())))
        if not address:
            raise ToolchainError(f"the compiled library lacks {symbol}")
        return address

    def function(self, symbol: str, c_type: str) -> Any:
        """`symbol` as a function pointer of `c_type`. Calling it releases the GIL."""
        return foreign()[0].cast(c_type, self.address(symbol))

    def close(self) -> None:
        """Its functions must never be called again."""
        if self._unload:
            self._unload()
        else:
            _close(self._handle)


def _close(handle: Any) -> None:
    with no_fork():
        foreign()[1].dlclose(handle)


def _open(path: str) -> Any:
    ffi, loader = foreign()
    with no_fork(), default_float_mode():  # which undoes what the library's constructors do to the mode
        handle = loader.dlopen(os.fsencode(path), os.RTLD_NOW | os.RTLD_LOCAL)
        is_flushing = sys.float_info.min / 2 == 0
    if not handle:
        reason = loader.dlerror()
        raise OSError(os.fsdecode(ffi.string(reason)) if reason else path)
    if is_flushing:
        _close(handle)
        raise ToolchainError(
            "a compiled library turns subnormal numbers off, and qcc's kernels need IEEE 754 arithmetic: "
            "build it without -ffast-math, -Ofast and -funsafe-math-optimizations"
        )
    return handle


def _open_from_memory(image: bytes) -> Any:
    with open(os.memfd_create("qcc"), "wb") as file:
        file.write(image)
        file.flush()
        # The loader knows a library by its path, and descriptors are reused: each gets a new spelling.
        detour = "".join("./" if bit == "1" else "/" for bit in f"{next(_serials) + 1:b}")
        return _open(f"/proc/self/fd/{detour}{file.fileno()}")


def _open_from_temporary_file(image: bytes) -> Any:
    with scratch_folder() as folder:
        path = folder / f"{next(_serials)}.so"
        path.write_bytes(image)
        return _open(str(path))
