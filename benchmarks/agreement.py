"""How well a peer's result agrees with qcc's."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks.data import Array, to_numpy
from benchmarks.results import Agreement


def arrays_of(result: Any) -> list[Array]:
    return [to_numpy(part) for part in (result if isinstance(result, tuple | list) else [result])]


def snapshot(result: Any) -> list[Array]:
    """Copies of a call's results, since the next call may write over them."""
    return [array.copy() for array in arrays_of(result)]


def digest(arrays: Sequence[Array]) -> str:
    hasher = hashlib.sha256()
    for array in arrays:
        hasher.update(array.tobytes())
    return hasher.hexdigest()[:16]


def compare(ours: Sequence[Array], theirs: Sequence[Array], tolerance: float) -> Agreement:
    """Gives `exact` for the same bits, and `close` if the error's norm is within `tolerance` of ours."""
    if [(array.shape, array.dtype) for array in ours] != [(array.shape, array.dtype) for array in theirs]:
        return "wrong"
    different = [(a, b) for a, b in zip(ours, theirs, strict=True) if not np.array_equal(_bits(a), _bits(b))]
    if not different:
        return "exact"
    return "close" if all(_is_close(a, b, tolerance) for a, b in different) else "wrong"


def _bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


def _is_close(ours: Array, theirs: Array, tolerance: float) -> bool:
    wanted = ours.astype(np.float32, copy=False)
    error = np.linalg.norm(theirs.astype(np.float32, copy=False) - wanted)
    return bool(np.isfinite(error) and error <= tolerance * np.linalg.norm(wanted))
