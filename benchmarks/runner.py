"""Measures rows, in one process for each thread count and environment."""

import datetime
import gc
from collections.abc import Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from benchmarks import machine
from benchmarks.processes import fresh_process
from benchmarks.results import Entry, Outcome, describe_error
from benchmarks.rows import Row, Setting

OUTPUT_FOLDER = Path(__file__).resolve().parent.parent / "build" / "bench"

_THREAD_VARIABLES = ("QCC_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
# Freed memory is kept, or page faults on temporaries would be most of a peer's time. It is on huge pages,
# which qcc asks for by itself.
_MALLOC = f"glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold={1 << 40}:glibc.malloc.hugetlb=1"


def measure_all(rows: Sequence[Row], setting: Setting) -> Iterator[tuple[Row, Outcome]]:
    waiting = list(rows)
    while waiting:
        special = waiting[0].environment
        with fresh_process(environment(setting.threads) | dict(special)) as process:
            while waiting and waiting[0].environment == special:
                row = waiting.pop(0)
                try:
                    yield row, process.submit(_measure, row, setting).result()
                except BrokenProcessPool:
                    yield row, Outcome(Entry("qcc", error="the row's process died"))
                    break


def environment(threads: int) -> dict[str, str]:
    return {
        **dict.fromkeys(_THREAD_VARIABLES, str(threads)),
        "GLIBC_TUNABLES": _MALLOC,
        # The thread count is written into the code that torch.compile keeps.
        "TORCHINDUCTOR_CACHE_DIR": str(OUTPUT_FOLDER / f"inductor-{threads}"),
    }


def _measure(row: Row, setting: Setting) -> Outcome:
    try:
        outcome = row.measure(setting)
    except Exception as error:
        outcome = Outcome(Entry("qcc", error=describe_error(error)))
    gc.collect()  # ends the row's thread pools
    gc.freeze()  # or each collection would walk all of torch
    outcome.versions = machine.versions() | outcome.versions
    outcome.date = datetime.date.today().isoformat()
    outcome.is_brief = setting.is_brief
    return outcome
