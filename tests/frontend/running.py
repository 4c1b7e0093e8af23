"""Running a program's op `f` in the interpreter. Each run also checks the IR, and its way back to text."""

import numpy as np

import qcc
from qcc.frontend import parse
from qcc.ir.verify import verify
from tests.frontend.unparse import unparse


def instance(text, **statics):
    op = parse(text).instantiate("f", statics)
    verify(op)
    return op


def run(text, *arguments, **statics):
    """The results, then the arrays that were updated. Every open type must be named."""
    op = instance(text, **statics)
    inouts = [position for position, param in enumerate(op.params) if param.is_output]
    outputs = _outputs(text, arguments, statics, inouts)
    others = _outputs(unparse(op), arguments, {}, inouts)
    assert [(a.dtype, a.shape, a.tobytes()) for a in others] == [
        (a.dtype, a.shape, a.tobytes()) for a in outputs
    ]
    return outputs[0] if len(outputs) == 1 else outputs


def _outputs(text, arguments, statics, inouts):
    arguments = [value.copy() if isinstance(value, np.ndarray) else value for value in arguments]
    results = qcc.compile(text).f.interpret(*arguments, **statics)
    results = () if results is None else results if isinstance(results, tuple) else (results,)
    return [np.asarray(value) for value in (*results, *(arguments[position] for position in inouts))]


def lists(*arguments, **statics):
    outputs = run(*arguments, **statics)
    return [output.tolist() for output in outputs] if isinstance(outputs, list) else outputs.tolist()
