"""The chart of `qcc eval`."""

from __future__ import annotations

import io
import itertools
from collections.abc import Sequence

from matplotlib.figure import Figure

from qcc.models.evaluate import Result

_PANELS = {"perplexity": "perplexity", "divergence": "KL divergence (nats)", "speed": "tokens a second"}


def draw(exact: Result, results: Sequence[Result], title: str, file_type: str) -> bytes:
    """Plots quality and speed against size. A dashed line is the float model's."""
    figure = Figure(figsize=(12, 4), layout="constrained")
    figure.suptitle(title, parse_math=False)
    for axes, (field, label) in zip(figure.subplots(1, len(_PANELS)), _PANELS.items(), strict=True):
        values = [getattr(result, field) for result in results]
        axes.set(xlabel="size (MB)", ylabel=label)
        if field != "speed" and min(values) > 0 and max(values) > 5 * min(values):
            axes.set_yscale("log")
        for result, value, marker in zip(results, values, itertools.cycle("osD^vPX")):
            axes.plot(result.megabytes, value, marker, label=result.name.replace("$", r"\$"))
        if getattr(exact, field):
            axes.axhline(getattr(exact, field), color="gray", linestyle="--", label=exact.name)
        axes.margins(0.1)
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")
    drawn = io.BytesIO()
    figure.savefig(drawn, format=file_type, dpi=150)
    return drawn.getvalue()
