"""Row operators at sizes around their vectors and blocks, and on more threads than there are cores."""

from functools import cache

import numpy as np
import pytest
from ml_dtypes import bfloat16

from qcc.codegen.targets import TARGETS
from qcc.fuzz.trial import difference
from tests.codegen.examples import call_of, mismatches
from tests.codegen.running import Program
from tests.passes.row_ops import compiled, floats, job, sample

LENGTHS = (0, 1, 15, 16, 33, 64, 81, 97, 512, 1631)
NORM = job("quant_rms_norm", X="f16")
SHARES = {"two": 2, "three": 3, "five": 5}


def norm(rows, length):
    x, gamma = floats(rows, length, dtype=np.float16, is_wild=True), floats(length, dtype=np.float16)
    numbers = {"scale": np.float32(0.03), "offset": np.int32(3), "eps": np.float32(1e-5)}
    return sample(NORM, {"T": rows, "H": length}, {"y": x.shape}, x=x, gamma=gamma, beta=-gamma, **numbers)


def gate(rows, length):
    a = floats(rows, length, dtype=bfloat16, is_wild=True)
    return sample(job("gate"), {"T": rows, "K": length}, {"y": a.shape}, a=a, b=-a)


def attend(own, share, lengths, heads=2, depth=70, room=40):
    k = (floats(heads, room, depth) * 30).astype(np.int8)
    q = (floats(len(lengths), heads * share, depth) * 30).astype(np.int8 if share % 2 else np.float32)
    dims = {"T": len(lengths), "A": heads * share, "D": depth, "H": heads, "L": room}
    v = floats(heads, room, depth, dtype=np.float16)
    return sample(own, dims, {"y": q.shape}, q=q, k=k, v=v, length=np.array(lengths, np.int32))


def grouped_scores(group, pages):
    dims, k = {"H": 2, "G": group, "D": 37, "P": 2, "L": 2}, floats(2, 2, 24, 37, dtype=np.float16)
    indices = {"pages": np.array(pages, np.int32), "n": np.array([41], np.int32)}
    return sample(job("grouped_scores"), dims, {"top": (2, group)}, q=floats(2, group, 37), k=k, **indices)


@cache
def cases():
    names = ("gate", "block_sums", "powers_of_two", "swap_pairs", "narrow", "add_and_quantize", "row_absmax")
    jobs = {name: job(name) for name in names}
    samples = {name: [] for name in jobs}
    for length in LENGTHS:
        dims, x = {"T": 2, "K": length}, floats(2, length, is_wild=True)
        sums, scales = ((2, -(-length // size)) for size in (96, 32))
        narrowed = dict.fromkeys(("bytes", "shorts", "floors", "firsts"), (length,))
        bf16s, outputs = x.astype(bfloat16), dict.fromkeys(("y", "total", "half"), x.shape)
        # Each row has its absmax in another place.
        rows = (floats(length, length) - 9 * np.eye(length))[::7].astype(bfloat16)
        samples["row_absmax"].append(
            sample(jobs["row_absmax"], {"T": len(rows), "K": length}, {"absmax": (len(rows),)}, x=rows)
        )
        for name, results, arguments in (
            ("add_and_quantize", outputs, {"x": bf16s, "other": np.maximum(bf16s, 0)}),
            ("row_absmax", {"absmax": (2,)}, {"x": bf16s}),
            ("block_sums", {"y": sums, "low": sums}, {"x": x}),
            ("powers_of_two", {"y": x.shape, "scale": scales}, {"x": bf16s}),
            ("swap_pairs", {"y": x.shape}, {"x": x, "n": np.int64(length // 2 * 2)}),
        ):
            samples[name].append(sample(jobs[name], dims, results, **arguments))
        samples["narrow"].append(sample(jobs["narrow"], {"K": length}, narrowed, x=x[0] ** 9))
        samples["gate"].append(gate(2, length))
    jobs["blocks"] = job("block_quant", X="f16")
    x = floats(2, 2200, dtype=np.float16, is_wild=True)
    samples["blocks"] = [sample(jobs["blocks"], {"T": 2, "K": 2200}, {"y": x.shape, "scale": (2, 18)}, x=x)]
    jobs["shares"] = job("shares")
    samples["shares"] = [
        sample(jobs["shares"], {"T": rows, "K": 81}, {"y": (rows, 81)}, x=floats(rows, 81))
        for rows in (0, 1, 3)
    ]
    jobs["grouped"] = job("grouped_scores")
    samples["grouped"] = [grouped_scores(group, pages) for group, pages in ((3, [1, 0]), (0, [7, -1]))]
    jobs["norm"], samples["norm"] = NORM, [norm(2, length) for length in LENGTHS]
    for name, share in SHARES.items():
        jobs[name] = job("attend", X="i8" if share % 2 else "f32", SHARE=share)
        samples[name] = [attend(jobs[name], share, lengths) for lengths in ([40], [0, 1, 17])]
    return jobs, samples


@pytest.mark.parametrize("target", ["avx2", "avx512bf16", "neon"])
def test_kernels_equal_the_interpreter(target):
    with np.errstate(over="ignore"):
        jobs, samples = cases()
    assert mismatches(jobs, samples, TARGETS[target]) == []


def busy_threads(own, *samples):
    """How many of 64 threads have work in each call, whose results must be right."""
    program = Program({"op": compiled(own, "avx2").kernel}, TARGETS["avx2"])
    outcomes = program.run([call_of("op", own.op, each, threads=64) for each in samples])
    for each, outcome in zip(samples, outcomes, strict=True):
        outputs = dict(zip((tensor.name for tensor in own.op.arguments), outcome.arrays, strict=True))
        assert outcome.status == 0 and difference(own.op, each, outputs) is None
    return [outcome.busy_threads for outcome in outcomes]


def test_many_rows_keep_64_threads_busy_and_a_few_wake_none():
    assert busy_threads(NORM, norm(131, 16384), norm(4, 4096)) == [64, 1]


def test_many_short_rows_are_worth_threads():
    assert busy_threads(job("gate"), gate(2048, 8), gate(256, 8)) == [3, 1]


def test_one_long_row_is_divided_too():
    assert busy_threads(job("gate"), gate(1, 2_000_001), gate(1, 4096)) == [64, 1]


def test_attention_of_one_token_gets_threads_by_its_true_length():
    own = job("attend", X="f32", SHARE=2)
    long, short = (attend(own, 2, [length], heads=32, depth=64, room=600) for length in (600, 3))
    assert busy_threads(own, long, short) == [64, 1]
