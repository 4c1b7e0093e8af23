"""Only the platform layer knows the operating system."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
LAYER = (ROOT / "runtime/platform", ROOT / "qcc/jit/system")
KNOWLEDGE = re.compile(
    r"\b(__(linux|unix|APPLE|MACH|FreeBSD|MINGW\d+)__|_WIN\d+|sys\.platform|os\.u?name|platform\.system"
    r"|import fcntl|register_at_fork|sched_getaffinity|os\.sysconf|signal\.SIG(PIPE|HUP))\b"
    r"|<(pthread|unistd|windows)\.h>"
)


def test_no_other_file_asks_which_system_it_is():
    paths = [path for top in ("qcc", "runtime") for path in (ROOT / top).rglob("*.*")]
    sources = [path for path in paths if path.suffix in (".py", ".c", ".h")]
    found = [path for path in sources if KNOWLEDGE.search(path.read_text("utf-8"))]
    assert all(any(path.is_relative_to(folder) for path in found) for folder in LAYER)
    assert [path for path in found if not any(map(path.is_relative_to, LAYER))] == []
