"""The runtime's C with a test's own, which sees its private functions."""

import re
from pathlib import Path

from qcc.jit import native

HERE = Path(__file__).parent
FAKE_CPU = (HERE / "fake_cpu.h").read_text()


def _text(files):
    return "".join((HERE / f"scenarios/{name}.c").read_text() for name in files)


def scenarios(*files):
    return re.findall(r"^SCENARIO\((\w+)\)", _text(files), re.MULTILINE)


def scenario_program(*files, more=""):
    """A program that runs the scenario that its argument names. `more` may have scenarios too."""
    names = [*scenarios(*files), *re.findall(r"^SCENARIO\((\w+)\)", more, re.MULTILINE)]
    choices = "".join(f'if (!strcmp(words[1], "{name}")) return {name}(), 0;\n' for name in names)
    main = f"int main(int count, char **words) {{\n{choices}return 2;\n}}\n"
    return native.amalgamate(native.HOST_FILES) + _text(files) + more + main
