"""From `.q` text to the tensor IR. `parse` reads a program; an op is worked out only when it is asked for."""

from qcc.frontend.declarations import Export, OpDeclaration, ParameterDeclaration, StaticDeclaration
from qcc.frontend.program import Program, parse, parse_file

__all__ = [
    "Export",
    "OpDeclaration",
    "ParameterDeclaration",
    "Program",
    "StaticDeclaration",
    "parse",
    "parse_file",
]
