"""`qcc compile` as it runs on another system, with a cross compiler."""

import pytest

from qcc.cli import main
from qcc.jit import native
from qcc.jit.system import SYSTEM
from tests.platforms.layer import OPS

STRICT = "-Wall -Wextra -Werror"


def compile_folder(folder, linking, compiler, *targets):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SYSTEM, "linking", linking)
        patch.setattr(native, "FLAGS", ("-std=c11", "-O1", *linking.runtime_flags))
        patch.setenv("CC", f"{compiler} {STRICT}")
        assert main(["compile", str(OPS), "-o", str(folder), *(f"--target={name}" for name in targets)]) == 0
    return {path.name for path in folder.iterdir()} - {"ops.c", "ops.h", "qcc.json"}
