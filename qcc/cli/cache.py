"""`qcc cache`."""

from __future__ import annotations

import argparse

SUMMARY = "show or clear the cache of compiled kernels"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=("show", "clear"), default="show", help="default: show")


def run(arguments: argparse.Namespace) -> int:
    from qcc.jit import cache

    files = cache.files()
    size = _mebibytes(sum(status.st_size for _, status in files))
    if arguments.action == "clear":
        cache.clear()
        print(
            f"removed {len(files)} {'entry' if len(files) == 1 else 'entries'} ({size}) from {cache.folder()}"
        )
    else:
        print(f"folder   {cache.folder()}")
        print(f"entries  {len(files)}")
        print(f"size     {size} of {_mebibytes(cache.SIZE_LIMIT)}")
    return 0


def _mebibytes(size: int) -> str:
    return f"{size / (1 << 20):.1f} MiB"
