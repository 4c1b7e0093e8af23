"""Random weights in each format, with the library's linear layer for them."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import qcc
from benchmarks import machine
from benchmarks.data import Array, Random
from benchmarks.rows import Setting
from benchmarks.timing import Call


@dataclass(frozen=True)
class Layer:
    op: str
    arrays: Mapping[str, Array]
    parameters: Mapping[str, Any] = field(default_factory=dict)
    source: str = "use std"

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays.values())

    def binder(self, setting: Setting) -> Callable[[], Any]:
        """Each call of it gives a new bound op, on f32 activations."""
        op = operators(setting.threads, self.source)[self.op]
        return functools.partial(op.bind, **self.arrays, **self.parameters, X="f32")

    def products(self, x: Array, copies: int, setting: Setting) -> Call:
        bind = self.binder(setting)
        return in_turn([functools.partial(bind(), x) for _ in range(copies)])


@functools.cache
def operators(threads: int, source: str = "use std") -> Any:
    return qcc.compile(source, threads=threads)


def copies_for(rows: int, nbytes: int) -> int:
    """A model that makes one token at a time finds no weights in the caches. So many copies do not fit."""
    return math.ceil(machine.beyond_caches() / nbytes) if rows == 1 else 1


def in_turn(calls: Sequence[Call]) -> Call:
    """Makes all the calls, and gives the last one's result."""

    def call() -> object:
        for each in calls:
            result = each()
        return result

    return call if len(calls) > 1 else calls[0]


@dataclass(frozen=True)
class Block:
    weights: int
    nbytes: int
    halves: tuple[int, ...] = (0,)  # the bytes at which its f16 fields start
    exponents: tuple[int, ...] = ()  # the same for e8m0

    def random(self, k: int, n: int) -> Array:
        """Any bytes will do, except in the scales."""
        random, shape = Random(), (n, k // self.weights)
        blocks = random.bytes(*shape, self.nbytes)
        for at in self.halves:
            blocks[..., at : at + 2] = random.uniform(0.01, 0.02, *shape, 1, dtype=np.float16).view(np.uint8)
        for at in self.exponents:
            blocks[..., at] = random.integers(120, 124, *shape, dtype=np.uint8)
        return blocks


GGUF = {
    "Q8_0": Block(32, 34),
    "Q4_0": Block(32, 18),
    "Q4_1": Block(32, 20, (0, 2)),
    "Q5_0": Block(32, 22),
    "Q5_1": Block(32, 24, (0, 2)),
    "Q2_K": Block(256, 84, (80, 82)),
    "Q3_K": Block(256, 110, (108,)),
    "Q4_K": Block(256, 144, (0, 2)),
    "Q5_K": Block(256, 176, (0, 2)),
    "Q6_K": Block(256, 210, (208,)),
    "IQ4_NL": Block(32, 18),
    "IQ4_XS": Block(256, 136),
    "TQ2_0": Block(256, 66, (64,)),
    "MXFP4": Block(32, 17, (), (0,)),
}


@functools.lru_cache(1)
def gguf_layer(name: str, k: int, n: int) -> Layer:
    return Layer(f"{name.lower()}_linear_int8", {"w": GGUF[name].random(k, n)})
