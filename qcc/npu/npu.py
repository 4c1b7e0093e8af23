"""`torch.npu`: one device, which is the CPU. Operators finish before they return, so nothing ever waits."""

import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any, Self

from qcc.jit.system import SYSTEM
from qcc.npu._errors import invalid

# Options that scripts set, such as `allow_internal_format`. None of them changes a result here.
config = SimpleNamespace()


class Event:
    """Holds the time at which it was recorded."""

    def __init__(
        self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> None:
        self._is_timed = enable_timing
        self._seconds: float | None = None

    def record(self, stream: object = None) -> None:
        self._seconds = time.perf_counter()

    def elapsed_time(self, end_event: Self) -> float:
        """Gives the milliseconds from this event to the other."""
        if (
            not (self._is_timed and end_event._is_timed)
            or self._seconds is None
            or end_event._seconds is None
        ):
            raise RuntimeError("both events must be made with enable_timing=True, and recorded")
        return (end_event._seconds - self._seconds) * 1000

    def query(self) -> bool:
        return True

    def wait(self, stream: object = None) -> None:
        pass

    def synchronize(self) -> None:
        pass


class Stream:
    """Runs each call at once, like every other stream."""

    def __init__(self, device: object = None, priority: int = 0) -> None:
        _check(device)

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def query(self) -> bool:
        return True

    def wait_event(self, event: Event) -> None:
        pass

    def wait_stream(self, stream: Self) -> None:
        pass

    def synchronize(self) -> None:
        pass


def _check(device: object) -> None:
    if device is not None and str(device) not in ("0", "npu", "npu:0", "cpu"):
        raise invalid("device", "npu:0, the only one", repr(device))


_default_stream = Stream()
_current_stream = ContextVar("stream", default=_default_stream)


def default_stream(device: object = None) -> Stream:
    return _default_stream


def current_stream(device: object = None) -> Stream:
    return _current_stream.get()


def set_stream(stream: Stream) -> None:
    _current_stream.set(stream)


@contextmanager
def stream(stream: Stream | None) -> Iterator[None]:
    token = _current_stream.set(stream or current_stream())
    try:
        yield
    finally:
        _current_stream.reset(token)


def is_current_stream_capturing() -> bool:
    return False


def is_bf16_supported() -> bool:
    return True


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return True


def device_count() -> int:
    return 1


def current_device() -> int:
    return 0


def set_device(device: object) -> None:
    _check(device)


def device(device: object) -> AbstractContextManager[None]:
    _check(device)
    return nullcontext()


def get_soc_version() -> int:
    """Gives the number of a 910B."""
    return 220


def get_device_properties(device_name: object = None) -> SimpleNamespace:
    return SimpleNamespace(name=get_device_name(device_name), total_memory=mem_get_info()[1])


def mem_get_info(device: object = None) -> tuple[int, int]:
    return SYSTEM.physical_memory()


def memory_allocated(device: object = None) -> int:
    """Gives 0, since no tensor is in a device's memory."""
    return 0


max_memory_allocated = memory_reserved = max_memory_reserved = memory_allocated


def memory_stats(device: object = None) -> defaultdict[str, int]:
    return defaultdict(int)


def reset_peak_memory_stats(device: object = None) -> None:
    pass


reset_max_memory_allocated = reset_peak_memory_stats


def get_device_name(device_name: object = None) -> str:
    """Scripts choose their code paths by the first ten characters."""
    _check(device_name)
    return "Ascend910B (qcc on the CPU)"


def synchronize(device: object = None) -> None:
    pass


def empty_cache() -> None:
    """There is no device memory to release."""


def set_compile_mode(jit_compile: bool = False) -> None:
    """Kernels are always compiled on first use."""


def manual_seed(seed: int) -> None:
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)


manual_seed_all = manual_seed


def get_rng_state(device: object = None) -> Any:
    return sys.modules["torch"].get_rng_state()


def set_rng_state(new_state: Any, device: object = None) -> None:
    sys.modules["torch"].set_rng_state(new_state)
