"""A linear layer with its weights, and how to run it so that they come from memory."""

import functools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import qcc
from benchmarks import machine
from benchmarks.data import PROGRAMS, Array
from benchmarks.rows import Setting
from benchmarks.timing import Call


@dataclass(frozen=True)
class Layer:
    op: str
    arrays: Mapping[str, Array]
    parameters: Mapping[str, Any] = field(default_factory=dict)
    source: str = "use std"
    left_out: Sequence[str] = ()  # told to `bind`, which would otherwise keep a copy in case they come later

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays.values())

    def binder(self, setting: Setting) -> Callable[[], Any]:
        """Gives a function that binds the op anew, for f32 activations."""
        op = operators(setting.threads, self.source)[self.op]
        fixed = {**self.arrays, **self.parameters, **dict.fromkeys(self.left_out)}
        return functools.partial(op.bind, **fixed, X="f32")

    def products(self, x: Array, copies: int, setting: Setting) -> Call:
        bind = self.binder(setting)
        return in_turn([functools.partial(bind(), x) for _ in range(copies)])


@functools.cache
def operators(threads: int, source: str = "use std") -> Any:
    return qcc.compile(source, threads=threads)


def program(name: str, setting: Setting, op: str = "", /, **bound: Any) -> Any:
    """Compiles a file of `programs/`, and binds the op, which by default is its last."""
    source = (PROGRAMS / f"{name}.q").read_text("utf-8")
    found = operators(setting.threads, source)[op or re.findall(r"^op (\w+)", source, re.MULTILINE)[-1]]
    return found.bind(**bound) if bound else found


def copies_for(rows: int, nbytes: int) -> int:
    """Counts the copies that overflow the caches, as a model's weights do when it makes one token."""
    return math.ceil(machine.beyond_caches() / nbytes) if rows == 1 else 1


def in_turn(calls: Sequence[Call]) -> Call:
    """Makes all the calls, and gives the last one's result."""

    def call() -> object:
        for each in calls:
            result = each()
        return result

    return call if len(calls) > 1 else calls[0]
