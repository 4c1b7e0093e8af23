"""Noticing writes to the memory of torch's tensors.

A tensor's version misses writes through `.data`, and an inference tensor has none. So its storage is marked
as copy-on-write, with no other owner. Torch clears that mark, and copies nothing, whenever it gives out the
address for writing. Whoever took the address earlier, as a DLPack export does, still holds the storage.
"""

import gc
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch._C import _is_cow_tensor  # type: ignore[attr-defined]

from qcc.jit.locks import Lock


class Mark:
    """One marking of a storage. Several readers may share a storage, and each must notice a write."""

    is_latest = True
    is_unexported = False  # once true it stays so, since a new export clears the mark

    def __init__(self, storage: torch.UntypedStorage) -> None:
        self._storage = weakref.ref(storage)

    def holds_for(self, tensor: torch.Tensor) -> bool:
        """Tells whether the tensor lies in the marked storage, and torch has not written that since."""
        return tensor.untyped_storage() is self._storage() and self.is_latest and _is_cow_tensor(tensor)


_marks: weakref.WeakKeyDictionary[torch.UntypedStorage, Mark] = weakref.WeakKeyDictionary()
_lock = Lock()


def mark(tensor: torch.Tensor) -> Mark:
    """Gives the same mark for as long as the storage is not written. The tensor must be private."""
    storage = tensor.untyped_storage()
    with _lock.held():
        latest = _marks.get(storage)
        if latest is None or not _is_cow_tensor(tensor):
            if latest:
                latest.is_latest = False
            torch._lazy_clone(tensor)
            latest = _marks[storage] = Mark(storage)
        return latest


def is_private(tensor: torch.Tensor) -> bool:
    """Tells whether only torch writes the memory. It pins what it lends to NumPy, and what it borrows."""
    storage = tensor.untyped_storage()
    return storage.resizable() and not storage.is_shared()


def is_unexported(
    tensor: torch.Tensor, lent: Sequence[torch.Tensor] = (), others: Iterable[torch.Tensor] = ()
) -> bool:
    """Tells whether only Python's tensors hold the storage, so that its mark misses no export's write.

    `lent` names a tensor once for each further reference to it that is known to be harmless.
    `others` are private tensors that will be asked about next.
    """
    own, known = mark(tensor), [tensor, *lent]
    if not own.is_unexported:
        _count_holders(known, lent, {tensor.untyped_storage()._cdata: own})
    if not own.is_unexported:
        # Finding all tensors takes milliseconds, so one search serves all marks.
        for other in others:
            mark(other)
        with _lock.held():
            marks = {storage._cdata: each for storage, each in _marks.items()}
        _count_holders([*known, *gc.get_referrers(*_family(torch.Tensor))], lent, marks)
    return own.is_unexported


def _count_holders(objects: list[Any], lent: Sequence[torch.Tensor], marks: dict[int, Mark]) -> None:
    """Notes the storages to which the tensors among `objects`, and their bases, explain each reference."""
    holders: defaultdict[int, list[torch.Tensor]] = defaultdict(list)
    with torch._C.DisableTorchFunction():
        # isinstance would run the code of proxies.
        tensors = {id(each): each for each in objects if issubclass(type(each), torch.Tensor)}
        tensors = {key: each for key, each in tensors.items() if torch._C._has_storage(each)}
        bases = [each._base for each in tensors.values() if each._base is not None]
        for each in filter(torch._C._has_storage, (tensors | {id(base): base for base in bases}).values()):
            holders[torch._C._storage_address(each)].append(each)  # type: ignore[attr-defined]
        harmless = Counter(map(id, [*bases, *lent]))
        for key in holders.keys() & marks.keys():
            # Older releases of torch count a Python object as a holder only once they have handed it out.
            found, storage = [each.cpu() for each in holders[key]], holders[key][0].untyped_storage()
            if torch._C._storage_Use_Count(storage._cdata) == 1 + len(found):
                marks[key].is_unexported |= all(references_to(each) <= harmless[id(each)] for each in found)


def references_to(tensor: torch.Tensor) -> int:
    """Counts the references that torch's C++ holds: for a view, an export or a running call."""
    return int(tensor._use_count()) - 1  # type: ignore[attr-defined]


def _family(root: type[Any]) -> Iterator[type]:
    yield root
    for subclass in root.__subclasses__():
        yield from _family(subclass)


def _address_by_storage(tensor: torch.Tensor) -> int:
    return int(torch._C._data_address(tensor) + tensor.storage_offset() * tensor.itemsize)  # type: ignore[attr-defined]


# A tensor's address, without clearing its mark as `data_ptr` would. Older releases of torch lack the method.
address_to_read: Callable[[torch.Tensor], int] = getattr(torch.Tensor, "const_data_ptr", _address_by_storage)
