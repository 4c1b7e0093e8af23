"""The errors that users see."""


class Error(Exception):
    """The base of every error that qcc raises."""


class CompileError(Error):
    """A program is not valid."""


class ArgumentError(Error, ValueError):
    """A call's arguments do not fit the op."""


class BoundsError(Error, IndexError):
    """A subscript was out of range. No output has changed."""


class ToolchainError(Error):
    """The C compiler is missing or failed, or a kernel cannot be loaded."""
