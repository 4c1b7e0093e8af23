"""Puts the stored results into the performance page, and draws its chart."""

from pathlib import Path

from benchmarks import chart, table
from benchmarks.results import Results
from benchmarks.rows import select
from benchmarks.workloads import CHARTED, MEANS, ROWS

PAGE = Path(__file__).resolve().parent.parent / "docs" / "performance.md"
BEGIN, END = "<!-- begin: written by `python -m benchmarks --publish` -->", "<!-- end -->"


def publish(results: Results, page: Path) -> None:
    before, _, rest = page.read_text("utf-8").partition(BEGIN)
    _, end, after = rest.partition(END)
    if not end:
        raise ValueError(f"{page} lacks the lines {BEGIN} and {END}")
    ratios = {
        label: found
        for label, patterns in CHARTED.items()
        if (found := table.first_ratios(results, select(ROWS, patterns), threads=1))
    }
    title = "How many times as fast qcc is as the fastest peer, on one thread"
    subtitle = f"{results.machine}. Dots are shapes; bars are geometric means."
    picture = page.with_suffix(".svg")
    picture.write_text(chart.render(title, subtitle, ratios), "utf-8")
    report = f"![{title}]({picture.name})\n\n{table.render(results, ROWS, MEANS, grids=True)}"
    page.write_text(f"{before}{BEGIN}\n\n{report}\n{END}{after}", "utf-8")
