"""Formats that a user wrote, beside the library's format of the nearest size."""

from functools import partial

from benchmarks.contest import Contest, Target, timed_row
from benchmarks.data import ROW_COUNTS, WIDTH, Random
from benchmarks.layers import copies_for
from benchmarks.weights import LAYERS

FACTOR = 1 / 1.15
NEW = {"three_bit": "Q3_K", "ternary": "TQ2_0", "powers": "IQ4_NL"}
REWRITTEN = {"q4_0_bytewise": "Q4_0", "q4_0_stepwise": "Q4_0", "q4_0_typed": "Q4_0"}


def contest(name: str, rows: int, width: int = WIDTH) -> Contest:
    nearest = (NEW | REWRITTEN)[name]
    ours, theirs = (LAYERS[each](width, width) for each in (name, nearest))
    x, copies = Random().normal(rows, width), copies_for(rows, min(ours.nbytes, theirs.nbytes))
    peers = {f"qcc, {nearest}": partial(theirs.products, x, copies)}
    target = Target(FACTOR, peers, is_same_work=name in REWRITTEN)
    return Contest(partial(ours.products, x, copies), [target], repeats=copies)


DESCRIPTION = (
    "the formats in `examples/formats`, K = N = 4096, with int8 activations: three that the library lacks, "
    "and Q4_0 in three other styles. Each may take 15% longer than the library's format of the nearest size."
)
ROWS = [
    timed_row(f"own_formats/{name}/M={rows}", DESCRIPTION, contest, name, rows)
    for name in NEW | REWRITTEN
    for rows in ROW_COUNTS
]
