"""Printing the expressions of the loop IR.

Shared and long parts become temporaries, so the C is never deeper or much longer than a line. Both sides of
a `WHERE` may therefore be evaluated.
"""

from __future__ import annotations

from typing import NamedTuple

from qcc.codegen.function import Function
from qcc.codegen.helpers import c_type
from qcc.codegen.intrinsics import intrinsics_of
from qcc.codegen.memory import ELEMENTS, gather_name
from qcc.codegen.operators import Code, Level, broadcast, call, choice, full_width, infix, literal, prefix
from qcc.codegen.peephole import HIGH_HALF, SPREAD, peephole
from qcc.codegen.target import Target
from qcc.ir.expr import Expr, Kind
from qcc.ir.loops import SHUFFLE, Buffer, MemoryAccess
from qcc.ir.types import BOOL, F32, I32, I64, IntType, Type, integer

_LONGEST_OPERANDS = 100  # characters
_LONGEST_REPEATED = 24

_BITWISE = {Kind.AND: "&", Kind.OR: "|", Kind.XOR: "^"}
_RING = {Kind.ADD: "+", Kind.SUB: "-", Kind.MUL: "*"}
_QUOTIENTS = {Kind.FLOORDIV: "/", Kind.MOD: "%"}
_COMPARISONS = {Kind.LT: "<", Kind.LE: "<=", Kind.EQ: "==", Kind.NE: "!="}

# The C operators that mean just what a node does, by the operands' type and whether they are vectors.
_OPERATORS: dict[tuple[Type, bool], dict[Kind, str]] = {
    (BOOL, False): {Kind.AND: "&&", Kind.OR: "||"},
    (I32, False): {**_BITWISE, **_COMPARISONS, Kind.SHR: ">>"},
    (I64, False): {**_BITWISE, **_COMPARISONS, **_RING, Kind.SHR: ">>"},
    (F32, False): {**_RING, Kind.EQ: "==", Kind.NE: "!=", Kind.DIV: "/"},
    (BOOL, True): _BITWISE,
    (I32, True): {**_BITWISE, **_RING, Kind.SHL: "<<"},
    (I64, True): {**_BITWISE, **_RING, Kind.SHL: "<<"},
    (F32, True): {**_RING, Kind.DIV: "/"},
}
_INFIX = frozenset(kind for operators in _OPERATORS.values() for kind in operators)


class _Call(NamedTuple):
    helper: str
    result: Type
    takes_vectors: tuple[bool, ...] | None  # for each operand; None if all of it is scalar


def moved_as(element: Type) -> Type:
    """Return the element of the helpers that move `element`; any other format moves as its code."""
    if element in ELEMENTS:
        return element
    is_signed = isinstance(element, IntType) and element.signed and not element.is_packed
    return integer(element.storage_bits, is_signed or element.storage_bits == 32)


def _count_uses(nodes: tuple[Expr, ...], uses: dict[Expr, int]) -> None:
    """Count the uses of each node in `uses`, which lists operands before their users."""
    for node in nodes:
        if node.args and node not in uses:
            _count_uses(node.args, uses)
        uses[node] = uses.get(node, 0) + 1


def _is_cheap(node: Expr, code: Code) -> bool:
    return node.kind is Kind.VECTOR or (not code.is_vector and len(code.text) <= _LONGEST_REPEATED)


