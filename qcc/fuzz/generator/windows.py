"""Convolutions, searches, sums down columns, and products whose operands are looked up."""

from qcc.fuzz.generator import loads, statements
from qcc.fuzz.generator.draft import Array, Axis, Draft, Value
from qcc.fuzz.generator.expressions import call, infix, reduction
from qcc.fuzz.generator.palette import named
from qcc.ir.types import F32, Type

_FACTORS = {"f32": 5, "bf16": 1, "i8": 4, "u8": 1, "e4m3": 0.5, "i16": 0.3}


def windowed(draft: Draft) -> Array:
    file = draft.file
    writers = {_convolution: 6, _search: 2, _columns: 1.5, _sparse: 1, _experts: 1.5, _batched: 1}
    writers |= {_kronecker: 1, _small_codes: 1.5, _taps: 1, _turned_residual: 1}
    return file.weighted(writers)(draft, named(file.weighted(_FACTORS)))


def _weight(draft: Draft, type_: Type, axes: list[Axis]) -> Value:
    return draft.input("w", named("i8") if type_.name == "u8" else type_, axes)


def _convolution(draft: Draft, type_: Type) -> Array:
    """Writes a dense or depthwise convolution over one axis or two, in one of its usual wordings."""
    file, two = draft.file, draft.file.chance(0.5)
    places, stride = [draft.axis(name) for name in "ij"[: 1 + two]], file.pick((1, 1, 2))
    taps = [draft.short_axis(name, (1, 2, 3, 3, 5)) for name in "rs"[: 1 + two]]
    channel = draft.short_axis("c", (3, 8, 17))
    sizes = [f"{stride} * {place.extent} + {tap.extent}" for place, tap in zip(places, taps, strict=True)]
    at = [f"{stride} * {place.name} + {tap.name}" for place, tap in zip(places, taps, strict=True)]
    position = len(sizes) * file.chance(0.7)
    sizes.insert(position, channel.extent)
    at.insert(position, "c")
    x = draft.add("x", type_, sizes).at(*at)
    is_dense = file.chance(0.75)
    window = [*taps[:position], channel, *taps[position:]]
    columns = draft.axis("n") if is_dense else channel
    w = _weight(draft, type_, [columns, *window] if is_dense else window)
    *outer, last = [axis.ranged for axis in (window if is_dense else taps)]
    match file.weighted({"dot": 2, "sum": 1, "nested": 2 * bool(outer)}):
        case "dot":
            value = reduction("dot", ", ".join([*outer, last]), x, w)
        case "sum":
            value = reduction("sum", ", ".join([*outer, last]), infix(x, "*", w))
        case _:
            value = reduction("sum", ", ".join(outer), reduction("dot", last, x, w))
    return draft.define("p", [*places[:position], columns, *places[position:]], value)


def _search(draft: Draft, type_: Type) -> Array:
    file, (m, n, k) = draft.file, map(draft.axis, "mnk")
    x, w = statements.source(draft, (m, k), type_).element, _weight(draft, type_, [n, k])
    difference = infix(x, "-", w)
    distance = (
        reduction("sum", "k", call("abs", difference)) if file.chance(0.3) else reduction("dot", "k", x, w)
    )
    score = infix(draft.input("s", F32, [n]), "-", distance) if file.chance(0.5) else distance
    return draft.define("p", (m,), reduction(file.pick(("argmin", "argmax", "max", "sum")), "n", score))


def _columns(draft: Draft, type_: Type) -> Array:
    file, (m, n, k) = draft.file, map(draft.axis, "mnk")
    row = loads.gathered_place(draft, (m, k), draft.dim("V")) if file.chance(0.5) else None
    x = (
        draft.add("w", type_, ["V", "N"]).at(row.subscript, "n")
        if row
        else draft.input("x", type_, (m, k, n))
    )
    return draft.define("p", (m, n), reduction(file.pick(("sum", "sum", "max")), k.ranged, x))


def _sparse(draft: Draft, type_: Type) -> Array:
    m, n, j = map(draft.axis, "mnj")
    place = draft.input("s", named("u2"), (n, j))
    x = draft.add("x", type_, ["M", "2 * J + 4"]).at("m", f"j // 2 * 4 + {place.text}")
    return draft.define("p", (m, n), reduction("dot", "j", x, _weight(draft, type_, [n, j])))


def _experts(draft: Draft, type_: Type) -> Array:
    (m, n, k), slot = map(draft.axis, "mnk"), draft.short_axis("a", (1, 2, 3))
    expert = loads.gathered_place(draft, (m, slot), draft.short_axis("e", (2, 5)).extent)
    w = draft.add("w", type_, [expert.extent, "N", "K"]).at(expert.subscript, "n", "k")
    products = draft.define("t", (m, slot, n), reduction("dot", "k", draft.input("x", type_, (m, k)), w))
    return draft.define(
        "p", (m, n), reduction("dot", "a", draft.input("gate", F32, (m, slot)), products.element)
    )


def _batched(draft: Draft, type_: Type) -> Array:
    batch, (m, n, k) = draft.axis("b"), (draft.short_axis(name, (2, 3, 8, 20)) for name in "mnk")
    factors = draft.input("x", type_, (batch, m, k)), draft.input("v", type_, (batch, k, n))
    return draft.define("p", (batch, m, n), reduction("dot", "k", *factors))


def _kronecker(draft: Draft, type_: Type) -> Array:
    """Multiplies each block of a row by one matrix."""
    file, m, size = draft.file, draft.axis("m"), draft.file.pick((4, 8, 16, 24))
    n, k = Axis("n", f"{size} * {draft.dim('B')}"), Axis("k", str(size))
    x = draft.add("x", type_, ["M", n.extent]).at("m", f"n // {size} * {size} + k")
    w = draft.add("w", type_, [k.extent] * 2).at(*file.pick(((f"n % {size}", "k"), ("k", f"n % {size}"))))
    return draft.define("p", (m, n), reduction("dot", k.ranged, x, w))


def _small_codes(draft: Draft, type_: Type) -> Array:
    """Multiplies by codes that are scaled, or are looked up in a short table that is an argument."""
    file, (m, n, k) = draft.file, map(draft.axis, "mnk")
    w = draft.input("w", named(file.pick(("u2", "u4", "u4"))), (n, k))
    if file.chance(0.6):
        w = draft.add("s", type_, [str(file.pick((16, 16, 20)))]).at(w.text)
    else:
        w = infix(w, "*", draft.add("s", F32, ["N", "cdiv(K, 32)"]).at("n", "k // 32"))
    return draft.define("p", (m, n), reduction("dot", "k", draft.input("x", type_, (m, k)), w))


def _taps(draft: Draft, type_: Type) -> Array:
    """Writes a depthwise convolution over time, whose weights have their taps last."""
    i, c, s = draft.axis("i"), draft.axis("c"), draft.short_axis("s", (2, 4, 8))
    x = draft.add("x", type_, [f"{i.extent} + {s.extent}", c.extent]).at("i + s", "c")
    return draft.define("p", (i, c), reduction("dot", s.ranged, x, _weight(draft, type_, [c, s])))


def _turned_residual(draft: Draft, type_: Type) -> Array:
    m, n, k = map(draft.axis, "mnk")
    product = reduction("dot", "k", draft.input("x", type_, (m, k)), _weight(draft, type_, [n, k]))
    return draft.define("p", (m, n), infix(draft.input("v", type_, (n, m)), "-", product))
