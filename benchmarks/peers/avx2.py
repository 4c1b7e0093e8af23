"""Holds qcc and its peers to AVX2, on a CPU that has more."""

import contextlib
import ctypes
import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks import machine
from benchmarks.rows import Row
from qcc.jit.toolchain import find_compiler

ENVIRONMENT = {
    "QCC_TARGET": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "FBGEMM_ENABLE_INSTRUCTIONS": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",  # OpenVINO reads it too
}


def held(rows: Sequence[Row]) -> list[Row]:
    return [replace(row, name=f"avx2/{row.name}", environment=tuple(ENVIRONMENT.items())) for row in rows]


def cpu_has_more() -> bool:
    return bool(machine.features() & {"avx512f", "avx_vnni"})


def is_held() -> bool:
    return ENVIRONMENT.items() <= os.environ.items()


@contextlib.contextmanager
def nothing_wider_in_cpuid() -> Iterator[None]:
    """Hides what is newer than AVX2 from this thread, for a library that has no switch."""
    if not cpu_has_more():
        yield
        return
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_name("cpuid.c"), Path(folder) / "cpuid.so"
        subprocess.run([*find_compiler().command, "-O1", "-shared", "-fPIC", source, "-o", built], check=True)
        library = ctypes.CDLL(str(built))
    if library.begin_hiding():
        raise OSError("it cannot be held to AVX2, since this system does not trap cpuid")
    try:
        yield
    finally:
        library.end_hiding()
