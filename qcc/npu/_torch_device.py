"""What `torch_npu` adds to torch, with the device `npu` meaning the CPU."""

import functools
import re
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from qcc.npu import _operator, torch_ops

_NPU = re.compile(r"npu(:\d+)?")
_TAKE_A_POSITIONAL_DEVICE = ("to", "_parse_to")  # by name, since torch.compile cannot hash the second


def _is_npu(value: object) -> bool:
    return isinstance(value, str) and _NPU.fullmatch(value) is not None


class _NpuIsCpu(TorchFunctionMode):
    """Rewrites the device in each call, which leaves torch's own functions as they are."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func is torch.device and any(map(_is_npu, (*args, *(kwargs or {}).values()))):
            return torch.device("cpu")
        if getattr(func, "__name__", None) in _TAKE_A_POSITIONAL_DEVICE:
            args = tuple("cpu" if _is_npu(arg) else arg for arg in args)
        if not kwargs:
            return func(*args)
        return func(*args, **(kwargs | {"device": "cpu"} if _is_npu(kwargs.get("device")) else kwargs))


def _enter_in_every_thread() -> None:
    """A mode belongs to one thread, so each thread that starts later enters its own."""
    _NpuIsCpu().__enter__()  # type: ignore[no-untyped-call]
    start = threading.Thread.start

    @functools.wraps(start)
    def start_in_mode(thread: threading.Thread) -> None:
        run = thread.run

        def run_in_mode() -> None:
            del thread.run  # the attribute is a reference cycle
            with _NpuIsCpu():
                run()

        thread.run = run_in_mode  # type: ignore[method-assign]
        start(thread)

    threading.Thread.start = start_in_mode  # type: ignore[method-assign, assignment]


def _npu(self: Any, device: object = None, non_blocking: bool = False, **options: Any) -> Any:
    """`to("npu")`."""
    return self.to("cpu", **options)


def add_npu_device(package: ModuleType) -> None:
    _enter_in_every_thread()
    _operator.outside_torch_modes = torch._C.DisableTorchFunction
    for owner in (torch.Tensor, torch.nn.Module):
        owner.npu = _npu  # type: ignore[union-attr]
    torch.npu = sys.modules["torch.npu"] = package.npu  # type: ignore[attr-defined]
    torch.serialization.register_package(
        15, lambda storage: None, lambda storage, location: storage if _is_npu(location) else None
    )
    torch_ops._define_as_upstream()
    torch.ops.npu.npu_format_cast = package.npu_format_cast  # type: ignore[attr-defined]
