"""The wait for an op's first result, in a fresh process with empty caches."""

import importlib
import tempfile
from collections.abc import Callable
from functools import partial
from time import perf_counter

from benchmarks import agreement, machine
from benchmarks.contest import Contest
from benchmarks.data import Array
from benchmarks.processes import in_fresh_process
from benchmarks.results import Comparison, Entry, Outcome, describe_error
from benchmarks.rows import Row, Setting
from benchmarks.workloads import rms_norm

FACTOR = 10
DISTURBING_LOAD = 0.5
PEER = "torch.compile"

_FirstCall = tuple[float, list[Array], dict[str, str]]


def _ours(build: Callable[[], Contest], setting: Setting) -> _FirstCall:
    """Loading the front end and the passes counts, and so do parsing and building the runtime."""
    contest = build()
    start = perf_counter()
    result = contest.ours(setting)()
    return perf_counter() - start, agreement.snapshot(result), {}


def _theirs(build: Callable[[], Contest], setting: Setting) -> _FirstCall:
    """Only the first call counts, and not the seconds that importing torch and its compiler take."""
    importlib.import_module("torch._inductor.compile_fx")
    call = build().targets[0].peers[PEER](setting)
    start = perf_counter()
    result = call()
    return perf_counter() - start, agreement.snapshot(result), machine.versions()


def _from_nothing(first_call: Callable[[], _FirstCall]) -> _FirstCall:
    with tempfile.TemporaryDirectory() as folder:
        # torch keeps its precompiled headers under TMPDIR, wherever its cache is.
        caches = {"QCC_CACHE_DIR": f"{folder}/qcc", "TORCHINDUCTOR_CACHE_DIR": f"{folder}/torch"}
        return in_fresh_process(first_call, {**caches, "TMPDIR": folder})


def measure(build: Callable[[], Contest], setting: Setting) -> Outcome:
    load = machine.OtherLoad()
    seconds, result, _ = _from_nothing(partial(_ours, build, setting))
    outcome = Outcome(Entry("qcc", seconds), digest=agreement.digest(result))
    if setting.with_peers:
        peer = Entry(PEER)
        outcome.comparisons.append(Comparison(FACTOR, [peer]))
        try:
            peer.value, their_result, outcome.versions = _from_nothing(partial(_theirs, build, setting))
            peer.agreement = agreement.compare(result, their_result, build().targets[0].tolerance)
        except Exception as error:
            peer.error = describe_error(error)
    outcome.other_load = load.cores()
    for entry in outcome.entries:
        entry.is_disturbed = outcome.other_load > DISTURBING_LOAD
    return outcome


DESCRIPTION = (
    "from source text to the first result of `quant_rms_norm`, in a fresh process with empty caches."
)
ROWS = [Row("cold_compile", DESCRIPTION, partial(measure, partial(rms_norm.contest, 512)), only_threads=1)]
