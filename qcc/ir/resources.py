"""Files that ship with the package."""

from pathlib import Path


def runtime_folder() -> Path:
    """Find `runtime/`, which lies inside an installed package, and beside one that is checked out."""
    package = Path(__file__).parent.parent
    return package / "runtime" if (package / "runtime/qcc_abi.h").exists() else package.parent / "runtime"
