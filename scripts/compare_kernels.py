"""Compares the innermost loops of this tree's kernels with another checkout's, on any target.

    python scripts/compare_kernels.py CHECKOUT [NAME...] [--target TARGET]... [--dump FOLDER]

The status is 1 if a loop is reported. Each checkout's C and assembly stay in build/kernels until it changes.
"""

from __future__ import annotations

import argparse
import hashlib
import os
import platform
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import kernel_corpus
from loop_changes import setbacks, vector_loops, without_names

from qcc.codegen.targets import TARGETS

ROOT = Path(__file__).resolve().parents[1]
_SAME, _NO_WORSE, _REPORTED = "the same C", "other C, with no loop worse", "with loops to look at"


def _folder_of(checkout: Path) -> Path:
    """Empties the folder if the checkout or the corpus has changed since it was filled."""
    folder = ROOT / "build/kernels" / hashlib.sha256(bytes(checkout)).hexdigest()[:12]
    trees = checkout / "qcc", checkout / "runtime", kernel_corpus.EXAMPLES
    paths = sorted(path for tree in trees for path in tree.rglob("*") if path.suffix in (".py", ".q", ".h"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in (*paths, Path(kernel_corpus.__file__))))
    if not (stamp := folder / digest.hexdigest()).exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        stamp.touch()
    return folder


def _write_sources(checkout: Path, folder: Path, kernels: Sequence[str]) -> None:
    if missing := [kernel for kernel in kernels if not (folder / f"{kernel}.c").exists()]:
        command = [sys.executable, kernel_corpus.__file__, str(folder), *missing]
        subprocess.run(command, env={**os.environ, "PYTHONPATH": str(checkout)}, check=True)


def _assembly(source: Path) -> str:
    path, target = source.with_suffix(".s"), TARGETS[source.parent.name]
    if not path.exists():
        is_native = target.architecture in (None, platform.machine())
        compiler = "gcc" if is_native else f"{target.architecture}-linux-gnu-gcc"
        command = [compiler, *target.flags, "-fPIC", "-S", "-o", "-", str(source)]
        path.write_bytes(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return path.read_text("utf-8")


def _compare(folders: Sequence[Path], kernel: str) -> tuple[str, list[str]]:
    old, new = (folder / f"{kernel}.c" for folder in folders)
    if without_names(old.read_text("utf-8")) == without_names(new.read_text("utf-8")):
        return _SAME, []
    found = list(setbacks(vector_loops(_assembly(old)), vector_loops(_assembly(new))))
    return _REPORTED if found else _NO_WORSE, found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("other", type=Path, metavar="CHECKOUT")
    parser.add_argument("names", nargs="*", metavar="NAME", help=" ".join(kernel_corpus.CORPUS))
    parser.add_argument("--target", action="append", choices=TARGETS, help="may be repeated (default: all)")
    parser.add_argument(
        "--dump", type=Path, metavar="FOLDER", help="gets the C that differs, in old/ and new/"
    )
    options = parser.parse_intermixed_args()
    if not (options.other / "qcc/__init__.py").is_file() or options.other.samefile(ROOT):
        parser.error(f"{options.other} is not another checkout of qcc")
    for name in set(options.names) - kernel_corpus.CORPUS.keys():
        parser.error(f"there is no kernel {name}; --help lists them")
    targets, names = options.target or TARGETS, options.names or kernel_corpus.CORPUS
    kernels = list(dict.fromkeys(f"{target}/{name}" for target in targets for name in names))
    checkouts, verdicts = (options.other.resolve(), ROOT), Counter[str]()
    folders = list(map(_folder_of, checkouts))
    cores = os.cpu_count() or 1
    with ThreadPoolExecutor(cores) as pool:
        shares = [
            (*side, kernels[n::cores]) for side in zip(checkouts, folders, strict=True) for n in range(cores)
        ]
        list(pool.map(lambda share: _write_sources(*share), shares))
        for kernel, (verdict, lines) in zip(
            kernels, pool.map(partial(_compare, folders), kernels), strict=True
        ):
            verdicts[verdict] += 1
            if verdict != _SAME:
                print(f"{kernel}: {verdict}", *lines, sep="\n    ", flush=True)
            for side, folder in zip(("old", "new"), folders, strict=True):
                if options.dump and verdict != _SAME:
                    copy = options.dump / side / f"{kernel}.c"
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy(folder / f"{kernel}.c", copy)
    print("; ".join(f"{count} {verdict}" for verdict, count in verdicts.items()))
    return 1 if verdicts[_REPORTED] else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (subprocess.CalledProcessError, OSError) as error:
        sys.exit(f"error: {error}")
