"""Building printed kernels for any CPU, and running them in `driver.c`, under qemu if need be."""

import functools
import io
import platform
import struct
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from qcc.codegen.source import print_source
from qcc.ir.resources import runtime_folder
from qcc.jit.targets import missing_features
from tests.tools import need, need_sanitizers

HOST = platform.machine()
STRICT = ("-Wall", "-Wextra", "-Werror")
SANITIZERS = ("-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all", "-O0")
_MAX_RANK = 8


def run_program(*command, given=b""):
    return subprocess.run(command, input=given, capture_output=True, timeout=300, check=False)


class Toolchain(NamedTuple):
    compiler: str = "gcc"
    architecture: str = HOST
    flags: tuple[str, ...] = ()

    @classmethod
    def of(cls, target, compiler="gcc"):
        return cls(compiler, target.architecture or HOST)

    def compile(self, source, *flags):
        """What the compiler writes to its standard output. It must have nothing to complain of."""
        command = [self.compiler]
        if self.architecture != HOST:
            system = f"{self.architecture}-linux-gnu"
            command = [f"{system}-gcc"] if self.compiler == "gcc" else [self.compiler, f"--target={system}"]
            need(f"{system}-gcc")  # clang borrows its headers and libraries
        need(command[0])
        if self.flags == SANITIZERS:
            need_sanitizers()
        done = run_program(*command, "-pipe", "-xc", "-", *STRICT, *flags, *self.flags, given=source.encode())
        assert done.returncode == 0 and not done.stderr, done.stderr.decode()[:4000]
        return done.stdout.decode()

    def assembly(self, kernels, target):
        return self.compile(print_source(kernels, target), *target.flags, "-fPIC", "-S", "-o", "-")

    @property
    def emulator(self):
        if self.architecture == HOST:
            return ()
        need(f"qemu-{self.architecture}")
        return f"qemu-{self.architecture}", "-cpu", "max", "-L", f"/usr/{self.architecture}-linux-gnu"


class Call(NamedTuple):
    """Arrays are copied in and out in row-major order. `shapes` overrides theirs, as packing needs."""

    symbol: str
    arrays: list[np.ndarray]
    threads: int = 1
    allocations_allowed: int = 1 << 30
    shapes: list[tuple[int, ...]] | None = None


class Outcome(NamedTuple):
    status: int
    busy_threads: int  # in the phase that had the most
    arrays: list[np.ndarray]


@functools.cache
def _folder():
    return tempfile.TemporaryDirectory(prefix="qcc-codegen-")


@functools.cache
def _driver(architecture, flags):
    path = str(Path(tempfile.mkdtemp(dir=_folder().name), "driver"))
    source = Path(__file__).with_name("driver.c").read_text()
    Toolchain("gcc", architecture, flags).compile(
        source, f"-I{runtime_folder()}", "-pthread", "-ldl", "-o", path
    )
    return path


def _request(call, guard_is_after):
    settings = len(call.arrays), call.threads, call.allocations_allowed, guard_is_after
    parts = [struct.pack("64s4q", call.symbol.encode(), *settings)]
    for array, shape in zip(call.arrays, call.shapes or [array.shape for array in call.arrays], strict=True):
        strides = [int(np.prod(array.shape[axis + 1 :])) for axis in range(array.ndim)]
        padding = [0] * (_MAX_RANK - array.ndim)
        parts += [struct.pack("17q", array.nbytes, *shape, *padding, *strides, *padding), array.tobytes()]
    return b"".join(parts)


class Program:
    """A library of kernels, by their symbols."""

    def __init__(self, kernels, target, toolchain=None):
        self.target, self.toolchain = target, toolchain or Toolchain.of(target)
        self.path = str(Path(tempfile.mkdtemp(dir=_folder().name), "kernels.so"))
        source = print_source(kernels, target)
        self.toolchain.compile(source, *target.flags, "-shared", "-fPIC", "-lm", "-o", self.path)

    def run(self, calls):
        """Makes each call twice, with guard pages before its arrays and after them."""
        if self.toolchain.architecture == HOST and (missing := missing_features(self.target)):
            pytest.skip(f"{self.target.name} was built, but this CPU lacks {', '.join(missing)}")
        driver = _driver(self.toolchain.architecture, self.toolchain.flags)
        requests = b"".join(_request(call, side) for call in calls for side in (False, True))
        done = run_program(*self.toolchain.emulator, driver, self.path, given=requests)
        answers, outcomes = io.BytesIO(done.stdout), []
        for call in calls:
            size = 16 + sum(array.nbytes for array in call.arrays)
            first, second = answers.read(size), answers.read(size)
            assert len(second) == size, f"{call.symbol} ended with {done.returncode}: {done.stderr.decode()}"
            is_repeatable = first == second
            assert is_repeatable, f"{call.symbol} depends on where its arrays lie"
            outcomes.append(_outcome(io.BytesIO(first), call))
        assert done.returncode == 0, done.stderr.decode()
        return outcomes


def _outcome(answer, call):
    status, busy = struct.unpack("2q", answer.read(16))
    arrays = [np.frombuffer(answer.read(a.nbytes), a.dtype).reshape(a.shape) for a in call.arrays]
    return Outcome(status, busy, arrays)
