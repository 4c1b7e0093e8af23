"""Plants each fault of planted_faults.py in a temporary copy of qcc, and shows that `qcc fuzz` catches it.

    python scripts/plant_faults.py [NAME...]

The fuzzer gets one process and no hint: the same seeds and options for every fault. A catch counts only if
the saved case passes on the real qcc, and if it took at most two minutes of CPU time.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from planted_faults import FAULTS, Fault

ROOT = Path(__file__).resolve().parents[1]
SECONDS = 120
_PROGRAMS_AT_ONCE = 100


def _qcc(root: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    environment = {**os.environ, "PYTHONPATH": str(root)}
    command = [sys.executable, "-m", "qcc", *arguments]
    return subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)


def _children_seconds() -> float:
    return os.times().children_user + os.times().children_system


def hunt(fault: Fault, clean: Path) -> tuple[bool, str]:
    """Whether the fault was caught, and how."""
    with tempfile.TemporaryDirectory(prefix="qcc-fault-") as folder:
        copy = Path(shutil.copytree(clean, Path(folder, "copy")))
        (copy / fault.path).write_text(fault.planted_in(copy), encoding="utf-8")
        started, seed = _children_seconds(), 0
        while _children_seconds() - started < SECONDS:
            options = f"--seed {seed} --count {_PROGRAMS_AT_ONCE} --jobs 1 --fail-fast --shrink 0"
            run = _qcc(copy, "fuzz", *options.split())
            seconds = _children_seconds() - started
            summary = re.search(r"^seeds \d+ to (\d+):", run.stdout, re.MULTILINE)
            if summary is None:
                return False, f"the fuzzer failed:\n{run.stderr}"
            for number, kind, path in re.findall(
                r"^seed (\d+): (.*); saved as (.*)$", run.stdout, re.MULTILINE
            ):
                if _qcc(clean, "fuzz", "--replay", str(copy / path)).returncode == 0:
                    return seconds <= SECONDS, f"{seconds:4.0f} s, seed {number}: {kind}"
            seed = int(summary[1]) + 1
        return False, f"{seed} programs found nothing"


def main(names: list[str]) -> int:
    if unknown := set(names) - {fault.name for fault in FAULTS}:
        print(f"there is no fault {', '.join(sorted(unknown))}", file=sys.stderr)
        return 2
    chosen = [fault for fault in FAULTS if fault.name in names or not names]
    caught = 0
    with tempfile.TemporaryDirectory(prefix="qcc-clean-") as folder:
        for part in ("qcc", "runtime"):
            shutil.copytree(ROOT / part, Path(folder, part))
        for fault in chosen:
            is_caught, story = hunt(fault, Path(folder))
            caught += is_caught
            print(f"{'caught' if is_caught else 'MISSED'}  {fault.name:28} {story}", flush=True)
    print(f"{caught} of {len(chosen)} faults were caught within {SECONDS} s")
    return int(caught < len(chosen))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
