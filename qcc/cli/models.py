"""What `qcc quantize` and `qcc eval` have in common: their options, and the formats that those name."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import qcc
from qcc.cli import UsageError
from qcc.cli.options import at_least

if TYPE_CHECKING:
    import torch

    from qcc.models.checkpoint import Checkpoint
    from qcc.torch import Format

_FLOAT = "float"


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a transformers folder, or a model's name on the Hugging Face hub")
    about = f"another format, or `{_FLOAT}`, for some layers, as in down_proj=q6_k; it may be repeated"
    add("--layer", type=_override, action="append", default=[], metavar="PATTERN=FORMAT", help=about)
    about = "a text to run the model on, so that the encoder keeps each layer's output close"
    add("--calibration", type=file_path, metavar="FILE", help=about)
    about = "the most tokens of that text to use (default: 16384)"
    add("--calibration-tokens", type=at_least(2), default=16384, metavar="N", help=about)


def file_path(text: str) -> Path:
    path = Path(os.path.expanduser(text))
    if path.is_dir() or not path.exists():
        raise argparse.ArgumentTypeError(f"there is no file {text}")
    return path


def _override(text: str) -> tuple[str, str]:
    pattern, _, format = (part.strip() for part in text.partition("="))
    if not (pattern and format):
        raise argparse.ArgumentTypeError(f"{text!r} is not PATTERN=FORMAT")
    return pattern, format


@contextlib.contextmanager
def needing_models() -> Iterator[None]:
    """Names the extra `models` when one of its packages is missing, or is too old for what qcc imports."""
    try:
        yield
    except ImportError as error:
        advice = 'this command needs the extra `models`: pip install "qcc[models]"'
        raise qcc.Error(f"cannot import {error.name or error}; {advice}") from None


def open_model(name: str) -> Checkpoint:
    from transformers.utils import logging

    from qcc.models.checkpoint import Checkpoint
    from qcc.models.files import find_folder

    if not sys.stderr.isatty():
        logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    checkpoint = Checkpoint(find_folder(name))
    if unused := checkpoint.unused:
        model = type(checkpoint.skeleton).__name__
        print(
            f"note: a {model} has no use for {len(unused)} of the tensors, such as {unused[0]}",
            file=sys.stderr,
        )
    return checkpoint


def format_named(name: str) -> Format:
    from qcc.torch import find_format

    try:
        return find_format(name)
    except qcc.ArgumentError as error:
        raise UsageError(str(error)) from None


def overrides_of(layers: Sequence[tuple[str, str]]) -> dict[str, Format | None]:
    overrides: dict[str, Format | None] = {}
    for pattern, name in layers:
        overrides.setdefault(pattern, None if name.lower() == _FLOAT else format_named(name))
    return overrides


def calibration_of(arguments: argparse.Namespace, checkpoint: Checkpoint) -> torch.Tensor | None:
    from qcc.models.text import windows_of

    if arguments.calibration is None:
        return None
    return windows_of(arguments.calibration, arguments.calibration_tokens, checkpoint)
