"""From a schedule to the loop IR: loops, vectors and buffers, with every cast expanded."""

from qcc.passes.lower.entries import lower, lower_prepare

__all__ = ["lower", "lower_prepare"]
