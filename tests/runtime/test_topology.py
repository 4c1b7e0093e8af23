"""The threads and the cache sizes that a call gets on Linux: from /sys, affinity and quotas."""

import pytest

from qcc.jit import native
from qcc.jit.library import Library, foreign
from qcc.jit.toolchain import find_compiler

# The runtime's own functions run, on a machine that is made of files.
STAND_INS = """
#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>

static const char *root;
static unsigned long long affinity;

static FILE *open_under_root(const char *path, const char *mode) {
    char whole[8192];
    snprintf(whole, sizeof whole, "%s%s", root, path);
    return fopen(whole, mode);
}

static int get_affinity(int process, size_t bytes, cpu_set_t *cpus) {
    CPU_ZERO(cpus);
    for (int cpu = 0; cpu < 64; cpu++)
        if (affinity >> cpu & 1) CPU_SET(cpu, cpus);
    return 0;
}

void choose_machine(const char *folder, unsigned long long cpus) { root = folder, affinity = cpus; }
#define fopen open_under_root
#define sched_getaffinity get_affinity
"""
K = 1 << 10


def cpu(number, siblings, l1, l2, l2_sharers=None, capacity=None):
    caches = [("Instruction", 1, 128, siblings), ("Data", 1, l1, siblings)]
    caches += [("Unified", 2, l2, l2_sharers or siblings), ("Unified", 3, 30000, "0-63")]
    files = {"topology/thread_siblings_list": siblings} | ({"cpu_capacity": capacity} if capacity else {})
    for index, (kind, level, size, sharers) in enumerate(caches):
        facts = {"type": kind, "level": level, "size": f"{size}K", "shared_cpu_list": sharers}
        files |= {f"cache/index{index}/{name}": value for name, value in facts.items()}
    return {f"sys/devices/system/cpu/cpu{number}/{name}": value for name, value in files.items()}


def machine(*parts):
    return {name: value for part in parts for name, value in part.items()}


SERVER = machine(*(cpu(n, f"{n % 4},{n % 4 + 4}", 32, 1024) for n in range(8)))
INTEL_HYBRID = machine(
    *(cpu(n, f"{n // 2 * 2}-{n // 2 * 2 + 1}", 48, 1280) for n in range(4)),
    *(cpu(n, n, 32, 2048, "4-7") for n in range(4, 8)),
    {"sys/devices/cpu_atom/cpus": "4-7"},
)
WITH_LOW_POWER = INTEL_HYBRID | {"sys/devices/cpu_atom/cpus": "4-5", "sys/devices/cpu_lowpower/cpus": "6-7"}
THREE_SIZES = machine(
    *(cpu(n, n, 16, 128, capacity=325) for n in range(4)),
    *(cpu(n, n, 32, 512, capacity=828) for n in range(4, 7)),
    cpu(7, 7, 64, 1024, capacity=1024),
)
CLUSTER = machine(*(cpu(n, n, 128, 12288, "0-3") for n in range(4)))


@pytest.fixture(scope="module")
def runtime():
    return Library(
        find_compiler().build_library(STAND_INS + native.amalgamate(native.HOST_FILES), native.FLAGS)
    )


@pytest.fixture
def context(runtime, tmp_path):
    def make(files, affinity, threads=0):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        root, words = bytes(tmp_path), foreign().new("int64_t[]", 16)
        runtime.function("choose_machine", "void(*)(char *, uint64_t)")(root, affinity)
        runtime.function("qcc_context_init", "void(*)(void *, int64_t, int)")(words, threads, 0)
        return tuple(words[0:3])

    return make


@pytest.mark.parametrize(
    ("files", "affinity", "threads", "expected"),
    [
        pytest.param(SERVER, 0xFF, 0, (4, 32 * K, 1024 * K), id="two threads a core"),
        pytest.param(SERVER, 0x33, 0, (2, 32 * K, 1024 * K), id="two whole cores"),
        pytest.param(SERVER, 0xC3, 0, (4, 32 * K, 1024 * K), id="half of each core"),
        pytest.param(SERVER, 0xFF, 8, (8, 16 * K, 512 * K), id="more threads than cores"),
        pytest.param(INTEL_HYBRID, 0xFF, 0, (2, 48 * K, 1280 * K), id="efficiency cores"),
        pytest.param(INTEL_HYBRID, 0xF0, 0, (4, 32 * K, 512 * K), id="only efficiency cores"),
        pytest.param(WITH_LOW_POWER, 0xFF, 0, (2, 48 * K, 1280 * K), id="low-power cores"),
        pytest.param(THREE_SIZES, 0xFF, 0, (4, 64 * K, 1024 * K), id="little cores first"),
        pytest.param(CLUSTER, 0xF, 0, (4, 128 * K, 3072 * K), id="one L2 for four"),
        pytest.param(cpu(0, 0, 1, 1 << 20), 1, 0, (1, 32 * K, 512 * K), id="nonsense"),
    ],
)
def test_threads_are_performance_cores_and_caches_are_shared_out(context, files, affinity, threads, expected):
    assert context(files, affinity, threads) == expected


@pytest.mark.parametrize(
    ("groups", "files", "cpus"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "1000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        ("0::/", {"cpu.max": "200000 0"}, 64),
        ("0::/a/b", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "800000 100000"}, 3),
        ("0::/not/mounted", {"cpu.max": "400000 100000"}, 4),
        (
            "3:cpu,cpuacct:/box",
            {"cpu/box/cpu.cfs_quota_us": "200000", "cpu/box/cpu.cfs_period_us": "100000"},
            2,
        ),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
        ("nonsense", {"cpu.max": "200000 100000"}, 64),
    ],
)
def test_a_quota_limits_the_threads(context, groups, files, cpus):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {"proc/self/cgroup": groups}
    assert context(files, (1 << 64) - 1)[0] == cpus
