"""`torch_npu._C`, which is private upstream, but which test files use to save the device's options."""

from qcc.npu.npu import config


def _npu_getOption(name: str) -> bytes | None:
    """Gives the state of a switch in `torch.npu.config`, or None if it has not been set."""
    value = getattr(config, name.lower(), None)
    return None if value is None else b"enable" if value in (True, b"enable") else b"disable"
