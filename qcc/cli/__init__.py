"""The `qcc` command. Each subcommand is a module with `SUMMARY`, `add_arguments` and `run`."""

from __future__ import annotations

import argparse
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence

import qcc

COMMANDS = ("compile", "check", "explain", "bench", "quantize", "eval", "fuzz", "cache")
FAILURE, BAD_USAGE = 1, 2
_BROKEN_PIPE = 141  # a shell's status for SIGPIPE, which Windows lacks


class UsageError(Exception):
    """The command line is wrong in a way that only `run` can tell."""


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command line, and gives its exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        status = _run(list(sys.argv[1:] if argv is None else argv))
        print(end="", flush=True)
        return status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        _discard_output()
        return _BROKEN_PIPE
    except qcc.CompileError as error:
        return _report(str(error), FAILURE)
    except (qcc.Error, MemoryError) as error:
        return _report(f"qcc: error: {str(error) or 'there is not enough memory'}", FAILURE)
    except OSError as error:
        place = f"{error.filename2 or error.filename}: " if error.filename else ""
        return _report(f"qcc: error: {place}{error.strerror or error}", FAILURE)


def _run(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="qcc", description=qcc.__doc__, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"qcc {qcc.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    # Only the general help needs every command's module.
    for name in argv[:1] if argv and argv[0] in COMMANDS else COMMANDS:
        module = importlib.import_module(f"qcc.cli.{name}")
        command = commands.add_parser(
            name, help=module.SUMMARY, description=module.SUMMARY, allow_abbrev=False
        )
        module.add_arguments(command)
        command.set_defaults(run_command=module.run)
    try:
        arguments = parser.parse_args(argv)
        return int(arguments.run_command(arguments))
    except UsageError as error:
        return _report(f"qcc {argv[0]}: error: {error}", BAD_USAGE)
    except SystemExit as ending:
        return int(ending.code or 0)


def _report(message: str, status: int) -> int:
    try:
        print(end="", flush=True)
    except OSError:
        _discard_output()
    print(message, file=sys.stderr)
    return status


def _discard_output() -> None:
    """Drops what is left of the output, which Python would try to flush again at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
