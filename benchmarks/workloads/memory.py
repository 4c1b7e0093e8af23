"""The peak of resident memory beyond a call's arguments and results, as the system counts it."""

import ctypes
import gc
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import machine
from benchmarks.contest import Contest
from benchmarks.data import WIDTH
from benchmarks.processes import in_fresh_process
from benchmarks.results import Comparison, Entry, Outcome
from benchmarks.rows import Row, Setting
from benchmarks.workloads import block_quant, f32_matmul, mxfp8, quant_matmul, rms_norm, w8a8

# A server's last cache would have room for a full-size temporary.
MOST_SCRATCH_BYTES = 12 << 20


def peak_growth(action: Callable[[], object]) -> tuple[int, Any]:
    """Tells how far the resident memory rose during the action, and gives the action's result."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or the action could reuse freed memory unseen
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _status_bytes("VmRSS")
    result = action()
    return _status_bytes("VmHWM") - before, result


def _status_bytes(name: str) -> int:
    return int(re.findall(rf"{name}:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) << 10


def _extra_bytes(build: Callable[..., Contest], setting: Setting) -> int:
    """Counts binding too. A tiny call comes first, so that loading qcc and its kernel does not count."""
    build(rows=1, width=128).ours(setting)()
    contest = build()
    growth, result = peak_growth(lambda: contest.ours(setting)())
    return max(0, growth - sum(part.nbytes for part in (result if isinstance(result, tuple) else [result])))


def measure(build: Callable[..., Contest], operand_bytes: int, setting: Setting) -> Outcome:
    extra = partial(_extra_bytes, build, replace(setting, with_peers=False))
    used = in_fresh_process(extra, {"GLIBC_TUNABLES": ""})
    scratch = min(machine.cache_bytes() or MOST_SCRATCH_BYTES, MOST_SCRATCH_BYTES)
    limit = Entry(
        "caches + weights" if operand_bytes else "caches", scratch + operand_bytes, agreement="exempt"
    )
    return Outcome(Entry("qcc", used), [Comparison(1, [limit])], unit="bytes")


DESCRIPTION = (
    "peak bytes beyond arguments and results in a family's largest row, `bind` included. "
    f"The caches count as {MOST_SCRATCH_BYTES >> 20} MiB at most."
)
_CASES = {
    "rms_norm": (partial(rms_norm.contest, rows=4096), 0),
    "w8a8": (partial(w8a8.contest, rows=512), WIDTH * WIDTH),
    "f32_matmul": (partial(f32_matmul.contest, rows=512), 4 * WIDTH * WIDTH),
    "block_quant": (partial(block_quant.contest, "e4m3", is_grouped=True), 0),
    "mxfp8": (partial(mxfp8.contest, rows=512), WIDTH * WIDTH * 33 // 32),
    "quant_matmul": (partial(quant_matmul.contest, rows=512, layout="KN"), WIDTH * WIDTH),
}
ROWS = [Row(f"memory/{name}", DESCRIPTION, partial(measure, *case)) for name, case in _CASES.items()]
