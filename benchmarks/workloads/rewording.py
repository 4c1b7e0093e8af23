"""One operator in several wordings, each beside the fastest of the others."""

from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.contest import Contest, Target, timed_row
from benchmarks.data import WIDTH, Array, Random
from benchmarks.layers import program
from benchmarks.rows import Setting
from benchmarks.timing import Call

FACTOR = 1 / 1.25
WORDINGS = ("named", "inlined", "swapped", "other_sizes")

# Each gives a call's arguments, and those to bind.
_OPERANDS: dict[str, Callable[[Random], tuple[list[Array], dict[str, Array]]]] = {
    "code_book": lambda random: (
        [random.normal(1, WIDTH)],
        {"index": random.bytes(WIDTH, WIDTH // 4), "book": random.normal(256, 4)},
    ),
    "four_bit": lambda random: (
        [random.normal(16, WIDTH)],
        {"code": random.bytes(WIDTH, WIDTH // 2), "d": random.normal(WIDTH, WIDTH // 32, dtype=np.float16)},
    ),
    "nearest": lambda random: ([random.normal(1024, 64)], {"book": random.normal(1024, 64)}),
    "convolution": lambda random: ([random.normal(1, 30, 30, 64)], {"w": random.normal(64, 576)}),
    "int8_convolution": lambda random: ([random.bytes(1, 30, 30, 64)], {"w": random.int8(64, 3, 3, 64)}),
    "attention": lambda random: (random.normals((8, 256, 64), (2, 256, 64), (2, 256, 64)), {}),
}


def contest(operator: str, wording: str) -> Contest:
    arguments, bound = _OPERANDS[operator](Random())

    def worded(name: str, setting: Setting) -> Call:
        return partial(program(f"rewording/{operator}", setting, name, **bound), *arguments)

    others = {f"qcc, {name}": partial(worded, name) for name in WORDINGS if name != wording}
    return Contest(partial(worded, wording), [Target(FACTOR, others)])


DESCRIPTION = (
    "an operator with its stages named or inlined, its factors swapped, or its sizes declared another way. "
    "Each wording may take 25% longer than the fastest, and must give the same bits."
)
ROWS = [
    timed_row(f"rewording/{name}/{wording}", DESCRIPTION, contest, name, wording, only_threads=1)
    for name in _OPERANDS
    for wording in WORDINGS
]
