"""Errors of other libraries, as qcc's own."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import qcc


@contextmanager
def trying_to(action: str) -> Iterator[None]:
    """Names `action` in any error. For a damaged model, transformers and its kin raise nothing narrower."""
    try:
        yield
    except (qcc.Error, MemoryError):
        raise
    except Exception as error:
        reason = (
            f"it lacks {error}" if isinstance(error, KeyError) else str(error).strip().partition("\n\n")[0]
        )
        raise qcc.ArgumentError(f"cannot {action}: {reason or type(error).__name__}") from None


def reading(what: object) -> AbstractContextManager[None]:
    return trying_to(f"read {what}")
