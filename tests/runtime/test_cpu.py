"""CPU features, cache sizes, affinity and quotas."""

import os
import re
from pathlib import Path

import pytest

from qcc.codegen.targets import TARGETS
from qcc.ir.resources import runtime_folder
from qcc.jit import native

DETECTED = set(re.findall(r'\{"(\w+)", ', (runtime_folder() / "cpu.c").read_text()))


def test_features_agree_with_the_kernel():
    listed = set(
        re.search(r"^(?:flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.M)[1].split()
    )
    assert {feature for feature in DETECTED if native.cpu_has(feature)} == listed & DETECTED
    assert not native.cpu_has("no such feature")


def test_every_feature_that_a_target_needs_is_detected():
    assert {feature for target in TARGETS.values() for feature in target.features} <= DETECTED


def test_the_context_has_threads_and_cache_sizes():
    threads, l1_bytes, l2_bytes = native.Context(3).pointer[0:3]
    assert threads == 3
    assert 8 << 10 <= l1_bytes < l2_bytes <= 16 << 20


def test_affinity_limits_the_threads():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        assert native.Context().threads == 1
    finally:
        os.sched_setaffinity(0, allowed)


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
def test_a_quota_limits_the_threads(tmp_path, groups, files, cpus):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {"proc/self/cgroup": groups}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    within_quota = native.runtime().function("qcc_cpus_within_quota", "int64_t(*)(char *, int64_t)")
    assert within_quota(bytes(tmp_path), 64) == cpus
