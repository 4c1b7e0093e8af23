"""Noticing that a tensor has changed.

A watch marks the tensor's storage. Memory that can be written without asking torch, as by NumPy or through
a DLPack export, is compared with a copy, unless it is known to be constant, as a mapped checkpoint is.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch._C import _is_cow_tensor  # type: ignore[attr-defined]

from qcc.jit.torch_marks import Mark, address_to_read, is_private, is_unexported, mark, references_to


def make_private(tensors: dict[str, torch.Tensor | None], key: str) -> None:
    """Replaces a tensor that is not private with a copy, if nothing else in the process refers to it."""
    if sys.getrefcount(tensors[key]) > 2:  # the dictionary and the argument
        return
    tensor = tensors[key]
    if tensor is None or type(tensor) is not torch.Tensor or tensor.requires_grad or not tensor.is_cpu:
        return
    storage = tensor.untyped_storage()
    owners = 2 + (tensor._base is not None)  # with `storage` itself
    if (
        not (storage.resizable() or storage.is_shared())
        and torch._C._storage_Use_Count(storage._cdata) <= owners
    ):
        with torch.inference_mode(tensor.is_inference()):
            tensors[key] = tensor.clone()


class MarkWatch:
    def __init__(self, tensor: torch.Tensor) -> None:
        self.alias, self.mark = tensor.detach(), mark(tensor)

    def is_unchanged(self, tensor: torch.Tensor) -> bool:
        is_same = tensor.is_set_to(self.alias) and tensor.dtype is self.alias.dtype
        return is_same and _is_cow_tensor(tensor) and self.mark.is_latest


class CopyWatch:
    def __init__(self, tensor: torch.Tensor) -> None:
        self._kind = tensor.shape, tensor.dtype, _holders(tensor)
        self._words = _words(tensor).clone()

    def is_unchanged(self, tensor: torch.Tensor) -> bool:
        # With other holders, a mark may serve again.
        if (tensor.shape, tensor.dtype, _holders(tensor)) != self._kind:
            return False
        return torch.equal(_words(tensor), self._words)


class ConstantWatch:
    """Notices only that the tensor is replaced, or that its version moves."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor, self.version = tensor, _version(tensor)

    def is_unchanged(self, tensor: torch.Tensor) -> bool:
        return tensor.is_set_to(self.tensor) and _version(self.tensor) == self.version


def _version(tensor: torch.Tensor) -> int | None:
    return None if tensor.is_inference() else tensor._version


def _holders(tensor: torch.Tensor) -> tuple[int, int] | None:
    """Counts the references to a private tensor and to its storage. An export is one or the other."""
    if not is_private(tensor):
        return None
    return references_to(tensor), torch._C._storage_Use_Count(tensor.untyped_storage()._cdata)


def _words(tensor: torch.Tensor) -> torch.Tensor:
    """Gives the bits, since NaN differs from itself. Torch compares wide words sooner than bytes."""
    flat = tensor.detach().resolve_neg().contiguous().view(-1)
    if flat.numel() < 2 or flat.storage_offset() * flat.itemsize % 8:
        flat = flat.clone(memory_format=torch.contiguous_format)
    return flat.view(torch.uint8 if flat.nbytes % 8 else torch.int64)


Watch = MarkWatch | CopyWatch | ConstantWatch


def watch(tensor: torch.Tensor, is_constant: bool, held: int, others: Iterable[torch.Tensor]) -> Watch:
    """Chooses the cheapest watch that misses no write.

    The running call has `held` references to the tensor. `others` may be watched next.
    """
    if not is_private(tensor):
        return ConstantWatch(tensor) if is_constant else CopyWatch(tensor)
    # The count is wrong if it is more than all, as under torch.jit.trace.
    lent = [tensor] * held if held <= references_to(tensor) else []
    if is_unexported(tensor, lent, filter(is_private, others)):
        return MarkWatch(tensor)
    return CopyWatch(tensor)


# For each key: its tensor or None, and that one's mark, address, dtype if in doubt, bytes and version.
Snapshot = list[tuple[str, Any, Mark | None, int, torch.dtype | None, int, int | None]]


def take_snapshot(tensors: Mapping[str, Any], watches: Mapping[str, Watch]) -> Snapshot:
    """Prepares `is_current`. It is empty unless each tensor is constant, or marked and contiguous."""
    snapshot: Snapshot = []
    for key, tensor in tensors.items():
        own = watches.get(key)
        if isinstance(own, MarkWatch) and tensor.is_contiguous():
            # Only the two floats of 16 bits can be viewed as each other and still be taken.
            dtype = tensor.dtype if tensor.itemsize == 2 else None
            snapshot.append((key, tensor, own.mark, address_to_read(tensor), dtype, tensor.nbytes, None))
        elif tensor is None or isinstance(own, ConstantWatch):
            snapshot.append((key, tensor, None, 0, None, 0, None if tensor is None else _version(tensor)))
        else:
            return []
    return snapshot


def is_current(snapshot: Snapshot, tensors: Mapping[str, Any]) -> bool:
    """Tells whether these are the same tensors, unchanged and without gradients.

    Each warm call runs this, so it asks nothing that goes through torch's dispatcher.
    """
    for key, tensor, own_mark, address, dtype, nbytes, version in snapshot:
        if key not in tensors or tensors[key] is not tensor:
            return False
        if own_mark and not (
            address_to_read(tensor) == address
            and tensor.nbytes == nbytes
            and tensor.is_contiguous()
            and own_mark.is_latest
            and _is_cow_tensor(tensor)
            and not (tensor.requires_grad and torch.is_grad_enabled())
            and (dtype is None or tensor.dtype is dtype)
        ):
            return False
        if version is not None and tensor._version != version:
            return False
    return True
