"""`qcc quantize`."""

from __future__ import annotations

import argparse
import contextlib
import os
import signal
import sys
from collections.abc import Iterator
from pathlib import Path

from qcc.cli import UsageError
from qcc.cli.models import (
    add_model_arguments,
    calibration_of,
    format_named,
    needing_models,
    open_model,
    overrides_of,
)
from qcc.jit.system import SYSTEM

SUMMARY = "quantize a model, into a transformers folder or a GGUF file"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add = parser.add_argument
    add("format", metavar="FORMAT", help="a name such as q4_k, a .q file, or FILE.q:NAME for one of several")
    add("-o", "--output", required=True, metavar="OUT", help="a new folder, or a new file that ends in .gguf")
    add("--scheduler", metavar="ADDRESS", help="of a Dask cluster, whose workers must see the model's folder")


@needing_models()
def run(arguments: argparse.Namespace) -> int:
    if not arguments.output:
        raise UsageError("the name of the output is empty")
    from qcc.models.files import check_is_free, size_on_disk

    output = Path(os.path.expanduser(arguments.output))
    check_is_free(output)
    format, overrides = format_named(arguments.format), overrides_of(arguments.layer)
    from qcc.models.quantize import quantize

    checkpoint = open_model(arguments.model)
    calibration = calibration_of(arguments, checkpoint)
    with _exiting_on_signals():
        report = quantize(checkpoint, format, overrides, output, calibration, arguments.scheduler)
    print(report)
    print(f"wrote {output}, {size_on_disk(output.resolve()) / 1e6:,.1f} MB")
    return 0


@contextlib.contextmanager
def _exiting_on_signals() -> Iterator[None]:
    """Turns the signals that would end the process into exceptions, so that the output's draft is removed."""
    fatal = [number for number in SYSTEM.stop_signals if signal.getsignal(number) is signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
