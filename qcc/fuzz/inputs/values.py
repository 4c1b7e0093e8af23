"""Elements that sit where arithmetic goes wrong: ties, zero blocks, subnormals and extreme codes."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.random import Generator

from qcc.ir.storage import Array, code_dtype, encode, from_bits
from qcc.ir.types import BOOL, F32, FloatType, IntType, Type

Shape = tuple[int, ...]
# Mostly finite, since one NaN hides every other mistake in its sum.
_STYLES = (
    *("plain",) * 5,
    "bell",
    *("ties",) * 4,
    *("whole",) * 3,
    *("extreme", "extreme", "tiny", "wide", "bits", "bits"),
)
_POOL_SIZE = 1 << 11


def any_style(random: Generator) -> str:
    return _STYLES[int(random.random() * len(_STYLES))]


def draw_codes(random: Generator, type_: Type, shape: Shape, style: str) -> Array:
    """Draws codes in `style`. They may have a few special values, a block of zeros, and a non-finite end."""
    spikes, zeros, same, end = random.random(4)
    codes = _from_pool(random, type_, shape, style)
    flat = codes.reshape(-1)
    if flat.size and spikes < 0.2:
        count = 1 + int(spikes * 20)
        flat[random.integers(flat.size, size=count)] = _from_pool(random, type_, (count,), "special")
    if flat.size and zeros < 0.2:
        start = int(random.integers(flat.size))
        start -= start % (shape[-1] if shape and zeros < 0.1 else 16)
        flat[start : start + max(shape[-1] if shape else 1, 32)] = 0
    if flat.size and same < 0.05:
        flat[:] = flat[0]
    if flat.size and len(shape) > 1 and end < 0.08 and not isinstance(type_, IntType):
        # The last positions of an axis are those that a mask or a ragged range leaves out.
        along = np.moveaxis(codes, random.integers(len(shape)), 0)
        tail = along[-1 - random.integers(len(along) // 2 + 1) :]
        values = random.choice(np.array([np.inf, -np.inf, np.nan], np.float32), tail.shape)
        tail[...] = encode(type_, values, saturate=False)
    return codes


def _from_pool(random: Generator, type_: Type, shape: Shape, style: str) -> Array:
    if style == "bits":
        return _any_bits(random, type_, int(np.prod(shape))).reshape(shape)
    return np.asarray(_pool(type_, style)[random.integers(_POOL_SIZE, size=shape, dtype=np.uint16)])


def _any_bits(random: Generator, type_: Type, count: int) -> Array:
    """Draws any bits, also those of its bytes that a type leaves spare."""
    dtype = code_dtype(type_)
    codes = np.frombuffer(random.bytes(count * dtype.itemsize), dtype).copy()
    return from_bits(type_, codes) if type_.is_packed else codes


@lru_cache(maxsize=1024)
def _pool(type_: Type, style: str) -> Array:
    random = np.random.default_rng(sum(style.encode()))
    if type_ == BOOL:
        share = {"extreme": 0.98, "tiny": 0.02}.get(style, 0.5)
        return (random.random(_POOL_SIZE) < share).astype(np.uint8)
    if isinstance(type_, IntType):
        return encode(type_, _integers(random, type_, style))
    with np.errstate(all="ignore"):
        return encode(type_, _FLOATS[style](random, type_).astype(np.float32), saturate=style != "special")


def _integers(random: Generator, type_: IntType, style: str) -> Array:
    lowest, highest = type_.min, type_.max
    if style in ("extreme", "special"):
        ends = [lowest, highest] if style == "extreme" else [lowest, lowest + 1, highest, highest - 1, 0, -1]
        return random.choice(np.array(ends), _POOL_SIZE)
    if style in ("ties", "wide"):
        # Around powers of two, and halfway between neighbours of a float with few bits.
        width = random.integers(type_.bits - type_.signed + 1, size=_POOL_SIZE)
        lower = np.maximum(width - random.choice([1, 4, 8, 11, 24, 64], _POOL_SIZE), 0)
        values = (1 << width) + (1 << lower) * (lower > 0) + random.integers(-1, 2, _POOL_SIZE)
        return np.asarray(values * random.choice([-1 if type_.signed else 1, 1], _POOL_SIZE))
    if style == "bell":
        # As real weights are: a few large ones among many, which some kernels treat apart.
        spread = random.normal((lowest + highest + 1) / 2, (highest - lowest) / 8, _POOL_SIZE)
        return np.asarray(np.rint(spread).clip(-(2.0**62), 2.0**62), np.int64)
    reach = {"plain": 1 << 15 if type_.bits > 16 else highest + 1, "whole": 9, "tiny": 1}[style]
    return random.integers(max(lowest, -reach), min(highest, reach), _POOL_SIZE, endpoint=True)


def _signs(random: Generator) -> Array:
    return random.choice(np.array([-1.0, 1.0]), _POOL_SIZE)


def _ties(random: Generator, type_: Type) -> Array:
    """Draws halves and numbers of a few bits, each a tie in some format. Some are one step off."""
    bits = random.choice([1, 2, 3, 4, 8, 11], _POOL_SIZE)
    odd = random.integers(1 << bits, 2 << bits) | 1
    short = np.ldexp(odd, random.choice([*range(-10, 10), -17, -16, -15, 15], _POOL_SIZE) - bits)
    halves = random.integers(0, random.choice([4, 9, 260], _POOL_SIZE)) + 0.5
    values = (np.where(random.random(_POOL_SIZE) < 0.4, halves, short) * _signs(random)).astype(np.float32)
    steps = random.choice(np.array([-1, 0, 0, 0, 1], np.int32), _POOL_SIZE)
    return np.asarray(values.view(np.int32) + steps).view(np.float32)


def _specials(random: Generator, type_: Type) -> Array:
    edges = [0.0, np.inf, np.nan, F32.max, 2.0**-149, 2.0**-126, 2.0**31, 2.0**63, 65520, 464, 127.5, 2.0**60]
    return np.asarray(random.choice(np.array([*edges, 0.0, np.inf, np.nan]), _POOL_SIZE) * _signs(random))


def _extremes(random: Generator, type_: Type) -> Array:
    return np.asarray(np.inf * _signs(random))


def _tiny(random: Generator, type_: Type) -> Array:
    """Draws subnormals, and the first normal numbers."""
    lowest, man = (type_.decode(1), type_.man) if isinstance(type_, FloatType) else (2.0**-20, 2)
    steps = random.integers(0, 4 << random.integers(man + 1, size=_POOL_SIZE))
    return np.asarray(lowest * steps * _signs(random))


_FLOATS: dict[str, Callable[[Generator, Type], Array]] = {
    "plain": lambda random, _: random.normal(0, 2, _POOL_SIZE),
    "bell": lambda random, _: random.normal(0, 0.02, _POOL_SIZE),
    "whole": lambda random, _: random.integers(0, 9, _POOL_SIZE) * _signs(random),
    "wide": lambda random, _: np.exp2(random.uniform(-70, 70, _POOL_SIZE)) * _signs(random),
    "ties": _ties,
    "special": _specials,
    "extreme": _extremes,
    "tiny": _tiny,
}
