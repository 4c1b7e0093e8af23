"""Convolutions, searches, sums down columns, and products whose operands are looked up."""

from qcc.fuzz.generator import loads, palette, statements
from qcc.fuzz.generator.draft import Array, Axis, Draft, Value
from qcc.fuzz.generator.expressions import Scope, call, infix, number, reduction
from qcc.fuzz.generator.palette import named, sort_of
from qcc.ir.types import F32, I32, Type

_FACTORS = {"f32": 5, "bf16": 1, "i8": 4, "u8": 1, "e4m3": 0.5, "i16": 0.3}


def windowed(draft: Draft) -> Array:
    file = draft.file
    writers = {_convolution: 8, _search: 2, _columns: 1.5, _sparse: 1, _experts: 1.5, _batched: 1}
    writers |= {_kronecker: 1, _small_codes: 1.5, _vector_codes: 1.5, _taps: 1, _turned_residual: 1}
    return file.weighted(writers)(draft, named(file.weighted(_FACTORS)))


def _weight(draft: Draft, type_: Type, axes: list[Axis]) -> Value:
    return draft.input("w", named("i8") if type_.name == "u8" else type_, axes)


def _image(draft: Draft, type_: Type, sizes: list[str]) -> Array:
    """Adds a parameter, or a temporary that is computed from one and may be wider than its values."""
    file = draft.file
    image = statements.source(draft, [Axis(f"at{n}", size) for n, size in enumerate(sizes)], type_)
    match file.weighted({"given": 5, "wide": 2 * (sort_of(type_) == "int"), "cast": 1, "any": 1}):
        case "wide":
            value = infix(infix(image.element, "*", number(3)), "%", number(file.pick((13, 127, 251, 3001))))
        case "cast":
            value = palette.cast(file, named(file.weighted(_FACTORS)), infix(image.element, "/", number(3)))
        case "any":
            value = Scope(draft, image.axes).expression(sort_of(type_), 1, image.element)
        case _:
            return image
    return draft.define("t", image.axes, value)


def _convolution(draft: Draft, type_: Type) -> Array:
    """Writes a dense or depthwise convolution over one axis or two, in one of its usual wordings."""
    file, two = draft.file, draft.file.chance(0.5)
    places, stride = [draft.axis(name) for name in "ij"[: 1 + two]], file.pick((1, 1, 2))
    taps = [draft.short_axis(name, (1, 2, 3, 3, 5)) for name in ("di", "dj")[: 1 + two]]
    channel = draft.short_axis("c", (3, 8, 17))
    sizes = [f"{stride} * {place.extent} + {tap.extent}" for place, tap in zip(places, taps, strict=True)]
    spacing = file.pick(("", "", "", "2 * "))  # a dilated window may leave the image, and is then padded
    at = [f"{stride} * {place.name} + {spacing}{tap.name}" for place, tap in zip(places, taps, strict=True)]
    inside = " and ".join(f"{subscript} < {size}" for subscript, size in zip(at, sizes, strict=True))
    position = len(sizes) * file.chance(0.7)
    sizes.insert(position, channel.extent)
    at.insert(position, "c")
    x = _image(draft, type_, sizes).at(*at)
    if spacing:
        x = Value(f"where({inside}, {x.text}, {x.type.name}({file.pick((0, 0, 3))}))", x.type)
    is_dense = file.chance(0.75)
    if is_dense and file.chance(0.15):
        places.append(taps.pop())  # the result keeps this tap, so its rows overlap
    window = [*taps[:position], channel, *taps[position:]]
    columns = draft.axis("n") if is_dense else channel
    w = _weight(draft, type_, [columns, *window] if is_dense else window)
    if sort_of(type_) == "int" and file.chance(0.25):
        w = infix(w, *file.pick((("&", number(255)), ("&", number(15)), (">>", number(4)))))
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


def _vector_codes(draft: Draft, type_: Type) -> Array:
    """Multiplies bytes by a constant book of vectors with few levels, which may have signs and scales."""
    file, (m, n, k) = draft.file, map(draft.axis, "mnk")
    length, count, book = file.pick((4, 8, 8, 16)), file.pick((16, 256, 300)), file.name("book")
    levels = file.random.sample(range(-127, 128), file.pick((2, 3, 4, 8)))
    file.declarations.append(
        f"const {book}: i8[{count * length}] = {file.random.choices(levels, k=count * length)}"
    )
    code = draft.add("w", named("u16"), ["N", f"cdiv(K, {length})"]).at("n", f"k // {length}")
    w = Value(f"{book}[{code.text} % {count} * {length} + k % {length}]", named("i8"))
    if file.chance(0.5):
        signs = draft.add("s", named("u8"), ["N", "cdiv(K, 8)"]).at("n", "k // 8")
        w = infix(w, "*", Value(f"1 - 2 * ({signs.text} >> k % 8 & 1)", I32))
    x = draft.input("x", type_ if type_.name == "u8" else named("i8"), (m, k))
    if file.chance(0.4):
        return draft.define("p", (m, n), reduction("dot", "k", x, w))
    size = file.pick((16, 32, 32, 48))
    scale = draft.input("s", F32, (n, block := Axis("b", f"cdiv(K, {size})")))
    inner = reduction("dot", f"k in block(b, {size})", x, w)
    return draft.define("p", (m, n), reduction("dot", block.ranged, scale, inner))


def _taps(draft: Draft, type_: Type) -> Array:
    """Writes a depthwise convolution over time, whose weights have their taps last."""
    i, c, s = draft.axis("i"), draft.axis("c"), draft.short_axis("s", (2, 4, 8))
    x = draft.add("x", type_, [f"{i.extent} + {s.extent}", c.extent]).at("i + s", "c")
    return draft.define("p", (i, c), reduction("dot", s.ranged, x, _weight(draft, type_, [c, s])))


def _turned_residual(draft: Draft, type_: Type) -> Array:
    m, n, k = map(draft.axis, "mnk")
    product = reduction("dot", "k", draft.input("x", type_, (m, k)), _weight(draft, type_, [n, k]))
    return draft.define("p", (m, n), infix(draft.input("v", type_, (n, m)), "-", product))
