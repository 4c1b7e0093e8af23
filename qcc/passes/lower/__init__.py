"""From a schedule to the loop IR: loops, vectors and buffers, with every cast expanded."""

from qcc.passes.lower.entries import lower_prepare, lower_run

__all__ = ["lower_prepare", "lower_run"]
