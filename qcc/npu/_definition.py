"""An operator's rules, and the plans that they have made.

Rules see only types, shapes and options, and return a plan. It serves every later call of that kind, and
tells torch's compiler the results' shapes. A plan holds nothing of a tensor.
"""

import functools
import inspect
import numbers
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import qcc
from qcc.jit.arrays import lost_meaning
from qcc.npu._errors import invalid
from qcc.npu._operand import Given, is_tensor
from qcc.npu._plan import Plan
from qcc.npu._views import Tensor

_MAX_PLANS = 1024
# Both sets learn torch's classes when they are first met, since torch may not be imported yet.
_tensor_classes: set[type] = set()
_option_classes: set[type] = {type(None), bool, int, str}


@dataclass
class Definition:
    name: str
    rules: Callable[..., Plan]
    returns: str  # the new tensors, as in torch's schemas
    updates: tuple[str, ...]  # the parameters that are written in place
    returned: tuple[str, ...]  # those of them that a call returns, before the new tensors
    zeros: int  # how many integers it returns after them, all 0
    # Calls the custom op of a name. It is given, since `torch_ops` imports this module.
    through_torch: Callable[[str, tuple[Any, ...], dict[str, Any]], Any]
    _plans: dict[object, Plan] = field(default_factory=dict)

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.rules).replace(return_annotation=inspect.Signature.empty)

    @functools.cached_property
    def positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.signature.parameters)}

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        try:
            return self.signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise RuntimeError(f"{self.name}(): {error}") from None

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Gives the new tensors, and tells autograd and torch's transforms what the operator did."""
        tensors: list[Tensor] = []
        kinds = _kinds((*args, *kwargs.values()), tensors)
        if not tensors or _torch_calls().are_plain(tensors):
            return self.run(args, kwargs, kinds)
        given = self.bind(args, kwargs)
        if _torch_calls().is_recorded() or _needs_torch(given):
            return self.through_torch(self.name, args, kwargs)
        return _torch_calls().call(self.name, self.run, args, kwargs, [given[name] for name in self.updates])

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any], kinds: Sequence[object] = ()) -> Any:
        key = (*kwargs, *(kinds or _kinds((*args, *kwargs.values()), [])))
        plan = self._plans.get(key)
        if plan is None:
            given = self.bind(args, kwargs)
            if _needs_torch(given):
                return self.through_torch(self.name, args, kwargs)
            self._check_options(given)
            if len(self._plans) >= _MAX_PLANS:
                self._plans.clear()
            plan = self._plans[key] = self.rules(**given)
        given = kwargs.copy()
        given.update(zip(self.positions, args, strict=False))
        try:
            results = plan.run(given)
        except (qcc.ArgumentError, qcc.BoundsError, RuntimeError, TypeError) as error:
            # A tensor's kind leaves out its device, which takes long to read. Nothing has been written.
            if _needs_torch(self.bind(args, kwargs)):
                return self.through_torch(self.name, args, kwargs)
            if isinstance(error, qcc.Error):
                raise RuntimeError(str(error)) from None
            raise
        # Some plans write through NumPy's views, of which torch knows nothing.
        for name in self.updates:
            if not isinstance(given[name], np.ndarray):
                _torch_calls().count_writes((given[name],))
        return None if self.returns == "()" else results

    def _check_options(self, given: Given) -> None:
        """Refuses a tensor as an option, whose first value the plan would keep, and a list that is none."""
        for name, value in given.items():
            annotation = self.signature.parameters[name].annotation
            if value is None or "Tensor" in annotation:
                continue
            if annotation.startswith("Sequence[Size]") and is_tensor(value) and value.ndim == 1:
                continue  # each call reads its lengths anew
            if annotation.startswith("Sequence") and not isinstance(value, Sequence):
                raise invalid(name, "a list", type(value).__name__)
            if is_tensor(value):
                raise invalid(name, "a Python value", "a tensor")


DEFINITIONS: dict[str, Definition] = {}


def as_upstream(definition: Definition) -> Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]:
    """Gives the function that puts a call's new tensors among the other things that upstream returns."""
    places = tuple((name, definition.positions[name]) for name in definition.returned)
    zeros = (0,) * definition.zeros

    def finish(new: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not (places or zeros):
            return new
        updated = [kwargs[name] if name in kwargs else args[position] for name, position in places]
        return updated[0] if new is None else (*updated, *new, *zeros)

    return finish


@functools.cache
def _torch_calls() -> Any:
    from qcc.jit import torch_calls

    return torch_calls


def _kinds(values: Iterable[Any], tensors: list[Tensor]) -> list[object]:
    """Gives all that rules may read of the arguments. It adds torch's tensors among them to `tensors`."""
    kinds: list[object] = []
    for value in values:
        kind = type(value)
        if kind in _tensor_classes:
            tensors.append(value)
            kinds += value.dtype, value.shape
        elif kind is np.ndarray:
            kinds += value.dtype, value.shape
        elif kind in _option_classes:
            kinds += kind, value
        elif isinstance(value, list | tuple):
            kinds += list, tuple(_kinds(value, tensors))
        else:
            kinds += _unusual_kind(value, tensors)
    return kinds


def _unusual_kind(value: Any, tensors: list[Tensor]) -> tuple[object, object]:
    if isinstance(value, float):
        return float, value.hex()  # -0.0 equals 0.0
    if not is_tensor(value):
        is_keyed = isinstance(value, Hashable) and not isinstance(value, numbers.Number)
        if type(value) is getattr(sys.modules.get("torch"), "dtype", None):
            _option_classes.add(type(value))
        return type(value), value if is_keyed else repr(value)
    if problem := lost_meaning(value):
        raise invalid("each array", "a plain one", problem)
    if not isinstance(value, np.ndarray):
        tensors.append(value)
        if _has_own_dispatch(value):
            return object(), None
        _tensor_classes.add(type(value))
    return value.dtype, value.shape


def _has_own_dispatch(tensor: Tensor) -> bool:
    """Tells whether the tensor handles torch's calls itself, as those of torch's tracers do."""
    return type(tensor).__torch_dispatch__ is not sys.modules["torch"].Tensor.__torch_dispatch__


def torch_tensors(given: Given) -> Iterator[tuple[str, Tensor]]:
    for name, value in given.items():
        for tensor in value if isinstance(value, list | tuple) else (value,):
            if is_tensor(tensor) and not isinstance(tensor, np.ndarray):
                yield name, tensor


def _needs_torch(given: Given) -> bool:
    """Tells whether the tensors have no memory. Refuses those that no one can use."""
    tensors = list(torch_tensors(given))
    if any(_has_own_dispatch(tensor) for _, tensor in tensors):
        return True
    if tensors and all(tensor.is_meta for _, tensor in tensors):
        return True
    for name, tensor in tensors:
        if not tensor.is_cpu or tensor.layout is not sys.modules["torch"].strided:
            raise invalid(name, "a dense tensor on the CPU", f"a {tensor.layout} tensor on {tensor.device}")
        if tensor.is_neg():
            raise invalid(name, "a plain tensor", "one that is negated lazily; call resolve_neg()")
    return False
