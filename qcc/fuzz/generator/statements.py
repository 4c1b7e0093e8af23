"""Statements of each kind. Each continues from the tensor before it, so that there is something to fuse."""

from __future__ import annotations

from collections.abc import Sequence

from qcc.fuzz.generator import loads, palette
from qcc.fuzz.generator.draft import Array, Axis, Draft, Value, grouped
from qcc.fuzz.generator.expressions import Scope, call, infix, number, reduction
from qcc.fuzz.generator.loads import Place
from qcc.fuzz.generator.palette import sort_of
from qcc.ir.tensor import Role
from qcc.ir.types import BOOL, F32, I32, I64, IntType, Type

_QUANTIZED = {"i8": 8, "u8": 2, "i4": 2, "u4": 1, "i2": 0.5, "e4m3": 3, "e5m2": 1, "e2m1": 1, "hif8": 0.5}


def source(draft: Draft, axes: Sequence[Axis] | None = None, type_: Type | None = None) -> Array:
    """Adds a parameter to start from."""
    file = draft.file
    if axes is None:
        axes = [draft.axis(name) for name in file.weighted({"k": 3, "mk": 10, "bmk": 1.5})]
        if file.chance(0.06):
            axes[-1] = Axis("k", str(file.pick((1, 3, 8, 16, 18, 32, 40))))
    type_ = type_ or palette.any_type(file, palette.any_sort(file))
    array = draft.add("x", type_, [axis.extent for axis in axes])
    array.axes = tuple(axes)
    return array


def grown(draft: Draft, axes: Sequence[Axis], core: Value, depth: int) -> Value:
    sort = sort_of(core.type) if draft.file.chance(0.75) else palette.any_sort(draft.file)
    return Scope(draft, tuple(axes)).expression(sort, depth, core)


def pointwise(draft: Draft, last: Array) -> Array:
    file, axes = draft.file, list(last.axes)
    if len(axes) < 2 and "n" not in [axis.name for axis in axes] and file.chance(0.25):
        axes.insert(file.random.randint(0, len(axes)), draft.axis("n"))
    elif file.chance(0.08):
        axes.reverse()
    return draft.define("t", axes, grown(draft, axes, last.element, file.pick((1, 1, 2, 2, 3, 4))))


def reduce(draft: Draft, last: Array) -> Array:
    file = draft.file
    if not last.axes:
        return pointwise(draft, last)
    over = file.weighted({last.axes[-1:]: 7, last.axes[:1]: 2, last.axes[-2:]: 1})
    kept = tuple(axis for axis in last.axes if axis not in over)
    if file.chance(0.2):
        over = (*over[:-1], over[-1]._replace(span=loads.span_within(draft, over[-1].extent, kept)))
    value = Scope(draft, kept).reduced(over, file.pick((0, 0, 1, 2)), last.element)
    return draft.define("r", kept, grown(draft, kept, value, file.pick((0, 0, 1))))


def normalize(draft: Draft, last: Array) -> Array:
    """Writes a reduction, and then each element again with its result."""
    statistic = reduce(draft, last)
    if not set(statistic.axes) <= set(last.axes):
        return statistic
    value = infix(last.element, draft.file.pick(("/", "/", "-", "*")), statistic.element)
    return draft.define("t", last.axes, grown(draft, last.axes, value, draft.file.pick((0, 1))))


def quantize(draft: Draft, last: Array, type_: Type | None = None) -> Array:
    """Writes a scale for each row or block, and the elements divided by it."""
    file = draft.file
    if not last.axes:
        return pointwise(draft, last)
    type_ = type_ or palette.named(file.weighted(_QUANTIZED))
    position = len(last.axes) - 1 if file.chance(0.85) else 0
    axis, axes, at = last.axes[position], list(last.axes), [axis.name for axis in last.axes]
    if file.chance(0.5):
        size, block = loads.block_size(draft), file.name("block_of")
        axes[position] = Axis(block, f"cdiv({axis.extent}, {size})")
        at[position], over = f"{axis.name} // {size}", f"{axis.name} in block({block}, {size})"
    else:
        del axes[position], at[position]
        over = axis.name
    peak = reduction(file.pick(("max", "max", "max", "sum", "mean")), over, call("abs", last.element))
    value = infix(peak, "/", Value(f"{type_.name}.max", type_))
    if file.chance(0.3):
        value = palette.cast(file, palette.named(file.pick(("e8m0", "f16", "bf16", "e4m3"))), value)
    scales = draft.define("scale", axes, value, file.pick((Role.RESULT, Role.INTERMEDIATE)))
    scale = scales.at(*at)
    scaled = file.weighted({
        infix(last.element, "/", scale): 5,
        infix(last.element, "*", infix(number(1), "/", scale)): 1,
        Value(f"where({scale.text} == 0, 0.0, {last.element.text} / {scale.text})", F32): 2,
    })  # fmt: skip
    if file.chance(0.2):
        scaled = infix(scaled, "+", Scope(draft, last.axes).leaf("int"))
    return draft.define("q", last.axes, palette.cast(file, type_, scaled))


