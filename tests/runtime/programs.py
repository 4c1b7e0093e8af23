"""The runtime's C with a test's own, which sees its private functions."""

import re
from pathlib import Path

from qcc.jit import native

HERE = Path(__file__).parent
PORTABLE, POSIX, LINUX = (HERE / f"scenarios/{name}.c" for name in ("portable", "posix", "linux"))
FAKE_CPU = (HERE / "fake_cpu.h").read_text()


def scenarios(*files):
    return re.findall(r"^SCENARIO\((\w+)\)", "".join(path.read_text() for path in files), re.MULTILINE)


def scenario_program(*files):
    """A program that runs the scenario that its argument names."""
    choices = "".join(f'if (!strcmp(words[1], "{name}")) return {name}(), 0;\n' for name in scenarios(*files))
    main = f"int main(int count, char **words) {{\n{choices}return 2;\n}}\n"
    return "".join([native.amalgamate(native.HOST_FILES), *(path.read_text() for path in files), main])
