"""Facts about the machine and its software, from Linux."""

import functools
import os
import platform
import subprocess
import sys
import time
from pathlib import Path

import qcc
from qcc.jit.toolchain import find_compiler

_LIBRARIES = ("numpy", "torch", "onnxruntime", "openvino")
_MOST_BEYOND_CACHES = 1 << 30

loaded_versions: dict[str, str] = {}  # of the libraries that are not Python modules


def describe() -> str:
    """Times that differ in any of this do not belong in one table."""
    target = os.environ.get("QCC_TARGET") or qcc.targets()[0]
    return f"{_cpu_name()}, {cores()} cores, target {target}"


def cores() -> int:
    return len(os.sched_getaffinity(0))


def features() -> set[str]:
    facts = _cpu_facts()
    return set((facts.get("flags") or facts.get("Features", "")).split())


def _cpu_facts() -> dict[str, str]:
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    return {key.strip(): value.strip() for key, _, value in lines}


def _cpu_name() -> str:
    facts = _cpu_facts()
    name = facts.get("model name", platform.machine())
    # A virtual machine's name for its CPU may hide the generation.
    numbers = [f"{key} {facts[key]}" for key in ("cpu family", "model", "CPU part") if key in facts]
    return f"{name} ({', '.join(numbers)})" if numbers else name


def versions() -> dict[str, str]:
    """Lists the versions of qcc, the tools, and the libraries that this process has imported."""
    found = {"qcc": qcc.__version__, "C compiler": _compiler_version(), "Python": platform.python_version()}
    for name in _LIBRARIES:
        if name in sys.modules:
            found[name] = str(sys.modules[name].__version__).partition("-")[0]
    return found | loaded_versions


@functools.cache
def _compiler_version() -> str:
    banner = subprocess.run([*find_compiler().command, "--version"], capture_output=True, text=True).stdout
    return banner.partition("\n")[0]


def cache_bytes() -> int:
    """Adds up the data caches that the first core sees."""
    folders = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*")
    return sum(
        int((folder / "size").read_text().strip().removesuffix("K")) << 10
        for folder in folders
        if (folder / "size").exists() and (folder / "type").read_text().strip() != "Instruction"
    )


def beyond_caches() -> int:
    """Gives a number of bytes that come from memory when they are read in a cycle."""
    return min(6 * cache_bytes() or _MOST_BEYOND_CACHES, _MOST_BEYOND_CACHES)


class OtherLoad:
    """How many cores other processes have kept busy since this was made."""

    def __init__(self) -> None:
        self._start, self._used = time.monotonic(), _seconds_used_by_others()

    def cores(self) -> float:
        elapsed = max(time.monotonic() - self._start, 0.1)  # the kernel counts in ticks
        return max(0.0, _seconds_used_by_others() - self._used) / elapsed


def _seconds_used_by_others() -> float:
    user, nice, system, _, _, _, _, stolen = map(int, Path("/proc/stat").read_text().split()[1:9])
    return (user + nice + system + stolen) / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])
