"""The ratios against other libraries, as SVG: a dot for each row, and a bar to their geometric mean."""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from html import escape

_WIDTH, _LEFT, _RIGHT, _TOP, _LINE = 860, 330, 790, 70, 24
_INK, _FAINT, _WIN, _LOSS = "#24292f", "#d8dee4", "#0969da", "#cf222e"


def render(title: str, subtitle: str, ratios: Mapping[str, Sequence[float]]) -> str:
    everything = [ratio for group in ratios.values() for ratio in group]
    low, high = math.floor(math.log2(min([0.5, *everything]))), math.ceil(math.log2(max([4, *everything])))
    bottom = _TOP + _LINE * len(ratios)

    def x(ratio: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * (math.log2(ratio) - low) / (high - low), 1)

    def shapes() -> Iterator[str]:
        yield '<rect width="100%" height="100%" rx="6" fill="white"/>'
        yield _text(16, 26, title, 'font-size="16" font-weight="bold"')
        yield _text(16, 46, subtitle, 'font-size="12"')
        for tick in (2.0**power for power in range(low, high + 1)):
            yield f'<path d="M{x(tick)} {_TOP - 6}V{bottom}" stroke="{_INK if tick == 1 else _FAINT}"/>'
            yield _text(x(tick), bottom + 16, f"{tick:g}x", 'text-anchor="middle"')
        for index, (label, group) in enumerate(ratios.items()):
            y, mean = _TOP + _LINE * index + _LINE // 2, statistics.geometric_mean(group)
            yield _text(_LEFT - 14, y + 4, label, 'text-anchor="end"')
            bar = f'stroke="{_colour(mean)}" stroke-width="16" opacity=".25"'
            yield f'<path d="M{x(1)} {y}H{x(mean)}" {bar}/>'
            for ratio in group:
                yield f'<circle cx="{x(ratio)}" cy="{y}" r="3" fill="{_colour(ratio)}" opacity=".7"/>'
            yield _text(_WIDTH - 16, y + 4, f"{mean:.2f}x", 'text-anchor="end" font-weight="bold"')

    frame = f'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {bottom + 28}" width="{_WIDTH}"'
    style = f'font-family="sans-serif" font-size="13" fill="{_INK}"'
    return "\n".join([f"<svg {frame} {style}>", f"<title>{escape(title)}</title>", *shapes(), "</svg>\n"])


def _colour(ratio: float) -> str:
    return _WIN if ratio >= 1 else _LOSS


def _text(x: float, y: float, words: str, style: str) -> str:
    return f'<text x="{x}" y="{y}" {style}>{escape(words)}</text>'
