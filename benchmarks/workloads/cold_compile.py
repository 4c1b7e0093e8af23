"""The wait for an op's first result, in a fresh process with empty caches."""

import importlib
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from time import perf_counter

import numpy as np

from benchmarks import agreement, machine
from benchmarks.contest import Contest
from benchmarks.data import Array, Random
from benchmarks.layers import operators
from benchmarks.processes import in_fresh_process
from benchmarks.results import Comparison, Entry, Outcome, describe_error
from benchmarks.rows import Row, Setting
from benchmarks.weights import LAYERS
from benchmarks.workloads import attention, nbits, own_formats, rms_norm, row_operators

FACTOR = 15
DISTURBING_LOAD = 0.5
PEER = "torch.compile"

_RMS_NORM = partial(rms_norm.contest, 512)
_ROWS = Random().normal(16, 128)
_FirstCall = tuple[float, list[Array], dict[str, str]]


def _ours(build: Callable[[], Contest], setting: Setting) -> _FirstCall:
    """Times it all: loading the front end and the passes, parsing, and building the runtime too."""
    contest = build()
    start = perf_counter()
    result = contest.ours(setting)()
    return perf_counter() - start, agreement.snapshot(result), {}


def _theirs(build: Callable[[], Contest], setting: Setting) -> _FirstCall:
    """Times only the first call, and not the seconds that importing torch and its compiler take."""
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


@cache
def _torch_on_rms_norm(setting: Setting) -> tuple[Entry, list[Array], dict[str, str]]:
    """Times the peer once for all rows: it takes long, and a larger graph would only take longer."""
    load = machine.OtherLoad()
    try:
        seconds, result, versions = _from_nothing(partial(_theirs, _RMS_NORM, setting))
    except Exception as error:
        return Entry(PEER, error=describe_error(error)), [], {}
    return Entry(PEER, seconds, is_disturbed=load.cores() > DISTURBING_LOAD), result, versions


def measure(build: Callable[[], Contest] | None, setting: Setting) -> Outcome:
    """Times the contest's op, or for `None` the op that the peer compiles."""
    load = machine.OtherLoad()
    seconds, result, _ = _from_nothing(partial(_ours, build or _RMS_NORM, setting))
    outcome = Outcome(Entry("qcc", seconds), digest=agreement.digest(result), other_load=load.cores())
    outcome.ours.is_disturbed = outcome.other_load > DISTURBING_LOAD
    if setting.with_peers:
        peer, theirs, outcome.versions = _torch_on_rms_norm(setting)
        verdict = "exempt" if build else agreement.compare(result, theirs, _RMS_NORM().targets[0].tolerance)
        outcome.comparisons.append(Comparison(FACTOR, [replace(peer, agreement=verdict)]))
    return outcome


def _layer_contest(name: str, op: str = "") -> Contest:
    layer = LAYERS[name](1024, 1024)
    return Contest(partial(replace(layer, op=op or layer.op).products, Random().normal(16, 1024), 1), [])


def _op_contest(op: str, *arrays: Array) -> Contest:
    return Contest(lambda setting: partial(operators(setting.threads)[op], *arrays), [])


DESCRIPTION = (
    "from source text to an op's first result, `bind` included, in a fresh process with empty caches. "
    "In every row the peer is the first call of `quant_rms_norm`."
)
_NOT_IN_THE_LIBRARY = own_formats.NEW | own_formats.REWRITTEN
_CASES: dict[str, Callable[[], Contest] | None] = {
    "quant_rms_norm": None,
    **{name: partial(_layer_contest, name) for name in LAYERS if name not in _NOT_IN_THE_LIBRARY},
    **{name: partial(row_operators.contest, name, 16) for name in row_operators.OPERATORS},
    "MatMulNBits-float": partial(nbits.contest, "float", 32, 16, 1024),
    "Q5_K-float": partial(_layer_contest, "Q5_K", "q5_k_linear"),
    "q5_1_encode": partial(_op_contest, "q5_1_encode", _ROWS),
    "hadamard": partial(_op_contest, "hadamard", _ROWS),
    "rope": partial(_op_contest, "rope", _ROWS.reshape(16, 2, 64), np.arange(16), _ROWS[0, :32]),
    "attention": partial(attention.contest, "int8", 64),
}
ROWS = [
    Row(f"cold_compile/{name}", DESCRIPTION, partial(measure, build), only_threads=1)
    for name, build in _CASES.items()
]
