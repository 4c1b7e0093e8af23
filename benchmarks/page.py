"""Publishes the stored results: their rows and chart for this kind of CPU, and a summary on the main page."""

from pathlib import Path

from benchmarks import chart, table
from benchmarks.results import Results
from benchmarks.rows import select
from benchmarks.workloads import CHARTED, MEANS, ROWS

PAGE = Path(__file__).resolve().parent.parent / "docs" / "performance.md"
BEGIN, END = "<!-- begin {}: written by `python -m benchmarks --publish` -->", "<!-- end -->"
TITLE = "How many times as fast qcc is as the fastest peer, on one thread"
_KINDS = {"avx512bf16": "avx512vnni"}  # targets that share a table


def publish(results: Results, page: Path) -> None:
    target = results.machine.rpartition("target ")[2]
    kind = _KINDS.get(target, target)
    before, begin, rest = page.read_text("utf-8").partition(BEGIN.format(kind))
    _, end, after = rest.partition(END)
    if not end:
        raise ValueError(f"{page} lacks the lines {BEGIN.format(kind)} and {END}")
    ratios = {
        label: found
        for label, patterns in CHARTED.items()
        if (found := table.first_ratios(results, select(ROWS, patterns), threads=1))
    }
    (folder := page.with_name("results")).mkdir(exist_ok=True)
    subtitle = f"{results.machine}. Dots are shapes; bars are geometric means."
    (folder / f"{kind}.svg").write_text(chart.render(TITLE, subtitle, ratios), "utf-8")
    head = f"# Results on {kind}\n\n`python -m benchmarks --publish` writes this file."
    link = f"[Performance](../{page.name}) has the method and the summary."
    rows = table.render_rows(results, ROWS, grids=True)
    (folder / f"{kind}.md").write_text(f"{head} {link}\n\n{rows}\n", "utf-8")
    summary = f"![{TITLE}](results/{kind}.svg)\n\n{table.render_summary(results, ROWS, MEANS)}"
    page.write_text(
        f"{before}{begin}\n\n{summary}\n\n[Every row](results/{kind}.md)\n\n{END}{after}", "utf-8"
    )
