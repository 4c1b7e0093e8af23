"""Errors of other libraries, as qcc's own."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import qcc


@contextmanager
def reading(what: object) -> Iterator[None]:
    """Names `what` in any error. For a damaged file, transformers and tokenizers raise nothing narrower."""
    try:
        yield
    except (qcc.Error, MemoryError):
        raise
    except Exception as error:
        reason = (
            f"it lacks {error}" if isinstance(error, KeyError) else str(error).strip().partition("\n\n")[0]
        )
        raise qcc.ArgumentError(f"cannot read {what}: {reason or type(error).__name__}") from None
