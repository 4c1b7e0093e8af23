"""Quantizing a checkpoint, one tensor at a time."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Protocol

import torch

import qcc
from qcc.models import workers
from qcc.models.calibration import calibrate
from qcc.models.checkpoint import Checkpoint
from qcc.models.files import drafting, is_gguf
from qcc.models.folder import FolderWriter
from qcc.models.gguf.writer import GgufWriter
from qcc.torch import Choice, Format, Report, Statistics, encoded_layers
from qcc.torch.progress import Progress

Tensors = dict[str, torch.Tensor]


class Writer(Protocol):
    """`report` says which tensors it takes encoded. The tensors may come in any order."""

    report: Report

    @staticmethod
    def tensors_of(name: str, layer: torch.nn.Module) -> Tensors:
        """Gives what `write` takes for a layer that holds the parameter `name` encoded."""

    def write(self, tensors: Tensors) -> None: ...

    def finish(self) -> None: ...


def quantize(
    checkpoint: Checkpoint,
    format: Format,
    overrides: Mapping[str, Format | None],
    output: Path,
    calibration: torch.Tensor | None,
    scheduler: str | None,
) -> Report:
    """Writes a GGUF file or a transformers folder. `calibration` holds rows of tokens."""
    writer_class = GgufWriter if is_gguf(output) else FolderWriter
    pool = workers.cluster(checkpoint, scheduler) if scheduler else workers.this_process(checkpoint)
    with drafting(output) as draft:
        writer: Writer = writer_class(draft, checkpoint, format, overrides)
        check_plan(writer.report, format, calibration is not None)
        if calibration is not None and not any(choice.statistic for choice in writer.report.taken):
            raise qcc.ArgumentError(f"the encoder of {format.name} has no use for a calibration text")
        total = sum(map(checkpoint.numel, checkpoint.names))
        bar = Progress(desc=format.name, total=total, unit=" weights", unit_scale=True, disable=None)
        with bar, pool as submit:
            _write_tensors(checkpoint, writer, calibration, submit, bar.update)
        writer.finish()
    return writer.report


def _write_tensors(
    checkpoint: Checkpoint,
    writer: Writer,
    calibration: torch.Tensor | None,
    submit: workers.Submit,
    advance: Callable[[int], object],
) -> None:
    def store(name: str, tensors: Tensors) -> None:
        writer.write(tensors)
        advance(checkpoint.numel(name))

    def encode(choice: Choice, statistics: list[Statistics] | None) -> None:
        submit(functools.partial(store, choice.names[0]), _encode, choice, statistics, writer.tensors_of)

    choices = writer.report.taken
    encoded = {name for choice in choices for name in choice.names}
    for name in checkpoint.names:
        if name not in encoded:
            store(name, {name: checkpoint.read(name)})
    if calibration is None:
        for choice in choices:
            encode(choice, None)
    else:
        calibrate(checkpoint, choices, calibration, encode)


def check_plan(report: Report, format: Format, is_calibrated: bool) -> None:
    """Fails, before any slow work, if the plan takes nothing or lacks a calibration."""
    if not report.taken:
        raise qcc.ArgumentError(f"{format.name} takes none of the model's layers")
    for choice in report.taken:
        if choice.format.needs_statistics and not is_calibrated:
            raise qcc.ArgumentError(f"the encoder of {choice.format.name} needs a calibration text")


def _encode(
    checkpoint: Checkpoint,
    choice: Choice,
    statistics: list[Statistics] | None,
    tensors_of: Callable[[str, torch.nn.Module], Tensors],
) -> Tensors:
    name = choice.names[0]
    layers = encoded_layers(
        checkpoint.skeleton, choice.names, choice.format, checkpoint.read(name), statistics
    )
    return tensors_of(name, next(iter(layers.values())))
