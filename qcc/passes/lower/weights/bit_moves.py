"""A leaf that only moves bits, as tables: a plane's word is a few of the source's, shifted and masked."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from qcc.ir.expr import Expr, Kind, equal
from qcc.ir.traverse import walk
from qcc.ir.types import I32, I64
from qcc.passes.contraction.plan import Leaf, Nest, Plane
from qcc.passes.guards import guard_unproven
from qcc.passes.lower.emitter import Emitter
from qcc.passes.lower.lanes import uses
from qcc.passes.lower.weights.bit_origins import (
    FIRST_SOURCE,
    POSITIONS,
    UNKNOWN,
    Array,
    Numbers,
    Tracer,
    Untraceable,
)
from qcc.passes.lower.weights.bit_sources import Source, find_source

_MOST_FIELDS, _MOST_SOURCE_WORDS = 2048, 512  # in a period


class Move(NamedTuple):
    word: int = 0  # of the source's period
    right: int = 0
    left: int = 0
    mask: int = 0


class Recipe(NamedTuple):
    """A word of a plane: its moves together, with some bits then flipped."""

    moves: list[Move]
    flips: int


class MovedPlane(NamedTuple):
    leaf: Leaf
    plane: Plane
    source_words: int  # in a period
    recipes: list[Recipe]  # for each word of a period

    @property
    def length(self) -> Expr:
        return self.plane.tensor.shape[-2]


class MovedLeaf(NamedTuple):
    source: Source
    planes: list[MovedPlane]


def find_moves(emitter: Emitter, leaf: Leaf, column: Expr) -> MovedLeaf | None:
    nest, value = leaf.nest, guard_unproven(leaf.value, emitter.facts)
    if not nest.indices or any(size.kind is not Kind.CONST for size in nest.capacities[1:]):
        return None
    # What follows a row's end would fill its last word, and the zeros of the rows would not hide a NaN.
    is_float = value.kind is Kind.CODE and leaf.planes[0].bits == nest.bits
    if is_float and not emitter.facts.proves(equal(nest.indices[-1].hi % nest.group, 0)):
        return None
    if (found := find_source(emitter, value, nest, column)) is None:
        return None
    try:
        origins, words = _trace_period(emitter, leaf, value, *found)
        return MovedLeaf(
            found[0],
            [MovedPlane(leaf, plane, words, _recipes(origins, nest, plane)) for plane in leaf.planes],
        )
    except Untraceable:
        return None


def _period(leaf: Leaf, value: Expr) -> list[int]:
    """How many values of each index fill whole words of the planes, and end on the source's blocks."""
    nest = leaf.nest
    whole = nest.group * max(plane.per_word for plane in leaf.planes)
    if sizes := [size.value for size in nest.capacities[1:]]:
        sizes[-1] += -sizes[-1] % nest.group
        return [whole // math.gcd(math.prod(sizes), whole), *sizes]
    nodes = walk(value, enter=lambda node: node.kind is not Kind.INDEX)
    divisions = (node.args for node in nodes if node.kind in (Kind.FLOORDIV, Kind.MOD) and node.type == I64)
    divisors = (by.value for at, by in divisions if by.kind is Kind.CONST and uses(at, nest.indices[0]))
    return [math.lcm(whole, *divisors)]


def _trace_period(
    emitter: Emitter, leaf: Leaf, value: Expr, source: Source, reads: list[Expr]
) -> tuple[Array, int]:
    """The origins of [field, bit] for a period, and the whole words of the source that it takes."""
    shape = _period(leaf, value)
    slopes: set[int] = set()
    if not 0 < math.prod(shape) <= _MOST_FIELDS or min(shape) < 0:
        raise Untraceable
    places = np.indices(shape).reshape(len(shape), -1)
    indices = {
        over.attr: Numbers(place, shape[0] * (level == 0))
        for level, (over, place) in enumerate(zip(leaf.nest.indices, places, strict=True))
    }

    def read(node: Expr, tracer: Tracer) -> Array:
        (first, slope), exists = source.locate(node, tracer)
        slopes.add(slope)
        bits = first[:, None] + POSITIONS
        origins = np.where((bits >= 0) & (bits < slope), FIRST_SOURCE + 2 * bits, UNKNOWN)
        return np.where(np.reshape(exists, (-1, 1)), origins, 0)

    origins = Tracer(indices, {node: partial(read, node) for node in reads}, emitter.facts).origins(value)
    if value.type == I32 and (known := emitter.facts.range(value)).lo >= 0:
        origins = np.where(int(known.hi).bit_length() > POSITIONS, origins, 0)
    if len(slopes) != 1 or not 0 < (slope := min(slopes)) <= 32 * _MOST_SOURCE_WORDS:
        raise Untraceable
    turns = range(32 // math.gcd(slope, 32))
    later = [np.where(origins >= FIRST_SOURCE, origins + 2 * slope * turn, origins) for turn in turns]
    return np.concatenate(later), slope * len(turns) // 32


def _recipes(origins: Array, nest: Nest, plane: Plane) -> list[Recipe]:
    # A plane's word has, for each field, a part of that field in each of `per_word` words of the leaf.
    parts = origins[:, plane.shift : plane.shift + plane.bits].reshape(
        -1, plane.per_word, nest.group, plane.bits
    )
    if parts.min() < 0:
        raise Untraceable
    return [_recipe(word) for word in parts.swapaxes(1, 2).reshape(len(parts), -1).tolist()]


def _recipe(origins: list[int]) -> Recipe:
    masks: dict[tuple[int, int], int] = {}
    for position, origin in enumerate(origins):
        if origin >= FIRST_SOURCE:
            word, bit = divmod((origin - FIRST_SOURCE) // 2, 32)
            masks[word, bit - position] = masks.get((word, bit - position), 0) | 1 << position
    moves = [Move(word, max(down, 0), max(-down, 0), mask) for (word, down), mask in masks.items()]
    return Recipe(moves, sum((origin & 1) << position for position, origin in enumerate(origins)))
