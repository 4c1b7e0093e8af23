"""Replacing a model's linear layers."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable

import torch
from tqdm import tqdm  # type: ignore[import-untyped]

from qcc.ir.errors import ArgumentError
from qcc.torch._formats import find_format
from qcc.torch._hooks import take_over
from qcc.torch._linear import QuantizedLinear, UnencodableError
from qcc.torch._shapes import AnyOperator


class _Progress(tqdm):  # type: ignore[misc]
    """tqdm's own class starts a thread, and makes a lock that fixes multiprocessing's start method."""

    monitor_interval = 0


_Progress.set_lock(threading.RLock())


def quantize_(
    model: torch.nn.Module,
    format: str | tuple[AnyOperator, AnyOperator],
    *,
    only: Callable[[str, torch.nn.Linear], bool] | None = None,
    keep_encoded: bool = True,
    progress: bool = True,
) -> None:
    """Replaces each `torch.nn.Linear` in `model` with a `QuantizedLinear`, and lets go of its float weights.

    `format` is one of `FORMATS`, or a pair of ops, `(encode, linear)`. `only(name, layer)` chooses among the
    layers. Without `keep_encoded`, only the packed weights are held, and the model cannot be saved.

    Layers that the format does not fit stay as they are, with a warning. After an error, all do.
    """
    chosen = find_format(format)
    places = _places(model, only)
    made: dict[torch.nn.Linear, QuantizedLinear] = {}
    refusals: list[str] = []
    total = sum(layer.weight.numel() for layer in places)
    with _Progress(
        desc=chosen.name, total=total, unit=" weights", unit_scale=True, disable=not progress
    ) as bar:
        for layer, names in places.items():
            try:
                made[layer] = QuantizedLinear(layer, chosen, keep_encoded)
            except UnencodableError as error:
                raise ArgumentError(f"the layer {names[0]}: {error}; leave it out with only=") from None
            except ArgumentError as error:
                refusals.append(f"{names[0]}: {error}")
            bar.update(layer.weight.numel())
    if not made:
        raise ArgumentError(f"{chosen.name} fits none of the model's layers; for {refusals[0]}")
    if refusals:
        warnings.warn(
            f"{len(refusals)} of {len(places)} layers are left as floats; for {refusals[0]}", stacklevel=2
        )
    for layer, replacement in made.items():
        take_over(replacement, layer)
        for name in places[layer]:
            model.set_submodule(name, replacement)


def _places(
    model: torch.nn.Module, only: Callable[[str, torch.nn.Linear], bool] | None
) -> dict[torch.nn.Linear, list[str]]:
    """Each layer, with all the names that it has."""
    if not isinstance(model, torch.nn.Module):
        raise ArgumentError(f"quantize_ takes a torch.nn.Module, not {type(model).__name__}")
    if type(model) is torch.nn.Linear:
        raise ArgumentError("a lone layer cannot be replaced in place; wrap it in torch.nn.Sequential")
    places: dict[torch.nn.Linear, list[str]] = {}
    for name, layer in model.named_modules(remove_duplicate=False):
        # A subclass may compute something else, or its owner may read its weight, as attention's does.
        if type(layer) is torch.nn.Linear and (only is None or only(name, layer)):
            places.setdefault(layer, []).append(name)
    if not places:
        raise ArgumentError(
            f"the model has no torch.nn.Linear{' that only= accepts' if only else ''}; "
            "subclasses, such as parametrized layers, do not count"
        )
    return places
