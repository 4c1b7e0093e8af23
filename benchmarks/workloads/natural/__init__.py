"""Programs as a user would first word them. Their texts are in `benchmarks/programs/natural`."""

from benchmarks.workloads.natural import guards, sizes, speed

ROWS = [*speed.ROWS, *guards.ROWS, *sizes.ROWS]
MEANS = speed.MEANS
