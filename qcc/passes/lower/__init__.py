"""From a schedule to the loop IR: loops, vectors and buffers, with every cast expanded."""

from qcc.passes.lower.entries import lower

__all__ = ["lower"]
