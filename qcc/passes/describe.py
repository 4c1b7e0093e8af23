"""Phases in words, for `qcc explain`, and as names of features, for tests and the fuzzer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from qcc.ir.expr import Expr
from qcc.ir.tensor import Check
from qcc.ir.traverse import BINDERS, loads, walk
from qcc.ir.types import F32, IntType
from qcc.passes.access import is_dot
from qcc.passes.contraction.plan import ColumnOperand, Contraction, Product
from qcc.passes.fuse import Phase, RowGroup

_LONGEST_QUOTE = 70


def describe_phase(phase: Phase, detailed: bool) -> Iterator[str]:
    if isinstance(phase, Check):
        yield f"check: {phase.message}"
    elif isinstance(phase, RowGroup):
        yield _row_group(phase)
    else:
        yield from _contraction(phase, detailed)


def _names(axes: Iterable[Expr]) -> str:
    return ", ".join(axis.name for axis in axes)


def _quoted(value: Expr) -> str:
    text = repr(value)
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}..."


def _row_group(group: RowGroup) -> str:
    targets = ", ".join(dict.fromkeys(stage.target.name for stage in group.stages))
    shared = group.stages[0].axes[: group.depth]
    divided = _names([*shared, *([] if group.cut_axis is None else [group.cut_axis])])
    parts = [f"one loop over {_names(shared)}"] if len(group.stages) > 1 else []
    parts.append(f"threads divide {divided}" if divided else "one thread")
    if group.private:
        parts.append(f"only a row is held of {', '.join(tensor.name for tensor in group.private)}")
    return f"{targets}: {'; '.join(parts)}"


def _instructions(product: Product) -> list[str]:
    names = product.instructions
    dots = filter(is_dot, walk(product.kernel))
    names += ["fma" if node.type == F32 else "32-bit multiplies" for node in dots]
    return list(dict.fromkeys(names)) or ["plain vector arithmetic"]


def _contraction(tiled: Contraction, detailed: bool) -> Iterator[str]:
    roles, tile = tiled.roles, tiled.tile
    instructions = " and ".join(
        dict.fromkeys(name for product in tiled.products for name in _instructions(product))
    )
    yield (
        f"{tiled.stage.target.name}: tiles of {tile.rows} x {tile.columns} with {instructions}; "
        "the rest of the statement runs on each block of sums"
    )
    if detailed:
        batch = f", batch {_names(roles.batch)}" if roles.batch else ""
        yield f"  rows {_names(roles.rows) or '(none)'}, columns {roles.column.name}{batch}"
        yield from (f"  rows go in runs of equal {_quoted(key)}" for key in roles.keys.values())
    for operand in tiled.column_operands:
        ways = [variant.packing[operand].value for variant in tiled.variants]
        way = " for few rows, else ".join(dict.fromkeys(ways))
        yield f"  {_quoted(operand.value)}: {way}{_storage(operand)}"
    if tiled.split:
        (dense,) = tiled.split.dense.products
        yield f"  with {dense.instructions[0]} instead, if bind finds few pairs of weights that could clip"
    if any(map(_multiplies_codes_as_floats, tiled.products)):
        yield (
            "  hint: each product is rounded in f32, which forbids integer instructions; to allow them, "
            "quantize the other factor and take the scales out: "
            "dot[b](scale[b], dot[k in block(b, 32)](q[k], code[k]))"
        )


def _storage(operand: ColumnOperand) -> str:
    if operand.stored is None:
        return ""
    widths = (str(sum(plane.bits for plane in leaf.planes)) for leaf in operand.stored.leaves)
    return f"; kept in {' + '.join(widths)} bits"


def _multiplies_codes_as_floats(product: Product) -> bool:
    if product.instructions or product.kernel.type != F32:
        return False
    sources = loads(*(operand.value for operand in product.column_operands))
    return any(isinstance(node.type, IntType) and node.type.bits <= 8 for node in sources)


def features_of(phase: Phase) -> Iterator[str]:
    if isinstance(phase, Check):
        yield "bounds check"
    elif isinstance(phase, RowGroup):
        yield from ["fused rows"] * (len(phase.stages) > 1) + ["row scratch"] * bool(phase.private)
    else:
        yield from _contraction_features(phase)


def _contraction_features(tiled: Contraction) -> Iterator[str]:
    yield "contraction"
    yield from ["batch"] * bool(tiled.roles.batch) + ["runs"] * bool(tiled.roles.keys)
    for product in tiled.products:
        yield from _instructions(product)
        if any(node.kind in BINDERS for node in walk(*product.kernel.args[1:])):
            yield "nested contraction"
    for variant in tiled.variants:
        yield from (
            f"columns {packing.name.lower().replace('_', ' ')}" for packing in variant.packing.values()
        )
    yield from (f"plane of {plane.bits} bits" for leaf in tiled.leaves for plane in leaf.planes)
    for operand in tiled.column_operands:
        if operand.stored and any(node.attr == "lookup_bytes" for node in walk(operand.stored.decoded)):
            yield "byte shuffle"
