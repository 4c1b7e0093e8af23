"""Noticing writes to the memory of torch's tensors.

A tensor's version misses writes through `.data`, and an inference tensor has none. So its storage is marked
as copy-on-write, with no other owner. Torch clears that mark, and copies nothing, whenever it gives out the
address for writing.
"""

import weakref
from collections.abc import Callable

import torch
from torch._C import _is_cow_tensor  # type: ignore[attr-defined]

from qcc.jit.locks import Lock


class Mark:
    """One marking of a storage. Several readers may share a storage, and each must notice a write."""

    is_latest = True


_marks: weakref.WeakValueDictionary[int, Mark] = weakref.WeakValueDictionary()
_lock = Lock()


def mark(tensor: torch.Tensor) -> Mark:
    """Gives the same mark for as long as the storage is not written. The tensor must be private."""
    key = tensor.untyped_storage()._cdata
    with _lock.held():
        latest = _marks.get(key)
        if latest is None or not _is_cow_tensor(tensor):
            if latest:
                latest.is_latest = False
            torch._lazy_clone(tensor)
            latest = _marks[key] = Mark()
        return latest


def is_private(tensor: torch.Tensor) -> bool:
    """Tells whether only torch writes the memory. It pins what it lends to NumPy, and what it borrows."""
    storage = tensor.untyped_storage()
    return storage.resizable() and not storage.is_shared()


def _address_by_storage(tensor: torch.Tensor) -> int:
    return int(torch._C._data_address(tensor) + tensor.storage_offset() * tensor.itemsize)  # type: ignore[attr-defined]


# A tensor's address, without clearing its mark as `data_ptr` would. Older releases of torch lack the method.
address_to_read: Callable[[torch.Tensor], int] = getattr(torch.Tensor, "const_data_ptr", _address_by_storage)
