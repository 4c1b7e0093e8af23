"""Running a float model to gather the statistics of its matrices' inputs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from qcc.ir.errors import ArgumentError
from qcc.torch._padding import refuse_padding, unpadded_calls
from qcc.torch._places import Place
from qcc.torch._report import Choice
from qcc.torch._statistics import Statistics
from qcc.torch._weight import QuantizedWeight

Calibration = Iterable[Any] | Callable[[Any], object]

# A large model's Hessians would outweigh it, so it runs once for each this many bytes of them.
_MOST_BYTES = 2 << 30


class _ObservedMatrix:
    def __init__(self, values: Tensor, kind: str) -> None:
        self.rows, self.columns = values.shape
        self.dtype, self._values = values.dtype, values
        self.statistics = Statistics(self.columns, kind)

    def multiply(self, x: Tensor) -> Tensor:
        y = nn.functional.linear(x, self._values)
        self.statistics.add(x)
        return y

    def decode(self, ids: Tensor | None = None) -> Tensor:
        return self._values.contiguous() if ids is None else nn.functional.embedding(ids, self._values)

    def write(self, values: Tensor) -> None:
        self._values.copy_(values)


@contextlib.contextmanager
def observe(model: nn.Module, choices: Iterable[Choice]) -> Iterator[dict[str, list[Statistics]]]:
    """Gathers statistics while the model is called: by each choice's first name, those of its matrices.

    The parameters themselves are observed, so it also sees experts, and owners that use a layer's weight.
    """
    found: dict[str, list[Statistics]] = {}
    with contextlib.ExitStack() as undo:
        for choice in choices:
            if not choice.statistic:
                continue
            places = [Place.named(model, name) for name in choice.names]
            matrices = [
                _ObservedMatrix(each, choice.statistic) for each in places[0].matrices(places[0].values())
            ]
            found[choice.names[0]] = [matrix.statistics for matrix in matrices]
            for place in {(place.module, place.attribute): place for place in places}.values():
                undo.callback(_swap(place, QuantizedWeight([[matrix] for matrix in matrices], place.view)))
        yield found


def _swap(place: Place, weight: QuantizedWeight) -> Callable[[], object]:
    """Makes the module use `weight`, and gives the function that undoes that."""
    module, name, old = place.module, place.attribute, place.tensor
    table: dict[str, Any] = module._parameters if name in module._parameters else vars(module)
    table[name] = weight
    # A hook such as `weight_norm`'s sets the attribute before each call.
    hook = module.register_forward_pre_hook(lambda *_: table.update({name: weight}))

    def undo() -> None:
        hook.remove()
        table[name] = old

    return undo


def with_statistics(
    model: nn.Module, choices: Sequence[Choice], calibration: Calibration | None
) -> Iterator[tuple[Choice, list[Statistics] | None]]:
    """Gives each choice with its statistics, which are gathered when they are first needed."""
    if calibration is None:
        yield from ((choice, None) for choice in choices)
        return
    run = calibration if callable(calibration) else _runner(calibration)
    counts: list[int] = []
    for group in _groups(choices):
        with observe(model, group) as found, _evaluating(model), refuse_padding(model):
            if found:
                run(model)
        counts += [statistics.count for each in found.values() for statistics in each]
        yield from ((choice, found.pop(choice.names[0], None)) for choice in group)
    if counts and not any(counts):
        raise ArgumentError("the calibration reached no layer")


def _runner(calibration: Iterable[Any]) -> Callable[[nn.Module], None]:
    batches = [calibration] if isinstance(calibration, Tensor | Mapping | str) else list(calibration)
    if not batches or not all(isinstance(batch, Tensor | Mapping | tuple | list) for batch in batches):
        raise ArgumentError(
            "calibration must be a function that calls the model, or the model's inputs, "
            "each a tensor, a tuple, or a mapping such as a tokenizer's result"
        )

    def run(model: nn.Module) -> None:
        for batch in batches:
            positional = [batch] if isinstance(batch, Tensor) else batch
            call = ((), batch) if isinstance(batch, Mapping) else (positional, {})
            for args, kwargs in unpadded_calls(model, *call):
                model(*args, **kwargs)

    return run


def _groups(choices: Sequence[Choice]) -> list[list[Choice]]:
    groups: list[list[Choice]] = [[]]
    total = 0
    for choice in choices:
        count, _, columns = choice.shape
        nbytes = 0 if choice.statistic in (None, "importance") else 4 * count * columns**2
        if total and total + nbytes > _MOST_BYTES:
            groups.append([])
            total = 0
        groups[-1].append(choice)
        total += nbytes
    return groups


@contextlib.contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    """Turns off dropout and the updates of batch norms for a while."""
    modes = {module: module.training for module in model.modules()}
    try:
        with torch.no_grad():
            model.eval()
            yield
    finally:
        for module, mode in modes.items():
            module.training = mode
