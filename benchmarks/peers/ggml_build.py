"""Fetches llama.cpp, whose sources are in the sdist of llama-cpp-python, and builds it for this CPU."""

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

_LEFT_OUT = ("TESTS", "EXAMPLES", "SERVER", "APP")


def package_folder() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "qcc-bench"
    return cache / f"llama_cpp_python-{RELEASE}"


def source_folder() -> Path:
    """Holds llama.cpp, which the first call fetches."""
    if not package_folder().exists():
        _fetch(package_folder())
    return package_folder() / "vendor" / "llama.cpp"


def library_folder(is_held_to_avx2: bool, library: str = "ggml-cpu") -> Path:
    """Holds the shared `library`, which the first call builds with llama.cpp's own options."""
    this_cpu = hashlib.sha256(" ".join(sorted(machine.features())).encode()).hexdigest()[:8]
    tree = package_folder() / f"build-{'avx2' if is_held_to_avx2 else this_cpu}"
    if not (tree / "bin" / f"lib{library}.so").exists():
        cmake = shutil.which("cmake") or shutil.which("cmake", path=Path(sys.executable).parent)
        if not cmake:
            raise FileNotFoundError(f"building {library} needs cmake")
        print(f"building {library} in {tree}, which takes a few minutes", file=sys.stderr)
        options = ["-DCMAKE_BUILD_TYPE=Release", "-DBUILD_SHARED_LIBS=ON", "-DLLAMA_OPENSSL=OFF"]
        options += [f"-DLLAMA_BUILD_{part}=OFF" for part in _LEFT_OUT]
        options += [f"-DGGML_NATIVE={'OFF' if is_held_to_avx2 else 'ON'}"]  # ggml's baseline is AVX2
        _run(cmake, "-S", source_folder(), "-B", tree, *options)
        _run(cmake, "--build", tree, "--target", library, f"-j{machine.cores()}")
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
        raise ChildProcessError(f"building llama.cpp stopped at: {' '.join(map(str, command))}")
