"""Memory: too little of it, very much of it, and none of it lost. `pytest -s` shows the growth."""

import gc
import resource
from pathlib import Path

import numpy as np
import pytest
import torch

import qcc
from tests.faults.processes import PROGRAM, X, fresh, output, start

PAST_31_BITS = (1 << 31) + (1 << 15)
NEEDS_WORKSPACE = """op f(x: f32[M, N], at: i64, side: i64) -> (y: f32) {
    t[i in 0..side, j in 0..side] = x[0, 0]
    t[at, at] = 5
    y = t[at, at] + t[side - 1, side - 1]
}"""


def test_failed_allocations_leave_the_process_alive():
    script = f"""
        import resource
        g = qcc.compile({NEEDS_WORKSPACE!r}).f
        dot = qcc.compile("op f(x: f32[K], w: f32[N, K]) -> (y: f32[N]) {{ y[n] = dot[k](x[k], w[n, k]) }}").f
        huge, out = np.broadcast_to(x[0], (1 << 24, 1000)), np.zeros((), np.float32)
        g(x, 0, 2, out=out), f(x)
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
        for attempt in (lambda: g(x, 1, 1 << 17, out=out), lambda: f(huge), lambda: dot.bind(w=huge)):
            try:
                attempt()
            except MemoryError:
                print("MemoryError")
        print(out, g(x, 1, 2))
    """
    assert output(start(script)) == "MemoryError\n" * 3 + "6.0 10.0\n"


@pytest.mark.parametrize("side", [1 << 30, 1 << 31, 1 << 32, (1 << 32) + 1, (1 << 63) - 1])
def test_a_workspace_whose_size_overflows(side):
    op = fresh(NEEDS_WORKSPACE)
    assert op(X, 0, 2) == 6
    with pytest.raises(MemoryError):
        op(X, 0, side)


@pytest.mark.parametrize("side", [1 << 32, 3037000500, (1 << 32) + 1])
def test_a_result_whose_length_overflows(side):
    op = fresh("op f(side: i64) -> (y: u8[side * side]) { y[i] = 1 }")
    assert op(2).tolist() == [1] * 4
    with pytest.raises(MemoryError, match="not enough memory for y"):
        op(side)


def test_a_million_calls_and_a_thousand_binds_do_not_grow():
    script = """
        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")
        batches = [x[:rows, :2] for rows in range(10)]
        def calls(count):
            for call in range(count):
                f(batches[call % 10], call + 0.5)
        def binds(count):
            for _ in range(count):
                f.bind(x=x[:50])()
        for work, count in ((calls, 1_000_000), (binds, 1000)):
            work(200)
            before = resident()
            work(count)
            print(resident() - before)
    """
    calls, binds = map(int, output(start(script)).split())
    print(f"\ngrowth: {calls >> 10} KiB in a million calls, {binds >> 10} KiB in a thousand binds of 200 kB")
    assert max(calls, binds) < 512 << 10


def test_a_dead_modules_kernels_are_unloaded():
    def mappings():
        gc.collect()
        return Path("/proc/self/maps").read_text().count("memfd:qcc")

    bound = fresh().bind(x=X)
    bound()
    before = mappings()
    for _ in range(5):
        fresh()(X)
    assert mappings() == before > 0
    assert bound().tolist() == [[2, 4]]


@pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy])
def test_a_large_result_takes_no_page_faults_and_is_never_shared(kind):
    op, x = qcc.compile(PROGRAM, target="generic", threads=1).f, kind(np.ones((9000, 1000), np.float32))
    view = op(x, 3)[-1]
    op(x)
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    for _ in range(5):
        op(x)
    assert resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before < 18  # the huge pages of one result
    assert (view == 3).all()


def test_a_large_result_starts_half_a_page_from_where_large_inputs_do():
    result = qcc.compile(PROGRAM, target="generic", threads=1).f(np.ones((1000, 1000), np.float32), 3)
    assert result.ctypes.data % 4096 == 2048 + 64


def test_kept_weights_ask_for_huge_pages():
    bound = fresh().bind(x=np.ones((1000, 1000), np.float32))
    (table,) = bound._binding._tables.values()
    addresses = np.frombuffer(qcc.jit.library.foreign().buffer(table.pointer), np.uint64).tolist()
    starts = [f"\n{address >> 21 << 21:x}-" for address in addresses]
    maps = Path("/proc/self/smaps").read_text()
    flags = [maps.partition(start)[2].partition("VmFlags:")[2].partition("\n")[0] for start in starts]
    assert any(" hg" in line for line in flags) == Path("/sys/kernel/mm/transparent_hugepage").exists()


@pytest.fixture(scope="module")
def large():
    return qcc.compile("""
        op total(x: u8[N]) -> (y: i32) { y = sum[n](x[n]) }
        op low_bits(x: u8[M, N]) -> (y: u2[M, N]) { y[m, n] = u2(x[m, n] & 3) }
        op product(x: i8[M, K], w: i8[N, K]) -> (y: i32[M, N]) { y[m, n] = dot[k](x[m, k], w[n, k]) }
        op move(inout c: u8[L, D], to: i32[T], at: i32[T]) { c[to[t], d] = c[at[t], d] }
    """)


def test_more_than_two_to_the_31st_elements(large):
    x = np.zeros(PAST_31_BITS, np.uint8)  # pages that are only read take no memory
    x[[5, -1]] = 1, 2
    assert large.total(x) == 3
    y = large.low_bits(x.reshape(-1, 1 << 15))
    assert (y[0, 1], y[-1, -1], np.count_nonzero(y)) == (1 << 2, 2 << 6, 2)


def test_offsets_past_two_to_the_32nd(large, tmp_path):
    sparse = np.memmap(tmp_path / "sparse", np.uint8, "w+", shape=(1 << 30, 8))
    sparse[-1] = range(8)
    large.move(sparse, np.int32([len(sparse) - 2]), np.int32([len(sparse) - 1]))
    assert sparse[-3:].tolist() == [[0] * 8, list(range(8)), list(range(8))]
    rows = np.asarray(sparse[(1 << 24) - 1 :: 1 << 24].view(np.int8))
    rows[...] = np.arange(rows.size).reshape(rows.shape) % 101
    for x in (rows, rows[::-63], rows[-1:]):
        assert (large.product(x, rows) == x.astype(int) @ rows.T).all()
