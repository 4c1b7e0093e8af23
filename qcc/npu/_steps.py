"""Plans of several steps. An operand stands for a step's result, and the step runs when it is first read."""

from collections.abc import Callable
from typing import Any

from qcc.npu._definition import DEFINITIONS
from qcc.npu._operand import Given, Operand, Reader
from qcc.npu._plan import Plan, Result, like
from qcc.npu._views import Tensor


def step(run: Reader, *results: Result) -> Any:
    """Gives an operand for each result of `run`. One result comes alone, and not in a tuple."""

    def result_of(position: int, result: Result) -> Operand:
        def source(given: Given) -> Tensor:
            if run not in given:
                given[run] = run(given)
            return result.fit(given[run][position] if len(results) > 1 else given[run])

        return Operand.computed(source, result.shape, result.type)

    operands = tuple(map(result_of, range(len(results)), results))
    return operands if len(results) > 1 else operands[0]


def returning(*outputs: Operand | None) -> Plan:
    """Makes the plan that returns these, which must be contiguous results of steps."""
    results = tuple(like(output) if output else None for output in outputs)
    readers = [output.reader() if output else lambda _: None for output in outputs]
    if len(results) == 1 and results[0]:
        return Plan(results[0], readers[0])
    return Plan(results, lambda given: tuple([read(given) for read in readers]))


def zeros(result: Result, beside: Operand) -> Any:
    """Stands for a result that the device leaves unwritten. It is a tensor if `beside` is one."""
    return step(lambda given: result.zeros(beside.source(given)), result)


def applied(operator: Callable[..., Any], /, **arguments: Any) -> Any:
    """Makes another operator a step. Its tensors are operands here, or lists of one."""
    results, run = DEFINITIONS[operator.__name__].rules(**arguments)
    readers = {name: _reader(value) for name, value in arguments.items()}

    def run_on_operands(given: Given) -> Any:
        made = run({name: read(given) for name, read in readers.items()})
        return made[0] if isinstance(results, list) else made

    return step(run_on_operands, *filter(None, [results] if isinstance(results, Result) else results))


def _reader(value: object) -> Reader:
    if isinstance(value, list) and isinstance(value[0], Operand):
        read = value[0].reader()
        return lambda given: [read(given)]
    return value.reader() if isinstance(value, Operand) else lambda _: value
