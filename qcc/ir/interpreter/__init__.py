"""The reference interpreter of the tensor IR, in NumPy: the oracle for every pass and every kernel.

It shares no arithmetic with the code generator but the definitions of `exp` and its kin. It uses no
analysis.
"""

from qcc.ir.interpreter.ops import evaluate, interpret

__all__ = ["evaluate", "interpret"]
