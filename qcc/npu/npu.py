"""`torch.npu`: one device, which is the CPU."""

import sys
from types import SimpleNamespace

from qcc.npu._errors import invalid

# Options that scripts set, such as `allow_internal_format`. None of them changes a result here.
config = SimpleNamespace()


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return True


def device_count() -> int:
    return 1


def current_device() -> int:
    return 0


def set_device(device: object) -> None:
    if str(device) not in ("0", "npu", "npu:0", "cpu"):
        raise invalid("device", "npu:0, the only one", repr(device))


def get_device_name(device_name: object = None) -> str:
    """Scripts choose their code paths by the first ten characters."""
    if device_name is not None:
        set_device(device_name)
    return "Ascend910B (qcc on the CPU)"


def synchronize(device: object = None) -> None:
    """Operators finish before they return, so there is nothing to wait for."""


def empty_cache() -> None:
    """There is no device memory to release."""


def set_compile_mode(jit_compile: bool = False) -> None:
    """Kernels are always compiled on first use."""


def manual_seed(seed: int) -> None:
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)


manual_seed_all = manual_seed
