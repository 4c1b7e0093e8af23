"""Two more programs of each kind that `natural` samples. Their texts are in `benchmarks/programs/further`."""

from benchmarks.rows import Mean
from benchmarks.workloads.further import products, sizes, streams
from benchmarks.workloads.further.rows import speed_rows

_SPEED = speed_rows(products.KINDS | streams.KINDS)
ROWS = [*_SPEED, *sizes.ROWS]
MEANS = [Mean("further/speed", 1, len(_SPEED))]
