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

from qcc.npu import _repeat

_NPU = re.compile(r"npu(:\d+)?")
_TAKE_A_POSITIONAL_DEVICE = frozenset({torch.Tensor.to, torch._C._nn._parse_to})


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
        if func in _TAKE_A_POSITIONAL_DEVICE:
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


def _operator(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def operator(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    operator.default = operator  # type: ignore[attr-defined]
    return operator


def add_npu_device(package: ModuleType) -> None:
    _enter_in_every_thread()
    _repeat.outside_torch_modes = torch._C.DisableTorchFunction
    for owner in (torch.Tensor, torch.nn.Module):
        owner.npu = _npu  # type: ignore[union-attr]
    torch.npu = sys.modules["torch.npu"] = package.npu  # type: ignore[attr-defined]
    torch.serialization.register_package(
        15, lambda storage: None, lambda storage, location: storage if _is_npu(location) else None
    )
    for name in package.__all__:
        if "npu_" in name or name.startswith("scatter_"):
            setattr(torch.ops.npu, name, _operator(getattr(package, name)))
    torch.ops.atb._npu_quant_rms_norm = torch.ops.npu._npu_quant_rms_norm  # type: ignore[attr-defined]
