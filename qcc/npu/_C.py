"""`torch_npu._C`, which is private upstream, but which test files use to save the device's options."""


def _npu_getOption(name: str) -> None:
    """None, as for an option that is not set: there is no device to set one on."""
