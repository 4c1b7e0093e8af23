"""qcc on two threads, beside itself on one."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from benchmarks import limits
from benchmarks.contest import Contest, Target, timed_row
from benchmarks.results import Outcome
from benchmarks.workloads import f32_matmul, gguf, rms_norm, w8a8

SHARE = 0.95
TIE = 0.97  # a small call runs the same code on both sides, and timings differ by so much


def contest(build: Callable[[], Contest], factor: float | None = TIE) -> Contest:
    whole = build()
    alone = Target(factor, {"qcc, one thread": lambda setting: whole.ours(replace(setting, threads=1))})
    return Contest(whole.ours, [alone], whole.repeats)


def scaling_contest(build: Callable[[], Contest]) -> Contest:
    return replace(contest(build, None), limit=partial(limits.peak_gain, SHARE), review=_scale_limit)


def _scale_limit(outcome: Outcome) -> None:
    _, alone, limit = outcome.entries
    limit.value = alone.value and limit.value and alone.value * limit.value


SCALING_DESCRIPTION = (
    "M = 512, K = N = 4096. The limit is one thread's time over what a second adds to the peak."
)
_LARGE = {
    "w8a8": partial(w8a8.contest, 512),
    "f32_matmul": partial(f32_matmul.contest, 512),
    "Q4_0": partial(gguf.contest, "Q4_0", 512),
}
SIZES_DESCRIPTION = (
    f"one thread's time over that of two, at every size. The target is {TIE}: a tie, within noise."
)
_BY_SIZE: dict[str, Callable[[int], Contest]] = {
    **{f"w8a8/{n}x{n}": partial(w8a8.contest, width=n) for n in (64, 256, 1024)},
    "Q4_0/576x1536": partial(gguf.contest, "Q4_0", k=576, n=1536),
    **{f"rms_norm/{n}": partial(rms_norm.contest, width=n) for n in (256, 4096)},
}
ROWS = [
    timed_row(f"scaling/{name}", SCALING_DESCRIPTION, scaling_contest, build, only_threads=2)
    for name, build in _LARGE.items()
]
ROWS += [
    timed_row(
        f"two_threads/{name}/M={rows}",
        SIZES_DESCRIPTION,
        contest,
        partial(build, rows),
        only_threads=2,
        is_in_grid=True,
    )
    for name, build in _BY_SIZE.items()
    for rows in (1, 4, 16, 64, 512)
]
