"""A compiler for quantized tensor operators on CPUs."""

from typing import TYPE_CHECKING

from qcc._version import __version__ as __version__
from qcc.ir.errors import ArgumentError, BoundsError, CompileError, Error, ToolchainError

if TYPE_CHECKING:
    from qcc.jit.module import compile, load, targets

__all__ = [
    "ArgumentError",
    "BoundsError",
    "CompileError",
    "Error",
    "ToolchainError",
    "compile",
    "load",
    "targets",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        # So that importing one part of qcc does not import the rest.
        if name not in __all__:
            raise AttributeError(f"module 'qcc' has no attribute {name!r}")
        from qcc.jit import module

        return getattr(module, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
