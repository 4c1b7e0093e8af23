"""The language's limits. A program past one gets an error that names it."""

MAX_TEXT = 4 << 20
MAX_NESTING = 200
MAX_RANK = 8
MAX_LOOPS = 8
MAX_NODES = 100_000

TOO_LONG = "the program is longer than the limit of 4 MB of text"
TOO_DEEP = f"this is past the limit of {MAX_NESTING} levels of nesting"
TOO_BIG = f"this is past the limit of {MAX_NODES:,} expression nodes in an op, after inlining"
TOO_MANY_LOOPS = f"this is past the limit of {MAX_LOOPS} nested loops"
TOO_MANY_AXES = f"this axis is past the limit of rank {MAX_RANK}"
