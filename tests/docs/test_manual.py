"""Every example in the manual is run, as a reader would: a page's blocks in order, in one folder.

What a page takes for granted, such as an array `x` or a model, is set up by its file in `given/`.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import qcc
from qcc import cli
from tests.docs.blocks import PAGES, ROOT, blocks_of, prose_of

EXAMPLES = ROOT / "examples"
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
# Added to commands that would take minutes.
SHORTER = {
    "bench": "--seconds 0.01",
    "check": "--count 2",
    "fuzz": "--count 1 --jobs 1 --cc gcc --target generic",
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Has the examples' .q files, and is the current folder. `python` and `qcc` are this checkout's."""
    for path in EXAMPLES.glob("*.q"):
        shutil.copy(path, tmp_path)
    (tmp_path / "bin").mkdir()
    for name, arguments in {"python": "", "qcc": "-m qcc"}.items():
        (tmp_path / "bin" / name).write_text(
            f'#!/bin/sh\nexec {shlex.quote(sys.executable)} {arguments} "$@"'
        )
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setattr("qcc.jit.folder.exports.USUAL_TYPES", ("f32",))  # a third of the kernels
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run_q(text):
    """Each op is built, and compared with the interpreter. A first line such as `# ops.q` names the file."""
    named = re.match(r"# (\w+\.q)\n", text)
    if all(line.startswith("export ") for line in text.splitlines()):
        text = f'use "{EXAMPLES / "ops.q"}"\n{text}'
    path = Path(named[1] if named else "block.q")
    path.write_text(text, "utf-8")
    qcc.load(path)
    if re.search(r"^(op|export) ", text, re.MULTILINE):
        assert cli.main(["check", str(path), "--count", "3", "--target", qcc.targets()[0]]) == 0


def run_command(line):
    # The examples stay where they are, since other tests have cached their kernels under that path.
    line = line.replace(" examples/", f" {shlex.quote(str(EXAMPLES))}/")
    match shlex.split(line, comments=True):
        case ["pip", "install", *_]:  # tests/test_install.py installs
            extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
            assert set(re.findall(r"\w+", ",".join(re.findall(r"\[(.*?)\]", line)))) <= set(extras)
        case ["make", *arguments]:  # one of them runs these very tests
            subprocess.run(["make", "--dry-run", *arguments], cwd=ROOT, check=True)
        case ["qcc", command, *arguments] if not {">", "|", "--replay"} & set(arguments):
            assert cli.main([command, *arguments, *SHORTER.get(command, "").split()]) == 0
        case _:
            subprocess.run(["bash", "-o", "pipefail", "-c", line], check=True)


def first_missing_line(excerpt, output):
    """An excerpt has some lines of the output, in order. `...` is any text, and names may be renumbered."""

    def lines_of(text):
        return [re.sub(r"['_]\d+\b", "", line.strip()) for line in text.splitlines() if line.strip()]

    rest = iter(lines_of(output))
    for line in lines_of(excerpt):
        pattern = re.compile(".*".join(map(re.escape, line.split("..."))))
        if not any(map(pattern.fullmatch, rest)):
            return line
    return None


def test_an_excerpt_must_match_in_order():
    output = "for k'2 in 0..K:\n    a = 1\n    b = 2\n"
    assert first_missing_line("for k'1 in ...\n  b = 2", output) is None
    assert first_missing_line("b = 2\na = 1", output) == "a = 1"
    assert first_missing_line("a = 3", output) == "a = 3"


@each_page
def test_the_examples_run(page, folder, capsys):
    blocks = list(blocks_of(page))
    names = {"__name__": "__main__"}
    if (given := Path(__file__).with_name("given") / f"{page.stem}.py").exists():
        exec(compile(given.read_text(), given, "exec"), names)

    for block in blocks:
        if block.language == "q":
            run_q(block.text)
        elif block.language == "python":
            capsys.readouterr()
            exec(compile("\n" * block.line + block.text, page, "exec"), names)
            assert block.output in (None, capsys.readouterr().out)
        elif block.language == "sh":
            capsys.readouterr()
            for line in block.text.replace("\\\n", "").splitlines():
                run_command(line)
            assert first_missing_line(block.output or "", capsys.readouterr().out) is None
        else:
            assert block.language == "text" or (block.language == "c" and "finish" in names)
    if "finish" in names:
        names["finish"]()


@each_page
def test_the_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose_of(page))):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose_of(target), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings
            ], link