def rearrange(draft: Draft, last: Array) -> Array:
    """Reads halves, pairs, or elements in a loaded order."""
    file = draft.file
    if not last.axes:
        return pointwise(draft, last)
    position = file.pick((0, len(last.axes) - 1, len(last.axes) - 1))
    old, axes, names = last.axes[position], list(last.axes), [axis.name for axis in last.axes]

    def at(subscript: str) -> Value:
        return last.at(*names[:position], subscript, *names[position + 1 :])

    name, half = file.name("h"), f"{grouped(old.extent)} // 2"
    if file.chance(0.3):
        axes[position] = Axis(name, draft.dim("H"))
        place = loads.gathered_place(draft, [axes[position]], old.extent)
        value = at(place.subscript)
        if place.guard:
            value = Value(f"where({place.guard}, {value.text}, {last.type.name}(0))", last.type)
    else:
        axes[position] = Axis(name, half)
        first, second = file.pick(((f"{name} + 0", f"{half} + {name}"), (f"2 * {name}", f"2 * {name} + 1")))
        if old.extent.isalpha() and file.chance(0.5):
            draft.require(f"{old.extent} % 2 == 0")
        value = infix(grown(draft, axes, at(first), file.pick((0, 1))), file.pick("*+-"), at(second))
    return draft.define("t", axes, value)


def ragged(draft: Draft, last: Array) -> Array:
    """Writes rows of different lengths, and a reduction of each."""
    file = draft.file
    if len(last.axes) < 2:
        return pointwise(draft, last)
    *outer, axis = last.axes
    row = file.pick(outer)
    causal = f"min({row.name} + 1, {axis.extent})"
    axis = axis._replace(
        span=f"0..{causal if file.chance(0.4) else loads.length_within(draft, axis.extent, row)}"
    )
    axes = (*outer, axis)
    rows = draft.define("ragged", axes, grown(draft, axes, last.element, file.pick((0, 1))))
    if file.chance(0.5):
        peak = draft.define("r", outer, reduction(file.pick(("max", "sum")), axis.name, rows.element))
        rows = draft.define("ragged", axes, infix(rows.element, file.pick("-/"), peak.element))
    if file.chance(0.1):
        first = rows.at(*(other.name for other in outer), file.pick(("0", "1")))
        return draft.define("r", outer, first)
    if file.chance(0.3) and "n" not in [other.name for other in axes]:
        column = draft.axis("n")
        values = draft.input("x", palette.any_type(file, sort_of(rows.type)), (axis, column))
        return draft.define("r", (*outer, column), reduction("dot", axis.ranged, rows.element, values))
    return draft.define("r", outer, Scope(draft, tuple(outer)).reduced([axis], 0, rows.element))


def scatter(draft: Draft, last: Array) -> Array:
    """Writes `last` into a new `inout`."""
    file = draft.file
    places = loads.places_over(draft, last.axes, last.axes, computed=file.pick((0, 0.4, 0.7)))
    type_ = last.type if file.chance(0.5) else palette.any_type(file, palette.any_sort(file))
    if file.chance(0.25):
        # A write has to keep the neighbours in its byte.
        type_ = palette.named(file.pick(("i4", "u4", "u2", "e2m1")))
    if type_.is_packed and not places:
        places = [Place("1", "3")]
    target = draft.add("state", type_, [place.extent for place in places], Role.INOUT)
    _write(draft, target, places, last)
    return last


def overwrite(draft: Draft, last: Array) -> Array:
    """Scatters into a tensor that is defined already."""
    file = draft.file
    if last.role is Role.INPUT or not last.axes:
        return pointwise(draft, last)
    axes, places = list(last.axes), [Place(axis.name, axis.extent) for axis in last.axes]
    position = file.random.randrange(len(axes))
    name, extent = places[position][:2]
    match file.weighted({"loaded": 4, "folded": 2, "same": 2}):
        case "loaded":
            axes[position] = Axis(name, draft.dim("H"))
            places[position] = loads.gathered_place(draft, [axes[position]], extent)
        case "folded":
            places[position] = Place(file.pick((f"{name} // 2", f"{grouped(extent)} - 1 - {name}")), extent)
    _write(draft, last, places, source(draft, axes, last.type))
    return last


def _write(draft: Draft, target: Array, places: Sequence[Place], new: Array) -> None:
    file, value = draft.file, new.element
    at = [place.subscript for place in places]
    if file.chance(0.45):
        elsewhere = list(at)
        if at and file.chance(0.4):
            position = file.random.randrange(len(at))
            elsewhere[position] = f"{grouped(places[position].extent)} - 1 - {grouped(at[position])}"
        value = infix(target.at(*elsewhere), file.pick("+-*"), value)
    value = grown(draft, new.axes, value, file.pick((0, 0, 1)))
    if value.type != target.type:
        value = palette.cast(file, target.type, value)
    conditions = [loads.guard_of(places)]
    if file.chance(0.25):
        core = target.at(*at) if file.chance(0.3) else None
        conditions.append(grouped(Scope(draft, new.axes).expression("bool", 0, core).text))
    condition = " and ".join(filter(None, conditions))
    sign = "+=" if target.type in (I32, I64, F32) and file.chance(0.5) else "="
    draft.lines.append(f"{target.at(*at).text} {sign} {value.text}{f' if {condition}' * bool(condition)}")


def finish(draft: Draft, last: Array) -> None:
    """Makes `last` a result, as it is or cast, and now and then an earlier tensor too."""
    file = draft.file
    earlier = [a for a in draft.with_role(Role.INTERMEDIATE) if a is not last and _can_be_result(a)]
    if earlier and file.chance(0.15):
        file.pick(earlier).role = Role.RESULT
    if last.role is Role.INTERMEDIATE and _can_be_result(last) and file.chance(0.65):
        last.role = Role.RESULT
        return
    type_ = palette.any_type(file, palette.any_sort(file))
    if type_.is_packed and not last.axes:
        type_ = F32 if not isinstance(type_, IntType) else BOOL
    draft.define("y", last.axes, palette.cast(file, type_, last.element), Role.RESULT)


def _can_be_result(array: Array) -> bool:
    return not any(axis.span for axis in array.axes) and (bool(array.shape) or not array.type.is_packed)
