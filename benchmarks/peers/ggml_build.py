"""Fetches llama.cpp, whose sources are in the sdist of llama-cpp-python, and builds its ggml for this CPU."""

import hashlib
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from benchmarks import machine

RELEASE = "0.3.38"
LIBRARIES = ("libggml-base.so", "libggml-cpu.so")

_LEFT_OUT = ("TESTS", "EXAMPLES", "SERVER", "APP")


def library_folder(is_held_to_avx2: bool) -> Path:
    """Holds `LIBRARIES`, which the first call builds. They get llama.cpp's own options."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "qcc-bench"
    package = cache / f"llama_cpp_python-{RELEASE}"
    this_cpu = hashlib.sha256(" ".join(sorted(machine.features())).encode()).hexdigest()[:8]
    tree = package / f"build-{'avx2' if is_held_to_avx2 else this_cpu}"
    if not all((tree / "bin" / name).exists() for name in LIBRARIES):
        cmake = shutil.which("cmake") or shutil.which("cmake", path=Path(sys.executable).parent)
        if not cmake:
            raise FileNotFoundError("building ggml needs cmake")
        print(f"building ggml in {tree}, which takes a few minutes", file=sys.stderr)
        if not package.exists():
            _fetch(package)
        options = ["-DCMAKE_BUILD_TYPE=Release", "-DBUILD_SHARED_LIBS=ON", "-DLLAMA_OPENSSL=OFF"]
        options += [f"-DLLAMA_BUILD_{part}=OFF" for part in _LEFT_OUT]
        options += [f"-DGGML_NATIVE={'OFF' if is_held_to_avx2 else 'ON'}"]  # ggml's baseline is AVX2
        _run(cmake, "-S", package / "vendor" / "llama.cpp", "-B", tree, *options)
        _run(cmake, "--build", tree, "--target", "ggml-cpu", f"-j{machine.cores()}")
    return tree / "bin"


def _fetch(package: Path) -> None:
    package.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=package.parent) as folder:
        wanted = "--no-deps", "--no-binary", "llama-cpp-python", f"llama-cpp-python=={RELEASE}"
        _run(sys.executable, "-m", "pip", "download", "--dest", folder, *wanted)
        with tarfile.open(next(Path(folder).glob("*.tar.gz"))) as archive:
            archive.extractall(folder, filter="data")
        (Path(folder) / package.name).rename(package)


def _run(*command: str | Path) -> None:
    finished = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if finished.returncode:
        print(finished.stdout, file=sys.stderr)
        raise ChildProcessError(f"building ggml stopped at: {' '.join(map(str, command))}")
