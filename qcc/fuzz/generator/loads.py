"""Loads and subscripts. A subscript comes first, and a new tensor gets the size that it needs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from qcc.fuzz.generator import palette
from qcc.fuzz.generator.draft import Array, Axis, Draft, Value, grouped
from qcc.fuzz.generator.palette import Sort
from qcc.ir.tensor import Role
from qcc.ir.types import BOOL, I32, I64, Type

_INDEX_TYPES = ("i32", "i32", "i32", "i64", "i64", "u8", "i8", "i16", "u32", "u4")


class Place(NamedTuple):
    subscript: str
    extent: str
    guard: str = ""  # a condition under which it is in range


def input_at(draft: Draft, stem: str, type_: Type, places: Sequence[Place]) -> Value:
    """Gives the element at `places` of a new parameter."""
    return draft.add(stem, type_, [place.extent for place in places]).at(*(p.subscript for p in places))


def some_axes(draft: Draft, axes: Sequence[Axis], keep: float = 0.7) -> list[Axis]:
    """Picks some of `axes`, mostly in their order."""
    chosen = [axis for axis in axes if draft.file.chance(keep)][-3:]
    if draft.file.chance(0.12):
        draft.file.random.shuffle(chosen)
    return chosen


def block_size(draft: Draft) -> str:
    return draft.static("SIZE", str(draft.file.pick(palette.BLOCK_SIZES)))


def loaded_index(draft: Draft, axes: Sequence[Axis], type_name: str = "") -> Value:
    return draft.input("at", palette.named(type_name or draft.file.pick(_INDEX_TYPES)), axes)


def computed_place(draft: Draft, axis: Axis, others: Sequence[Axis] = ()) -> Place:
    """Gives a subscript that uses `axis`, and may use one of `others`."""
    file, name, extent = draft.file, axis.name, grouped(axis.extent)
    other = file.pick(others) if others else None
    step = file.pick((1, 2, 2, 3, 4))
    forms = {"block": 5, "within": 2, "reversed": 2, "strided": 2, "shifted": 2, "padded": 2, "shared": 1}
    match file.weighted({**forms, "gathered": 5, **({"sum": 2, "flat": 2, "after": 2} if other else {})}):
        case "block":
            size = block_size(draft)
            return Place(f"{name} // {size}", f"cdiv({axis.extent}, {size})")
        case "within":
            size = block_size(draft)
            return Place(f"{name} % {size}", size)
        case "reversed":
            return Place(f"{extent} - 1 - {name}", axis.extent)
        case "strided":
            return Place(f"{step} * {name} + {file.random.randrange(step)}", f"{step} * {extent}")
        case "shifted":
            # One in ten runs past the end.
            return Place(f"{name} + {step}", f"{extent} + {step}" if file.chance(0.9) else draft.dim("V"))
        case "padded" if file.chance(0.5):
            return Place(f"{name} - {step}", axis.extent, f"{name} >= {step}")
        case "padded":
            return Place(f"{name} + {step}", axis.extent, f"{name} + {step} < {axis.extent}")
        case "shared":
            draft.require(f"{draft.dim('G')} > 0")
            if file.chance(0.3):
                return Place(f"{name} % G", "G")
            return Place(f"{name} // G", f"cdiv({axis.extent}, G)")
        case "sum" if other:
            return Place(f"{name} + {other.name}", f"{extent} + {grouped(other.extent)}")
        case "flat" if other:
            return Place(f"{other.name} * {extent} + {name}", f"{grouped(other.extent)} * {extent}")
        case "after" if other:
            return Place(f"{loaded_index(draft, [other]).text} + {name}", f"{extent} + {draft.dim('V')}")
    return gathered_place(draft, [other, axis] if other and file.chance(0.3) else [axis], draft.dim("V"))


def gathered_place(draft: Draft, axes: Sequence[Axis], extent: str) -> Place:
    at = loaded_index(draft, axes).text
    return draft.file.weighted({
        Place(at, extent): 6,
        Place(f"clamp({at}, 0, {extent} - 1)", extent): 1,
        Place(f"{at} % {grouped(extent)}", extent): 1,
        Place(at, extent, f"{at} >= 0"): 1,
        Place(at, extent, f"{at} >= 0 and {at} < {extent}"): 2,
    })  # fmt: skip


def places_over(draft: Draft, axes: Sequence[Axis], scope: Sequence[Axis], computed: float) -> list[Place]:
    return [
        computed_place(draft, axis, [other for other in scope if other != axis])
        if draft.file.chance(computed)
        else Place(axis.name, axis.extent)
        for axis in axes
    ]


def guard_of(places: Sequence[Place]) -> str:
    return " and ".join(place.guard for place in places if place.guard)


def new_load(draft: Draft, scope: Sequence[Axis], type_: Type) -> Value:
    file = draft.file
    places = places_over(draft, some_axes(draft, scope), scope, computed=0.14)
    if places and file.chance(0.04):
        places.insert(file.random.randint(0, len(places)), Place(str(file.random.randrange(3)), "3"))
    if type_.is_packed and not places:
        places = [Place("1", "2")]
    array = draft.add("x", type_, [place.extent for place in places])
    if palette.sort_of(type_) != "bool" and file.chance(0.1):
        array.default = f"{type_.name}({palette.literal(file, palette.sort_of(type_)).text})"
    value = array.at(*(place.subscript for place in places))
    if not (guard := guard_of(places)):
        return value
    if type_ == BOOL:
        return Value(f"{guard} and {value.text}", BOOL)
    return Value(f"where({guard}, {value.text}, {type_.name}(1))", type_)


def load(draft: Draft, scope: Sequence[Axis], sort: Sort) -> Value:
    """Gives an element of a tensor that is there already, or of a new parameter."""
    file = draft.file
    extents = {axis.extent for axis in scope}
    fitting = [
        array
        for array in draft.arrays
        if palette.sort_of(array.type) == sort and extents.issuperset(array.shape) and _is_rectangular(array)
    ]
    if fitting and file.chance(0.5):
        array = file.pick(fitting)
        return array.at(*(_along(draft, scope, size) for size in array.shape))
    if sort != "bool" and scope and file.chance(0.04):
        code = palette.named(file.pick(("u2", "u4")))
        name, type_ = palette.table(file, sort, 1 << code.bits)
        return Value(f"{name}[{draft.input('code', code, scope[-2:]).text}]", type_)
    if sort == "int" and file.chance(0.1):
        # Decoding hides what a load does with spare bits and NaN codes.
        stored = new_load(draft, scope, palette.named(file.pick(("e3m2", "e2m3", "e4m3", "bool"))))
        return Value(f"bitcast(u8, {stored.text})", palette.named("u8"))
    return new_load(draft, scope, palette.any_type(file, sort))


def _is_rectangular(array: Array) -> bool:
    return not any(axis.span for axis in array.axes)


def _along(draft: Draft, scope: Sequence[Axis], size: str) -> str:
    name = draft.file.pick([axis.name for axis in scope if axis.extent == size])
    others = (f"{grouped(size)} - 1 - {name}", f"{name} // 2", f"({name} + 1) % {grouped(size)}")
    return draft.file.pick(others) if draft.file.chance(0.1) else name


def span_within(draft: Draft, extent: str, scope: Sequence[Axis]) -> str:
    """Gives a part of `0..extent` that may depend on the indices of `scope`, and on loaded values."""
    file = draft.file
    if not scope or file.chance(0.2):
        return file.pick((f"1..{extent}", f"0..{grouped(extent)} // 2", f"3..{grouped(extent)} - 1"))
    outer = file.pick(scope)
    match file.weighted({"causal": 3, "window": 2, "length": 4, "between": 2}):
        case "causal":
            return f"0..min({outer.name} + 1, {extent})"
        case "window":
            return f"max({outer.name} - {file.pick((1, 5, 20))}, 0)..min({outer.name} + 1, {extent})"
        case "length":
            return f"0..{length_within(draft, extent, outer)}"
    starts = draft.add("starts", file.pick((I32, I64)), [f"{grouped(outer.extent)} + 1"], Role.INPUT)
    return f"{starts.at(f'{outer.name} + 0').text}..{starts.at(f'{outer.name} + 1').text}"


def length_within(draft: Draft, extent: str, outer: Axis) -> str:
    length = loaded_index(draft, [outer]).text
    return draft.file.pick((length, f"{length} + 1", f"min({length}, {extent})"))
