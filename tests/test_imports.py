"""Imports run one way, and the light ones stay light."""

import ast
import graphlib
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
COMPILER = {"ir", "frontend", "passes", "codegen"}
# What each part may import beside itself. "qcc" is the package's own public names.
MAY_IMPORT = {
    "ir": set(),
    "frontend": {"ir"},
    "passes": {"ir"},
    "codegen": {"ir"},
    "jit": COMPILER | {"_version"},
    "std": {"qcc"},
    "npu": {"qcc", "std", "jit"},
    "fuzz": COMPILER | {"qcc", "jit"},
    "bench": COMPILER | {"qcc", "jit", "fuzz"},
    "torch": {"qcc", "ir", "frontend", "jit"},
    "transformers": {"qcc", "ir", "jit", "torch"},
    "models": {"qcc", "torch", "transformers"},
    "cli": COMPILER | {"qcc", "jit", "fuzz", "bench", "torch", "models"},
    "_version": set(),
    "__init__": {"_version", "ir", "jit"},
    "__main__": {"cli"},
}
OPTIONAL = {
    "npu": {"torch", "torch_npu"},
    "jit": {"torch"},
    "torch": {"torch", "tqdm"},
    "transformers": {"gguf", "torch", "transformers"},
    "models": {
        "distributed",
        "gguf",
        "huggingface_hub",
        "matplotlib",
        "safetensors",
        "torch",
        "transformers",
    },
    "cli": {"torch", "transformers"},
    "bench": {"matplotlib"},
}


def imports_of(path):
    """The dotted name of everything that a file imports, wherever it does so."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = path.relative_to(ROOT).parts[: -node.level] if node.level else ()
            module = node.module.split(".") if node.module else ()
            yield from ([*package, *module, alias.name] for alias in node.names)


def files_by_part():
    for path in sorted((ROOT / "qcc").rglob("*.py")):
        yield path.relative_to(ROOT / "qcc").parts[0].removesuffix(".py"), path


def test_imports_run_one_way():
    wrong = []
    for part, path in files_by_part():
        for name in imports_of(path):
            if name[0] == "qcc":
                used = name[1] if name[1:] and name[1] in MAY_IMPORT else "qcc"
                if used != part and used not in MAY_IMPORT[part]:
                    wrong.append(f"{path.relative_to(ROOT)} imports {'.'.join(name)}")
    assert not wrong


def test_no_module_imports_itself_through_others():
    """Imports inside functions and under `TYPE_CHECKING` count too."""
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for _, path in files_by_part()
    }

    def module_of(name):
        return ".".join(name if ".".join(name) in paths else name[:-1])

    graph = {module: {*map(module_of, imports_of(path))} for module, path in paths.items()}
    assert "qcc.jit.module" in graph["qcc"]
    graphlib.TopologicalSorter(graph).prepare()  # raises an error that lists a cycle


def test_the_folders_of_the_passes_import_one_way():
    shared = {"access", "guards"}
    may_import = {
        "tensor": (),
        "legalize": (),
        "schedule": ("tensor", "legalize"),
        "nest": ("schedule.record", "schedule.gemm.record"),
        "vector": ("legalize",),
    }
    for folder, others in may_import.items():
        for path in (ROOT / "qcc/passes" / folder).rglob("*.py"):
            used = {".".join(name[2:]) for name in imports_of(path) if name[:2] == ["qcc", "passes"]}
            assert all(name.startswith((folder, *shared, *others)) for name in used), path
            if folder != "schedule":
                assert not re.search(r"\.tuning\b|\bdisabled\b", path.read_text("utf-8")), path


def test_every_part_has_a_place():
    assert {part for part, _ in files_by_part()} == MAY_IMPORT.keys()


def test_only_declared_dependencies_are_imported():
    requirements = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    known = {
        "qcc",
        "_cffi_backend",
        *sys.stdlib_module_names,
        *(text.partition(">")[0] for text in requirements),
    }
    wrong = [
        f"{path.relative_to(ROOT)} imports {name[0]}"
        for part, path in files_by_part()
        for name in imports_of(path)
        if name[0] not in known | OPTIONAL.get(part, set())
    ]
    assert not wrong


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import qcc", {"numpy", "lark", "cffi", "torch"}),
        ("import qcc; qcc.load", {"lark", "cffi", "torch", "qcc.passes"}),
        ("from qcc.cli import main; main(['compile', '--help'])", {"numpy", "lark", "qcc.cli.fuzz"}),
        ("from qcc.cli import main; main(['--help'])", {"torch", "transformers"}),
        ("from qcc.cli import main; main(['cache'])", {"numpy", "lark"}),
    ],
)
def test_nothing_heavy_is_imported_before_it_is_needed(code, unwanted):
    script = f"{code}; import sys; print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True
    )
    modules = set(done.stdout.splitlines()[-1].split())
    assert "qcc" in modules
    assert not unwanted & modules
