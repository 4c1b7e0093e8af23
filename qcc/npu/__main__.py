"""`python -m qcc.npu script.py`: runs a `torch_npu` script on the CPU."""

import argparse
import importlib.util
import os
import runpy
import sys

from qcc.npu import install


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m qcc.npu",
        description="Run a script with qcc.npu as torch_npu, and the CPU as the device npu.",
    )
    parser.add_argument("--force", action="store_true", help="hide a real torch_npu that is installed")
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module, as python -m does")
    parser.add_argument("script", help="the script's path, or with -m the module's name")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to the script")
    return parser


def _module_exists(name: str) -> bool:
    try:
        return importlib.util.find_spec(name) is not None
    except (ImportError, ValueError):
        return False


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    if not options.is_module:
        if not os.path.exists(options.script):
            parser.error(f"there is no file {options.script}")
        if not sys.flags.safe_path:
            sys.path[0] = os.path.dirname(os.path.realpath(options.script))
    try:
        install(force=options.force)
    except RuntimeError as error:
        parser.exit(1, f"{parser.prog}: error: {error}\n")
    # argparse would drop a `--` that is meant for the script.
    sys.argv = sys.argv[sys.argv.index(options.script, 1) :]
    if not options.is_module:
        runpy.run_path(options.script, run_name="__main__")
    elif _module_exists(options.script):
        runpy.run_module(options.script, run_name="__main__", alter_sys=True)
    else:
        parser.error(f"there is no module {options.script}")


if __name__ == "__main__":
    main()
