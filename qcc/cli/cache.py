"""`qcc cache`."""

from __future__ import annotations

import argparse

SUMMARY = "show or clear the cache of compiled kernels"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=("show", "clear"), default="show", help="default: show")


def run(arguments: argparse.Namespace) -> int:
    from qcc.jit import cache

    if arguments.action == "clear":
        was = cache.clear()
        entries = f"{was.entries} {'entry' if was.entries == 1 else 'entries'}"
        print(f"removed {entries} ({_mebibytes(was.size)}) from {was.folder}")
        return 0
    usage = cache.usage()
    print(f"folder   {usage.folder}")
    print(f"entries  {usage.entries}")
    print(f"size     {_mebibytes(usage.size)} of {_mebibytes(usage.limit)}")
    if not usage.is_trusted:
        print("note     it is not used, since other users can write to it")
    return 0


def _mebibytes(size: int) -> str:
    return f"{size / (1 << 20):.1f} MiB"
