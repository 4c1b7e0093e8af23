"""Stands in for `python -m ziglang` under wine, which lacks a file lock that zig.exe needs.

It runs the same release's zig for Linux, which `QCC_TESTS_ZIG` names, and has it build for Windows.
"""

import ctypes
import os
import sys

SCRIPT = 'cd "$1" && log=$2 zig=$3 && shift 4 && exec "$zig" cc -target x86_64-windows-gnu "$@" >"$log" 2>&1'

unix_path = ctypes.CDLL("kernel32").wine_get_unix_file_name
unix_path.restype = ctypes.c_char_p
log = f"zig{os.getpid()}.log"
passed = [word.encode() for word in (log, os.environ["QCC_TESTS_ZIG"], *sys.argv[1:])]
words = [b"/bin/sh", b"-c", SCRIPT.encode(), b"sh", unix_path(os.getcwd()), *passed, None]
status = ctypes.CDLL("ntdll")["__wine_unix_spawnvp"]((ctypes.c_char_p * len(words))(*words), True)
with open(log, "rb") as file:
    sys.stdout.buffer.write(file.read())
sys.exit(status)
