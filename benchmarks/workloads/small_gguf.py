"""Linear layers on GGUF's formats of one to three bits, beside ggml."""

from dataclasses import replace

from benchmarks.contest import Contest, timed_row
from benchmarks.data import WIDTH
from benchmarks.workloads import gguf

FORMATS = ("IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S", "TQ1_0")
FACTORS = {1: 1.5, 512: 2.5}  # by the number of rows


def contest(name: str, rows: int, width: int = WIDTH) -> Contest:
    """Allows no tie for the memory's bandwidth, since decoding takes longer than reading these weights."""
    return replace(gguf.contest(name, rows, width, width, FACTORS[rows]), limit=None, review=None)


DESCRIPTION = "`gguf` for the formats of one to three bits, K = N = 4096. One row's weights come from memory."
ROWS = [
    timed_row(f"small_gguf/{name}/M={rows}", DESCRIPTION, contest, name, rows)
    for name in FORMATS
    for rows in FACTORS
]
