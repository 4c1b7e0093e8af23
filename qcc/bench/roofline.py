"""The roofline: each op's rate against its operations per byte, under this machine's limits."""

from __future__ import annotations

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from qcc.bench.limits import Limits
from qcc.bench.measure import Measurement

_GIGA = 1e9
_ROOF = "0.25"  # a grey
_MARKERS = "osD^v"


def draw_roofline(measurements: Sequence[Measurement], limits: Limits, title: str, file_type: str) -> bytes:
    points = [each for each in measurements if each.work.operations and each.work.bytes]
    used = {"f32", *(each.instruction for each in measurements)}
    peaks = {name: rate for name, rate in limits.peak_rates().items() if name in used}
    memory = limits.read_rate()
    intensities = [each.work.operations / each.work.bytes for each in points]
    left, right = min([0.5, *intensities]) / 2, max([max(peaks.values()) / memory, *intensities]) * 4

    figure = Figure(figsize=(8, 5 + 0.22 * len(points)), layout="constrained")
    axes = figure.add_subplot(xscale="log", yscale="log", xlim=(left, right))
    axes.set(title=title, xlabel="operations per byte", ylabel="GOP/s")
    axes.grid(alpha=0.25)
    slope = np.array([left, max(peaks.values()) / memory])
    axes.plot(slope, slope * memory / _GIGA, color=_ROOF)
    axes.annotate(
        f"memory, {memory / _GIGA:.0f} GB/s",
        (left, left * memory / _GIGA),
        (14, 0),
        textcoords="offset points",
    )
    for name, rate in peaks.items():
        axes.plot([rate / memory, right], [rate / _GIGA] * 2, color=_ROOF)
        label = f"{name}, {rate / _GIGA:.0f} GOP/s"
        axes.annotate(label, (right, rate / _GIGA), (-4, 3), textcoords="offset points", ha="right")
    for number, (each, intensity) in enumerate(zip(points, intensities, strict=True)):
        rate, color = each.work.operations / each.seconds / _GIGA, f"C{number % 10}"
        sizes = ", ".join(f"{name}={value}" for name, value in each.sizes.items())
        label = f"{each.title}, {sizes}: {each.share:.0%}"
        axes.plot(intensity, rate, _MARKERS[number // 10 % len(_MARKERS)], color=color, label=label)
        axes.plot([intensity] * 2, [rate, rate / each.share], ":_", color=color, markevery=[1])
    axes.margins(y=0.1)
    if points:
        about = "A dotted line ends at the op's own limit, which a cache may raise above memory's."
        figure.legend(loc="outside lower center", title=about, frameon=False, fontsize=9, title_fontsize=9)
    image = io.BytesIO()
    figure.savefig(image, format=file_type, dpi=130)
    return image.getvalue()
