"""`bind`: arguments that are worked on once, and then kept only in the form that the kernel reads.

Later calls may still choose among kernels. Kernels whose `prepare`s are the same share one table. If that
is all the likely ones, the table is filled at once and the arguments are let go. If not, a private copy of
them is kept, and each table is filled when first wanted. So it is for tiny arguments, whose copy costs less
than finding out.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from qcc.ir.dimensions import dims_given
from qcc.ir.errors import ArgumentError, CompileError
from qcc.ir.expr import Expr, Kind
from qcc.ir.machine import Specialization
from qcc.ir.tensor import Op, Tensor
from qcc.jit import layout
from qcc.jit.arrays import Given, check_dtype
from qcc.jit.call import Arguments, Call, Known, read_arrays
from qcc.jit.entry import Descriptor, Entry, Kept
from qcc.jit.kernels import Kernels, Request
from qcc.jit.locks import Lock
from qcc.jit.signature import USUAL_TYPES, Matched, Signature, Static, freeze
from qcc.jit.sizes import Sizes, inputs_of

_TINY_BYTES = 64 << 10
_MOST_REMEMBERED = 256
# A packed row's bytes do not tell its length. Arguments this small are kept, in case it is not the longest.
_SMALL_BYTES = 1 << 20


def private_copies(signature: Signature, values: Mapping[str, Any]) -> dict[str, Any]:
    arrays = read_arrays(signature, values)
    return {name: arrays[name].typed.copy() if name in arrays else copy.copy(values[name]) for name in values}


class Binding:
    def __init__(
        self, kernels: Kernels, signature: Signature, matched: Matched, dims: Mapping[str, int]
    ) -> None:
        """`matched` has `None` for the tensors that are fixed as left out, and every type that it gives."""
        self._kernels = kernels
        self._lock = Lock()
        self._tables: dict[tuple[object, ...], Kept] = {}
        self._copies: dict[str, Given] | None = None
        values = {name: value for name, value in matched.values.items() if value is not None}
        numbers = {param.name for param in signature.declaration.params if param.is_scalar} & values.keys()
        arrays = read_arrays(signature, {name: values[name] for name in values.keys() - numbers})
        shapes = {name: given.array.shape for name, given in arrays.items()}
        self.known = Known(shapes, private_copies(signature, {name: values[name] for name in numbers}), dims)

        # A model binds many layers of one shape.
        types = tuple((name, given.dtype_name, given.family, shapes[name]) for name, given in arrays.items())
        key = signature.name, freeze(matched.statics), freeze(dims), tuple(matched.values), types
        chosen = None if numbers else kernels.bound_before.get(key)
        if chosen := chosen or self._choose(signature, matched, arrays):
            if not numbers and len(kernels.bound_before) < _MOST_REMEMBERED:
                kernels.bound_before[key] = chosen
            self._prepare(chosen[0], arrays, chosen[1])
        else:
            self._copies = {
                name: given._replace(value=None, array=given.array.copy()) for name, given in arrays.items()
            }

    def _choose(
        self, signature: Signature, matched: Matched, arrays: Mapping[str, Given]
    ) -> tuple[Sizes, Entry] | None:
        """Finds the one `prepare` that serves all likely calls, if there is one and it is worth finding."""
        kernels = self._kernels
        values = {name: value for name, value in matched.values.items() if value is not None}
        likely = _likely_arguments(kernels, signature, Matched(values, matched.statics), self.known.dims)
        requests = [request for arguments in likely for request in self._requests(arguments, matched)]
        size = sum(given.array.nbytes for given in arrays.values())
        if not requests or size <= (_SMALL_BYTES if _guesses_a_length(likely[0].sizes) else _TINY_BYTES):
            return None
        first = next((request for request in requests if request in kernels.entries), requests[0])
        # Once the types are known, the first call most likely needs just this kernel.
        build = kernels.entry if len(likely) == 1 else kernels.preparer
        others = [request for request in requests if request != first]
        entry = build(first, meanwhile=lambda: list(map(kernels.prepare_digest, others)))
        if any(kernels.prepare_digest(other) != entry.facts.prepare_digest for other in others):
            return None
        return next(arguments.sizes for arguments in likely if arguments.instance == first.instance), entry

    @property
    def nbytes(self) -> int:
        copies = sum(given.array.nbytes for given in (self._copies or {}).values())
        return copies + sum(table.nbytes for table in list(self._tables.values()))

    def serves(self, call: Call, entry: Entry) -> bool:
        return self._copies is not None or self._key(call.sizes, entry) in self._tables

    def table(self, call: Call, entry: Entry) -> Kept:
        key = self._key(call.sizes, entry)
        if key not in self._tables:
            with self._lock.held():
                if self._copies is None:
                    raise ArgumentError(self._explain_loss(call, entry))
                if key not in self._tables:
                    self._prepare(call.sizes, self._copies, entry)
        return self._tables[key]

    def _requests(self, arguments: Arguments, matched: Matched) -> Iterator[Request]:
        """Asks for the kernel with all optional tensors left out, and for the one with all given."""
        optional = {
            t.name for t in arguments.op.params if t.rank and t.default is not None
        } - self.known.names
        for omitted in (optional, optional & matched.values.keys()):
            yield Request(arguments.instance, Specialization((), frozenset(omitted), self.known.names))

    def _packed(self, op: Op) -> list[Tensor]:
        return [tensor for tensor in op.params if tensor.name in self.known.shapes and tensor.type.is_packed]

    def _key(self, sizes: Sizes, entry: Entry) -> tuple[object, ...]:
        return entry.facts.prepare_digest, *(sizes.lengths(tensor) for tensor in self._packed(sizes.op))

    def _prepare(self, sizes: Sizes, arrays: Mapping[str, Given], entry: Entry) -> None:
        def describe(tensor: Tensor) -> Descriptor | None:
            if tensor.name not in arrays:
                return Descriptor.of(sizes.scalars[tensor.name]) if tensor.name in self.known.names else None
            check_dtype(tensor.name, arrays[tensor.name], tensor.type)
            placed = layout.place(tensor, arrays[tensor.name].array, plain=True)
            return Descriptor(placed.array, sizes.lengths(tensor), placed.unit_axis)

        descriptors = [describe(tensor) for tensor in sizes.op.arguments]
        self._tables[self._key(sizes, entry)] = entry.prepare(
            self._kernels.context(lasting=True), descriptors
        )

    def _explain_loss(self, call: Call, entry: Entry) -> str:
        if any(key[0] == entry.facts.prepare_digest for key in self._tables):
            sizes = [tensor.shape[-1] for tensor in self._packed(call.op)]
            chosen: dict[str, object] = {
                leaf.name: call.sizes.dims[leaf.name] for size in sizes for leaf in _dims_in(size)
            }
            cause = "bind took each packed row to fill its bytes"
        else:
            chosen = {**dict(call.instance.statics), **dict.fromkeys(sorted(call.omitted))}
            cause = "the bound arguments were packed for another instance"
        return f"{cause}; bind them again with {', '.join(f'{k}={v!r}' for k, v in chosen.items())}"


def _dims_in(size: Expr) -> list[Expr]:
    return [leaf for leaf in inputs_of(size) if leaf.kind is Kind.DIM]


def _guesses_a_length(sizes: Sizes) -> bool:
    """Tells whether an unbound argument may yet say that a packed row is shorter than its bytes allow."""
    packed = [tensor.shape[-1] for tensor in sizes.given if tensor.type.is_packed and tensor.rank]
    told_later = {size.name for size in dims_given(t for t in sizes.op.params if t not in sizes.given)}
    filled = {name for name, source in sizes.sources.items() if not source.is_exact}
    return not all(map(sizes.knows, packed)) or not filled.isdisjoint(told_later)


def _likely_arguments(
    kernels: Kernels, signature: Signature, matched: Matched, dims: Mapping[str, int]
) -> list[Arguments]:
    """Checks the bound arguments for each instance that later calls are likely to choose."""
    found: dict[object, Arguments] = {}
    guesses = list(_guesses(signature, matched.statics))
    for statics in guesses:
        try:
            arguments = Arguments(kernels, signature, Matched(matched.values, statics), Known(dims=dims))
        except CompileError:
            if guesses == [matched.statics]:
                raise
            continue
        known_dims = {leaf.name for t in arguments.op.params for size in t.shape for leaf in _dims_in(size)}
        for name in dims.keys() - known_dims:
            raise signature.unknown(name)
        arguments.sizes.check(partly=True)
        found.setdefault(arguments.instance, arguments)
    return list(found.values())


def _guesses(signature: Signature, statics: Mapping[str, Static]) -> Iterator[dict[str, Static]]:
    unknown = [static for static in signature.declaration.statics if static.name not in statics]
    of_inputs = {param.type_name for param in signature.declaration.params if not param.has_default}
    required = [static for static in unknown if static.default is None]
    if not all(static.is_type for static in required):
        return
    if not required:
        yield dict(statics)
    if open_types := [static.name for static in unknown if static in required or static.name in of_inputs]:
        for type_name in USUAL_TYPES:
            yield {**statics, **dict.fromkeys(open_types, type_name)}
