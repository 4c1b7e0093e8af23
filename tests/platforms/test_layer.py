"""Only the platform layer knows the operating system."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
LAYER = (ROOT / "runtime/platform", ROOT / "qcc/jit/system")
KNOWLEDGE = re.compile(
    r"\b(__linux__|__APPLE__|_WIN32|sys\.platform|os\.name|platform\.system|import fcntl|register_at_fork"
    r"|sched_getaffinity|signal\.SIG(PIPE|HUP))\b|<(pthread|unistd|windows)\.h>"
)


def test_no_other_file_asks_which_system_it_is():
    paths = [path for top in ("qcc", "runtime") for path in (ROOT / top).rglob("*.*")]
    found = {
        path: KNOWLEDGE.search(path.read_text("utf-8"))
        for path in paths
        if path.suffix in (".py", ".c", ".h")
    }
    assert {folder for folder in LAYER for path in found if found[path] and folder in path.parents} == set(
        LAYER
    )
    assert [path for path in found if found[path] and not set(LAYER) & set(path.parents)] == []
