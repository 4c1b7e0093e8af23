"""Ops as Python sees them."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import numbers
import operator
import pickle
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Never, Self

from qcc.ir.errors import ArgumentError, ToolchainError
from qcc.ir.machine import Specialization
from qcc.jit.arrays import has_torch_tensor
from qcc.jit.binding import Binding, private_copies
from qcc.jit.call import NOTHING_KNOWN, Call, read_arrays, resolve_statics
from qcc.jit.dispatch import Dispatch, Plan, dispatcher
from qcc.jit.entry import Entry
from qcc.jit.kernels import Kernels, Request
from qcc.jit.layout import Placed
from qcc.jit.plan import Spelling, write_plan
from qcc.jit.signature import Matched, Signature
from qcc.jit.toolchain import available_compiler

_MAX_PLANS = 16


def _decline(*_: object) -> Any:
    return NotImplemented


class _Callable:
    def __init__(
        self, kernels: Kernels, signature: Signature, binding: Binding | None, held: Mapping[str, Any]
    ) -> None:
        self._kernels = kernels
        self._signature = signature
        self._binding = binding
        self._held = held  # passed with each call
        self._plans: tuple[Plan, ...] = ()
        self._dispatch: Dispatch = _decline
        self.__name__ = self.__qualname__ = signature.name
        self.__doc__ = signature.declaration.doc

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        results = self._dispatch(self._plans, args, kwargs)
        return self._call_generally(args, kwargs) if results is NotImplemented else results

    def bind(self, /, *unnamed: Never, **arguments: Any) -> BoundOperator:
        """Gives the op with some inputs fixed. They are worked on once, and no reference to them is kept."""
        with self._named_errors():
            if unnamed:
                raise ArgumentError("bind takes its arguments by name, as in bind(w=w)")
            signature = self._signature
            dims = {name: int(value) for name, value in arguments.items() if self._may_be_dim(name, value)}
            matched = signature.match_names({name: arguments[name] for name in arguments if name not in dims})
            signature.check_bindable(matched.values)
            values = {name: value for name, value in matched.values.items() if value is not None}
            statics = resolve_statics(signature, matched.statics, read_arrays(signature, values))
            rest = dataclasses.replace(signature, fixed=statics, taken=signature.taken | set(matched.values))
            if values and not self._binding:
                fixed = dict.fromkeys(signature.taken) | matched.values
                binding = Binding(self._kernels, signature, Matched(fixed, statics), dims)
                return BoundOperator(self._kernels, rest, binding, {})
            for name in dims:
                raise signature.unknown(name)
            held = {**self._held, **private_copies(signature, values)}
            return BoundOperator(self._kernels, rest, self._binding, held)

    def _may_be_dim(self, name: str, value: object) -> bool:
        declaration = self._signature.declaration
        declared = [param.name for param in declaration.params] + [s.name for s in declaration.statics]
        return name not in declared and isinstance(value, numbers.Integral) and not isinstance(value, bool)

    def _check(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Call:
        matched = self._signature.match(args, kwargs)
        matched.values.update(self._held)
        return Call(
            self._kernels, self._signature, matched, self._binding.known if self._binding else NOTHING_KNOWN
        )

    def _call_generally(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with self._named_errors():
            if has_torch_tensor((*args, *kwargs.values())):
                return self._tell_torch(self._run_again, args, kwargs)
            return self._run(args, kwargs)

    def _tell_torch(self, run: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        from qcc.jit import torch_calls

        signature = self._signature
        values = signature.match(args, kwargs).values
        inouts = [param.name for param in signature.declaration.params if param.inout]
        outputs = [values.get(name) for name in (*inouts, *signature.results)]
        return torch_calls.call(self.__name__, run, args, kwargs, outputs)

    def _run_again(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Tries the plans again, since one may have declined only because of autograd or a transform."""
        results = self._dispatch(self._plans, args, kwargs)
        return self._run(args, kwargs) if results is NotImplemented else results

    def _interpret(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        def run(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            return self._check(args, kwargs).interpret()

        if has_torch_tensor((*args, *kwargs.values())):
            return self._tell_torch(run, args, kwargs)
        return run(args, kwargs)

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = self._check(args, kwargs)
        placed, entry = self._choose_kernel(call)
        kept = self._binding.table(call, entry) if self._binding else None
        results = call.run(self._kernels, placed, entry, kept)
        if dispatch := dispatcher():
            spelling = Spelling(self._signature.parameters, args, kwargs, self._held)
            if plan := write_plan(call, placed, spelling, entry, self._kernels.context(), kept):
                self._dispatch = dispatch
                others = [other for other in self._plans if other[0] != plan[0]]
                self._plans = (plan, *others[: _MAX_PLANS - 1])
        return results

    def _choose_kernel(self, call: Call) -> tuple[dict[str, Placed], Entry]:
        """Finds the kernel for this very layout. Failing that, copies let the plain kernel stand in."""
        placed = call.place()
        plain = Request(call.instance, Specialization(bound=call.known.names))
        try:
            entry = self._kernels.entry(call.request(placed))
        except ToolchainError:
            if plain not in self._kernels.entries or available_compiler():
                raise
        else:
            if not self._binding or self._binding.serves(call, entry):
                return placed, entry
        return call.place_plainly(), self._kernels.entry(plain)

    @contextlib.contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except ArgumentError as error:
            raise ArgumentError(f"{self.__name__}: {error}") from None

    @property
    def __signature__(self) -> inspect.Signature:
        return self._signature.for_inspect()

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        # With this, `help` takes an op for a function.
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __copy__(self) -> Self:
        return self


class Operator(_Callable):
    """An op of a module. Each instance of it is compiled when first called."""

    def __init__(self, module: object, kernels: Kernels, signature: Signature) -> None:
        """The op is pickled as an item of `module`."""
        super().__init__(kernels, signature, None, {})
        self._module = module

    def interpret(self, /, *args: Any, **kwargs: Any) -> Any:
        """Works out the same call in the NumPy interpreter. It needs no C compiler."""
        with self._named_errors():
            return self._interpret(args, kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, (self._module, self.__name__)

    def __repr__(self) -> str:
        return f"<qcc op {self.__name__}{self.__signature__}>"


class BoundOperator(_Callable):
    """An op with some inputs fixed."""

    @property
    def nbytes(self) -> int:
        """The memory that holds the bound arguments."""
        held = sum(getattr(value, "nbytes", 0) for value in self._held.values())
        return held + (self._binding.nbytes if self._binding else 0)

    def interpret(self, /, *args: Any, **kwargs: Any) -> Any:
        """Interprets the call, unless an argument is bound: only the kernel can read what is kept of it."""
        with self._named_errors():
            if self._binding:
                raise ArgumentError(
                    "a bound op keeps only packed arguments; interpret the op that it came from"
                )
            return self._interpret(args, kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        raise pickle.PicklingError(f"{self!r} cannot be pickled; pickle the op and its arguments instead")

    def __repr__(self) -> str:
        return f"<qcc bound op {self.__name__}{self.__signature__}>"
