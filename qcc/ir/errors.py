"""The errors that users see."""


class Error(Exception):
    """The base of every error that qcc raises."""


class CompileError(Error):
    """A program is not valid."""


class ArgumentError(Error, ValueError):
    """A call's arguments do not fit the op."""


class BoundsError(Error, IndexError):
    """A subscript or an integer sum was out of range, or data failed a `require`. No output has changed."""


class ToolchainError(Error):
    """The C compiler is missing or failed, or a kernel cannot be loaded."""


def overflow_message(reduction: str, index: str, type_: str) -> str:
    hint = "write i64(...) around a factor to widen it" if type_ == "i32" else "f32(...) would round it"
    return f"the {reduction} over {index} overflows {type_}; {hint}"
