"""`qcc eval`."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from qcc.cli import UsageError
from qcc.cli.models import (
    add_model_arguments,
    calibration_of,
    file_path,
    format_named,
    needing_models,
    open_model,
    overrides_of,
)
from qcc.cli.options import at_least, plot_path

if TYPE_CHECKING:
    from qcc.models.evaluate import Result
    from qcc.torch import Format

SUMMARY = "measure formats in a language model: size, perplexity, KL divergence and speed"
_HEADINGS = "       MB  bits/weight  perplexity  KL divergence  tokens/s  against f32"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add = parser.add_argument
    about = "a name such as q4_k, a .q file, or a quantized copy of MODEL: a folder or a GGUF file"
    add("formats", nargs="+", metavar="FORMAT", help=about)
    about = "what to score (default: the start of Alice in Wonderland)"
    add("--text", type=file_path, metavar="FILE", help=about)
    about = "the most tokens to score (default: 2048)"
    add("--tokens", type=at_least(2), default=2048, metavar="N", help=about)
    add("--plot", default="formats.png", metavar="FILE", help="a .png, .svg or .pdf (default: formats.png)")


@needing_models()
def run(arguments: argparse.Namespace) -> int:
    plot = plot_path(arguments.plot)
    from qcc.models import candidates
    from qcc.models.evaluate import Judge
    from qcc.models.plot import draw
    from qcc.models.quantize import check_plan
    from qcc.models.text import SAMPLE, windows_of
    from qcc.torch import plan

    wanted = [each for name in arguments.formats for each in _find(name)]
    overrides = overrides_of(arguments.layer)
    checkpoint, text = open_model(arguments.model), arguments.text or SAMPLE
    for _, each in wanted:
        if not isinstance(each, Path):
            check_plan(
                plan(checkpoint.skeleton, each, overrides=overrides), each, bool(arguments.calibration)
            )
    windows = windows_of(text, arguments.tokens, checkpoint)
    calibration = calibration_of(arguments, checkpoint)
    model = candidates.float_model(checkpoint)

    title = f"{checkpoint.title}, {windows.numel():,} tokens of {text.name}"
    width = max(len("format"), *(len(name) for name, _ in wanted))
    print(f"{title}\n{'format':<{width}} {_HEADINGS}")
    judge = Judge(model, windows, "float", sum(each.nbytes for each in checkpoint.skeleton.parameters()))
    _show(judge.result, width)
    results = []
    for name, each in wanted:
        if isinstance(each, Path):
            candidate, size = candidates.saved_model(each, model)
        else:
            candidate, size = candidates.quantized_model(checkpoint, model, each, overrides, calibration)
        results.append(judge.measure(name, candidate, size))
        del candidate  # before the next is made
        _show(results[-1], width)
    plot.write_bytes(draw(judge.result, results, title, plot.suffix[1:].lower()))
    print(f"wrote {plot}")
    return 0


def _find(name: str) -> Iterator[tuple[str, Format | Path]]:
    """Gives the formats or the saved model that an argument names. A format's name wins over a folder's."""
    from qcc.models.files import is_gguf
    from qcc.torch import FORMATS, formats_in

    path = Path(os.path.expanduser(name))
    if name.lower() not in FORMATS and (path.is_dir() or is_gguf(path)):
        if not path.exists():
            raise UsageError(f"there is no file {name}")
        yield name, path
    else:
        for format in formats_in(path) if path.suffix.lower() == ".q" else [format_named(name)]:
            yield format.name, format


def _show(result: Result, width: int) -> None:
    figures = "{:9,.1f} {:12.2f} {:11.2f} {:14.4f} {:9.1f} {:10.2f} x".format(*result[1:])
    print(f"{result.name:<{width}} {figures}", flush=True)