class ExpressionPrinter:
    def __init__(self, function: Function, target: Target) -> None:
        self._function = function
        self._target = target
        self._intrinsics = intrinsics_of(target.machine)
        self._calls: dict[tuple[object, ...], _Call] = {}

    def print(self, *roots: Expr) -> list[Code]:
        """Return the C of each root. The temporaries that they need are added to the function."""
        roots = tuple([peephole(root) for root in roots])
        uses: dict[Expr, int] = {}
        _count_uses(roots, uses)
        printed: dict[Expr, Code] = {}
        for node, count in uses.items():
            code = self._node(node, [printed[arg] for arg in node.args]) if node.args else self._leaf(node)
            printed[node] = code if count == 1 or _is_cheap(node, code) else self.named(code)
        return [printed[root] for root in roots]

    def named(self, code: Code, hint: str = "v") -> Code:
        return code if code.level is Level.ATOM else self._function.temporary(code, hint)

    def address(self, buffer: Buffer, offset: Code, *, may_lie_outside: bool = False) -> str:
        name = self._function.name_of(buffer)
        if offset.text == "0":
            return name
        return f"QCC_AT({name}, {offset.text})" if may_lie_outside else f"{name} + {offset.at(Level.PRODUCT)}"

    def subscripted(self, access: MemoryAccess, offset: Code) -> str | None:
        """Return a scalar as `buffer[offset]`, if it has the type that the buffer is declared with."""
        buffer = access.buffer
        if access.element != buffer.element or buffer in self._function.tables:
            return None
        return f"{self._function.name_of(buffer)}[{offset.text}]"

    def _shortened(self, operands: list[Code]) -> list[Code]:
        if sum([len(operand.text) for operand in operands]) <= _LONGEST_OPERANDS:
            return operands
        share = _LONGEST_OPERANDS // len(operands)
        return [self.named(operand) if len(operand.text) > share else operand for operand in operands]

    def _leaf(self, node: Expr) -> Code:
        match node.kind:
            case Kind.VARIABLE:
                return Code(self._function.name_of(node.attr), node.type, node.attr.is_vector, Level.ATOM)
            case Kind.CONST:
                return literal(node.attr, node.type)
            case Kind.SETTING:
                return Code(self._function.name_of(node.attr), I64, level=Level.ATOM)
            case Kind.VECTOR:
                return self._vector(node.attr, node.type)
        raise ValueError(f"{node.kind.name} is not a primitive of the loop IR")

    def _node(self, node: Expr, operands: list[Code]) -> Code:
        if node.kind in _INFIX:
            return self._arithmetic(node, self._shortened(operands))
        if node.kind is Kind.INTRINSIC and node.attr == SHUFFLE:
            first, second = map(broadcast, self._shortened(operands[:2]))
            return call("QCC_SHUFFLE", node.type, True, first, second, *map(str, node.args[2].attr))
        operands = self._shortened(operands)
        match node.kind:
            case Kind.SPLAT:
                return broadcast(operands[0])
            case Kind.READ:
                return self._read(node, *operands)
            case Kind.GATHER:
                return self._gather(node, *operands)
            case Kind.PERMUTE:
                return call(f"vec_permute_{node.type}", node.type, True, *map(broadcast, operands))
            case Kind.ACROSS:
                return call(f"vec_{node.attr}_across_{node.type}", node.type, False, broadcast(operands[0]))
            case Kind.WHERE:
                return self._where(*operands)
            case Kind.CAST:
                return self._cast(node.type, operands[0])
            case Kind.BITCAST if operands[0].type == node.type:
                return operands[0]
            case Kind.BITCAST:
                return self._intrinsic(f"as_{node.type}", operands)
            case Kind.INTRINSIC if node.attr == "any":
                return call("vec_any", BOOL, False, *operands) if operands[0].is_vector else operands[0]
            case Kind.INTRINSIC:
                return self._intrinsic(node.attr, operands)
            case Kind.NOT:
                return prefix("~" if operands[0].is_vector else "!", operands[0], BOOL)
            case Kind.NEG if node.type == I64 or (node.type == I32 and operands[0].is_vector):
                return prefix("-", full_width(operands[0]), node.type)
        return self._arithmetic(node, operands)

    def _arithmetic(self, node: Expr, operands: list[Code]) -> Code:
        type_, is_vector = operands[0].type, any([operand.is_vector for operand in operands])
        operator = _OPERATORS[type_, is_vector].get(node.kind)
        if node.kind in _QUOTIENTS and node.args[1].kind is Kind.CONST and node.args[1].value > 0:
            operator = _QUOTIENTS[node.kind]
        if operator is None:
            return self._intrinsic(f"{node.kind.name.lower()}_{type_}", operands)
        left, right = operands
        if is_vector and (type_ == BOOL or (node.kind is Kind.SHL and not left.is_vector)):
            left, right = broadcast(left), broadcast(right)
        elif node.kind is Kind.SHR or node.args[1].kind is Kind.CONST:
            left = full_width(left)
        return infix(operator, left, right, node.type)

    def _intrinsic(self, name: str, operands: list[Code]) -> Code:
        key = (name, *[(operand.type, operand.is_vector) for operand in operands])
        if key not in self._calls:
            self._calls[key] = self._choose_helper(name, operands)
        helper, result, takes_vectors = self._calls[key]
        if takes_vectors is None:
            return call(helper, result, False, *operands)
        arguments: list[Code | str] = []
        for operand, takes_vector in zip(operands, takes_vectors, strict=True):
            if takes_vector:
                arguments.append(broadcast(operand))
            else:
                arguments.append(f"{operand.at(Level.POSTFIX)}[0]" if operand.is_vector else operand)
        return call(helper, result, True, *arguments)

    def _choose_helper(self, name: str, operands: list[Code]) -> _Call:
        intrinsic, types = self._intrinsics.get(name), [operand.type for operand in operands]
        if intrinsic is None or [type_ for _, type_ in intrinsic.operands] != types:
            signature = f"{name}({', '.join(map(str, types))})"
            raise ValueError(f"{signature} is not a primitive of target {self._target.name}")
        if intrinsic.is_lanewise and not any(operand.is_vector for operand in operands):
            return _Call(f"qcc_{name}", intrinsic.result, None)
        given = dict(zip((parameter for parameter, _ in intrinsic.operands), operands, strict=True))
        scalars = (parameter for parameter, operand in given.items() if not operand.is_vector)
        scalar = next((own for own in scalars if intrinsic.vector_helper(own) in self._target.templates), "")
        takes_vectors = tuple(parameter not in (*intrinsic.uniform, scalar) for parameter in given)
        return _Call(intrinsic.vector_helper(scalar), intrinsic.result, takes_vectors)

    def _vector(self, values: tuple[int, ...], type_: Type) -> Code:
        if len(values) != self._target.machine.lanes:
            raise ValueError(f"a vector of {len(values)} lanes does not fit target {self._target.name}")
        if type_ == BOOL and self._target.has_mask_registers:
            bits = sum(value << lane for lane, value in enumerate(values))
            return Code(f"((vec_bool){bits:#x})", BOOL, is_vector=True)
        lanes = ", ".join(literal(-value if type_ == BOOL else value, type_).text for value in values)
        return Code(f"((vec_{type_}){{{lanes}}})", type_, is_vector=True)

    def _where(self, condition: Code, chosen: Code, otherwise: Code) -> Code:
        if condition.is_vector:
            return self._intrinsic(f"where_{chosen.type}", [condition, chosen, otherwise])
        if chosen.is_vector or otherwise.is_vector:
            return choice(condition, broadcast(chosen), broadcast(otherwise))
        is_wide = full_width(otherwise) is otherwise  # one `int64_t` makes the choice one
        return choice(condition, chosen if is_wide else full_width(chosen), otherwise)

    def _cast(self, type_: Type, operand: Code) -> Code:
        if operand.type == type_:
            return operand
        if operand.type == BOOL and type_ != I32:
            operand = self._cast(I32, operand)
        name = f"{type_}_from_{operand.type}"
        if operand.is_vector or name not in self._intrinsics or (operand.type, type_) == (I64, F32):
            return self._intrinsic(name, [operand])
        return prefix(f"({c_type(type_, False)})", operand, type_)

    def _read(self, node: Expr, offset: Code, *span: Code) -> Code:
        access: MemoryAccess = node.attr
        if access.element in (HIGH_HALF, SPREAD):
            return call(f"vec_read_{access.element}", I32, True, self.address(access.buffer, offset))
        element = moved_as(access.element)
        held = ELEMENTS[element]
        if access.is_vector:
            address = self.address(access.buffer, offset, may_lie_outside=bool(span))
            value = call(f"vec_read_{'part_' if span else ''}{element}", held, True, address, *span)
        else:
            text = self.subscripted(access, offset)
            value = Code(text or f"qcc_read_{element}({self.address(access.buffer, offset)})", held)
            value = choice(span[0], value, literal(0, held)) if span else value
        return self._as_held(node, value)

    def _gather(self, node: Expr, offset: Code, lane_offsets: Code, mask: Code) -> Code:
        buffer, element = node.attr.buffer, moved_as(node.attr.element)
        name = gather_name(element, lane_offsets.type, buffer.element.bits // 8)
        base = self.address(buffer, offset, may_lie_outside=True)
        value = call(name, ELEMENTS[element], True, base, broadcast(lane_offsets), broadcast(mask))
        return self._as_held(node, value)

    def _as_held(self, node: Expr, value: Code) -> Code:
        return self._intrinsic("ne_i32", [value, literal(0, I32)]) if node.type == BOOL else value
