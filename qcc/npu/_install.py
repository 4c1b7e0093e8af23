"""Standing in for the `torch_npu` package."""

import importlib
import importlib.util
import os
import sys

_TORCH_MODULES = (
    "contrib",
    "contrib.module",
    "testing",
    "testing.testcase",
    "testing.common_utils",
    "testing.common_distributed",
)


def install(*, force: bool = False) -> None:
    """Makes `import torch_npu` give `qcc.npu`, and torch's device `npu` mean the CPU.

    If a real `torch_npu` is installed this raises RuntimeError, unless `force` is set.
    """
    package = sys.modules["qcc.npu"]
    imported = sys.modules.get("torch_npu")
    if imported is package:
        return
    if imported is not None:
        raise RuntimeError("the real torch_npu is already imported, and qcc.npu cannot replace it")
    if real := importlib.util.find_spec("torch_npu"):
        if not force:
            raise RuntimeError(
                f"a real torch_npu is installed at {real.origin or real.submodule_search_locations}; "
                "to hide it, use install(force=True) or python -m qcc.npu --force"
            )
        # Otherwise importing torch would load it.
        os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
    names = ["npu"]
    if importlib.util.find_spec("torch"):
        from qcc.npu._torch_device import add_npu_device

        add_npu_device(package)
        names += _TORCH_MODULES
    sys.modules["torch_npu"] = package
    for name in names:
        sys.modules[f"torch_npu.{name}"] = importlib.import_module(f"qcc.npu.{name}")
