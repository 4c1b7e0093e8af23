"""What `torch_npu` adds to torch, with the device `npu` meaning the CPU."""

import functools
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from qcc.npu import _operator, torch_ops

_NAMES = ["npu"]  # of the device
_TAKE_A_POSITIONAL_DEVICE = ("to", "_parse_to")  # by name, since torch.compile cannot hash the second


def _is_npu(value: object) -> bool:
    return isinstance(value, str) and value.partition(":")[0] in _NAMES


def _is_device(value: object) -> bool:
    """Where torch expects a device, a bare 0 means the first accelerator."""
    return _is_npu(value) or (type(value) is int and value == 0)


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
            args = tuple("cpu" if _is_device(arg) and i < 2 else arg for i, arg in enumerate(args))
        if not kwargs:
            return func(*args)
        return func(*args, **(kwargs | {"device": "cpu"} if _is_device(kwargs.get("device")) else kwargs))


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
    """Stands for `to("npu")`. A tensor shares its memory with the original, but no later grad flag."""
    moved = self.to("cpu", **options)
    return moved.detach() if isinstance(moved, torch.Tensor) and not moved.requires_grad else moved


class _AnyGenerator(type(torch.Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch._C.Generator)


class _Generator(torch.Generator, metaclass=_AnyGenerator):
    """Takes the place of `torch.Generator`, whose constructor no torch function mode sees."""

    def __new__(cls, device: Any = "cpu") -> Any:
        return torch._C.Generator("cpu" if _is_device(device) else device)


def _autocast_on_the_cpu() -> None:
    initialize = torch.autocast.__init__

    @functools.wraps(initialize)
    def initialize_for_npu(self: Any, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any) -> None:
        if _is_npu(device_type):
            device_type, dtype = "cpu", dtype or torch.float16
        initialize(self, device_type, dtype, *args, **kwargs)

    torch.autocast.__init__ = initialize_for_npu  # type: ignore[method-assign]


def take_over_cuda() -> None:
    """Makes the device `cuda` and the functions of `torch.cuda` mean those of `npu`."""
    if not hasattr(torch, "npu"):
        raise RuntimeError("transfer_to_npu needs the device npu; call qcc.npu.install() first")
    _NAMES.append("cuda")
    for owner in (torch.Tensor, torch.nn.Module):
        owner.cuda = _npu  # type: ignore[method-assign]
    for name, value in vars(torch.npu).items():
        if getattr(value, "__module__", None) == torch.npu.__name__ and not name.startswith("_"):
            setattr(torch.cuda, name, value)


def add_npu_device(package: ModuleType) -> None:
    _enter_in_every_thread()
    _operator.outside_torch_modes = torch._C.DisableTorchFunction
    for owner in (torch.Tensor, torch.nn.Module):
        owner.npu = _npu  # type: ignore[union-attr]
    torch.Tensor.is_npu = torch.Tensor.is_cpu  # type: ignore[attr-defined]
    torch.Generator = _Generator  # type: ignore[misc]
    _autocast_on_the_cpu()
    torch.npu = sys.modules["torch.npu"] = package.npu  # type: ignore[attr-defined]
    torch.serialization.register_package(
        15, lambda storage: None, lambda storage, location: storage if _is_npu(location) else None
    )
    torch_ops._define_as_upstream()
    for name in ("npu_format_cast", "npu_format_cast_", "get_npu_format", "empty_with_format"):
        setattr(torch.ops.npu, name, getattr(package, name))
