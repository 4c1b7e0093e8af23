"""Quantizing a whole model in place."""

from __future__ import annotations

import math
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import nn

from qcc.ir.errors import ArgumentError
from qcc.torch._calibration import Calibration, with_statistics
from qcc.torch._catalog import FormatLike, find_format
from qcc.torch._migration import Migration
from qcc.torch._places import Place
from qcc.torch._plan import plan
from qcc.torch._replace import Holder, empty_layers, encoded_layers, install_
from qcc.torch._report import Choice, Report
from qcc.torch._saving import teach_to_save
from qcc.torch._statistics import Statistics
from qcc.torch.progress import Progress


def quantize_(
    model: nn.Module,
    format: FormatLike,
    *,
    only: Callable[[str, nn.Module], bool] | None = None,
    overrides: Mapping[str, FormatLike | None] | None = None,
    calibration: Calibration | None = None,
    keep_encoded: bool = True,
    progress: bool = True,
) -> Report:
    """Encodes a model's linear layers, embeddings, experts and such convolutions as are products.

    `format` is one of `FORMATS`, a `.q` file, or a pair of ops, `(encode, linear)`. The output head and the
    embeddings get 8 bits. `overrides` maps patterns of names to other formats, or to `None` for floats, and
    `only(name, layer)` chooses among the layers. `calibration` is inputs of the model, or a function that
    calls it. Without `keep_encoded`, only the packed weights are held, and the model cannot be saved.

    It gives a report of what it took and what it left. After an error, all layers stay as they are.
    """
    format = find_format(format)
    report = plan(model, format, only=only, overrides=overrides)
    _check(model, report, calibration)
    made: dict[str, Holder] = {}
    total = sum(math.prod(choice.shape) for choice in report.taken)
    with Progress(
        desc=format.name, total=total, unit=" weights", unit_scale=True, disable=not progress
    ) as bar:
        for choice, statistics in with_statistics(model, report.taken, calibration):
            made |= _encode(model, choice, statistics, keep_encoded)
            bar.update(math.prod(choice.shape))
    migration = Migration(model, format, report, keep_encoded)
    install_(model, made)
    if migration.is_needed:
        model.register_load_state_dict_pre_hook(migration)  # type: ignore[no-untyped-call]
    if next(model.parameters(), None) is None:
        # peft would ask the first parameter for the device. It takes the string "cpu" to mean offloading.
        vars(model)["hf_device_map"] = {"": torch.device("cpu")}
    teach_to_save(model, made.values())
    if progress:
        print(report, file=sys.stderr)
    return report


def _check(model: nn.Module, report: Report, calibration: Calibration | None) -> None:
    if not report.taken:
        example = next((f"; for {name}, {reason}" for name, reason in report.left.items()), "")
        raise ArgumentError(f"the model has no layer to quantize{example}")
    is_skeleton = [Place.named(model, choice.names[0]).tensor.is_meta for choice in report.taken]
    if calibration is None:
        for choice, is_meta in zip(report.taken, is_skeleton, strict=True):
            if choice.format.needs_statistics and not is_meta:
                raise ArgumentError(f"{choice.format.name}'s encoder takes statistics, so pass calibration=")
    elif any(is_skeleton):
        raise ArgumentError("a model on the device meta cannot be calibrated")
    elif not any(choice.statistic for choice in report.taken):
        warnings.warn("no layer's encoder takes statistics, so the calibration is not used", stacklevel=3)


def _encode(
    model: nn.Module, choice: Choice, statistics: Sequence[Statistics] | None, keep_encoded: bool
) -> dict[str, Holder]:
    names, format, place = choice.names, choice.format, Place.named(model, choice.names[0])
    if place.tensor.is_meta:
        return empty_layers(model, names, format, keep_encoded=keep_encoded)
    try:
        return encoded_layers(model, names, format, place.values(), statistics, keep_encoded=keep_encoded)
    except ArgumentError as error:
        raise ArgumentError(f"{error}; leave it out with only=") from None
