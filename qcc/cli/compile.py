"""`qcc compile`."""

from __future__ import annotations

import argparse
import re
from pathlib import Path
from typing import TYPE_CHECKING

from qcc.cli import UsageError
from qcc.cli.options import add_list, default_target, load_kernels, target_named
from qcc.jit.system import SYSTEM

if TYPE_CHECKING:
    from qcc.codegen.targets import Target

SUMMARY = "build a folder with a C source, a header and a shared library"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a .q file")
    parser.add_argument("-o", "--output", metavar="DIR", help="the folder to write (default: build/NAME)")
    parser.add_argument("--name", help="of the files, and the start of each C name (default: the file's)")
    about = (
        "`all` is all of this architecture; of several, the best is picked at run time "
        "(default: QCC_TARGET, or this CPU's best)"
    )
    add_list(parser, "--target", "TARGET", about)


def run(arguments: argparse.Namespace) -> int:
    from qcc.ir.errors import CompileError
    from qcc.jit.folder import contents, files
    from qcc.jit.folder.exports import Export, choose_exports, spell

    if arguments.output == "":
        raise UsageError("the name of the folder is empty")
    kernels = load_kernels(arguments.file)
    library = _library_name(arguments.name, arguments.file)
    folder = Path(arguments.output or f"build/{library}")
    files.check_replaceable(folder, library, contents.file_names(library))
    chosen = list(choose_exports(kernels))
    exports = [each for each in chosen if isinstance(each, Export)]
    skipped = [f"skipped  {each.name}: {each.reason}" for each in chosen if not isinstance(each, Export)]
    if not exports:
        hint = "hint: name what to build, as in `export name = some_op<X = f32>`"
        raise CompileError("\n".join([f"{arguments.file}: error: there is nothing to build", *skipped, hint]))
    targets = _targets(arguments.target)
    files.publish(folder, library, contents.make_files(kernels, library, exports, targets))

    for each in exports:
        print(f"built    {library}_{each.name} = {spell(kernels, each.instance, each.bound)}")
    for line in skipped:
        print(line)
    names = ", ".join(contents.file_names(library))
    print(f"wrote    {names} in {folder}, for {', '.join(target.name for target in targets)}")
    for target in targets:
        if target.architecture not in (None, SYSTEM.architecture):
            print(f"note     {target.name} is only in a library that is built for {target.architecture}")
    return 0


def _library_name(given: str | None, file: str) -> str:
    from qcc.codegen.standalone.interface import LONGEST_LIBRARY_NAME, is_library_name

    if given is None:
        name = re.sub(r"[^A-Za-z0-9_]", "_", Path(file).stem)
        return name if is_library_name(name) else f"ops_{name}"[:LONGEST_LIBRARY_NAME]
    if not is_library_name(given):
        raise UsageError(
            f"{given!r} cannot name a C library; give --name a letter, then letters, digits and _, "
            "that does not start with the word qcc or vec"
        )
    return given


def _targets(names: list[str]) -> list[Target]:
    """Gives the named targets, the best first."""
    from qcc.codegen.targets import TARGETS

    names = names or [default_target().name]
    chosen = {target_named(name).name for name in names if name != "all"}
    if "all" in names:
        chosen |= {name for name, each in TARGETS.items() if each.architecture in (None, SYSTEM.architecture)}
    return [target for target in TARGETS.values() if target.name in chosen]
