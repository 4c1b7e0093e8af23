"""Attention over many queries, and other chains of two products, written as plain statements."""

from __future__ import annotations

from collections.abc import Sequence

from qcc.fuzz.generator import loads, statements
from qcc.fuzz.generator.draft import Array, Axis, Draft, Value
from qcc.fuzz.generator.expressions import call, infix, reduction
from qcc.fuzz.generator.loads import Place
from qcc.fuzz.generator.palette import named
from qcc.ir.types import F32, I8, Type

_FACTORS = {"f32": 5, "bf16": 1.5, "f16": 1, "i8": 4, "e4m3": 0.5}


def prefill(draft: Draft) -> Array:
    """Writes scores, a softmax or another row-wise step, and a product with the values."""
    file = draft.file
    if file.chance(0.45):
        # Inputs lean toward small sizes, which would seldom fill several tiles of queries.
        draft.require(f"{draft.dim('I')} > {file.pick((16, 32, 64, 64))}")
    if file.chance(0.2):
        return _two_products(draft)
    query, is_query_first = draft.axis("i"), file.chance(0.4)
    batch = [draft.short_axis("b", (1, 2))] if file.chance(0.4) else []
    heads, key_heads = _heads(draft)
    rows = (*batch, query, *heads) if is_query_first else (*batch, *heads, query)
    key, mask = _keys(draft, query, batch)
    outer, along = [Place(axis.name, axis.extent) for axis in batch], Place(key.name, key.extent)
    key_rows = [*outer, along, *key_heads] if is_query_first else [*outer, *key_heads, along]
    depth = draft.short_axis("d", (4, 8, 16, 20, 32, 64))
    width = depth if file.chance(0.6) else draft.short_axis("e", (4, 16, 24))

    type_ = named(file.weighted(_FACTORS))
    queries = statements.source(draft, (*rows, depth), type_).element
    score = reduction("dot", "d", queries, _factor(draft, "keys", type_, key_rows, depth))
    if type_ == I8 and file.chance(0.7):
        score = infix(
            infix(score, "*", draft.input("step", F32, rows)),
            "*",
            loads.input_at(draft, "step", F32, key_rows),
        )
    score = infix(score, "*", Value(file.pick(("0.125", "0.001")), F32))
    if mask and file.chance(0.3):
        score = draft.define("score", (*rows, key), score).element
    if mask:
        score = Value(f"where({mask}, {score.text}, -inf)", F32)
    shares, total = _softmax(draft, rows, key, draft.define("score", (*rows, key), score).element)

    if type_ == I8 and file.chance(0.6):
        codes = Value(f"{(name := file.pick(('u8', 'i8')))}({shares.text} * {name}.max)", named(name))
        shares = draft.define("q", (*rows, key), codes).element if file.chance(0.6) else codes
    value = reduction("dot", key.ranged, shares, _factor(draft, "values", type_, key_rows, width))
    return draft.define("p", (*rows, width), infix(value, "/", total) if total else value)


def _heads(draft: Draft) -> tuple[list[Axis], list[Place]]:
    """Gives the queries' axis of heads, if any, and the subscript that it makes in the keys."""
    file = draft.file
    match file.weighted({"none": 2, "own": 3, "fixed share": 3, "any share": 1}):
        case "none":
            return [], []
        case "own":
            head = draft.short_axis("a", (2, 3))
            return [head], [Place("a", head.extent)]
        case "fixed share":
            share, groups = file.pick((2, 3, 4)), draft.short_axis("g", (1, 2)).extent
            return [Axis("a", f"{share} * {groups}")], [Place(f"a // {share}", groups)]
    draft.require(f"{draft.dim('G')} > 0 and {draft.dim('A')} % G == 0")
    return [draft.axis("a")], [Place("a // (A // G)", "G")]


def _keys(draft: Draft, query: Axis, batch: Sequence[Axis]) -> tuple[Axis, str]:
    """Gives the axis of keys, which may be ragged, and the condition of a mask if there is one."""
    file = draft.file
    form = file.weighted({"all": 2, "mask": 3, "range": 5})
    if form == "all":
        return draft.axis("j"), ""
    match file.weighted({"first": 5, "last": 2, "scalar": 2, "loaded": 1.5}):
        case "first":
            key, last = Axis("j", query.extent), "i"
        case "last":
            key, last = draft.axis("j"), "J - I + i"
            draft.require("I <= J")
        case "scalar":
            key, last = Axis("j", f"{draft.dim('S')} + I"), "S + i"
            draft.require("S >= 0")
        case _:
            key, last = draft.axis("j"), f"{loads.loaded_index(draft, batch, 'i32').text} + i"
            draft.require("I <= J")
    if form == "range":
        return key._replace(span=f"0..{last} + 1"), ""
    window = f" and j > {last} - {file.pick((3, 20, 40))}" * file.chance(0.2)
    return key, f"j <= {last}{window}"


def _softmax(draft: Draft, rows: Sequence[Axis], key: Axis, scores: Value) -> tuple[Value, Value | None]:
    """Gives the weights of the values, and their sum unless they are divided by it already."""
    file, over = draft.file, key.ranged if draft.file.chance(0.3) else key.name
    if file.chance(0.85):
        scores = infix(scores, "-", draft.define("peak", rows, reduction("max", over, scores)).element)
    shares = draft.define("share", (*rows, key), call("exp", scores)).element
    total = draft.define("total", rows, reduction("sum", over, shares)).element
    if file.chance(0.3):
        return draft.define("share", (*rows, key), infix(shares, "/", total)).element, None
    return shares, total


def _factor(draft: Draft, stem: str, type_: Type, rows: Sequence[Place], along: Axis) -> Value:
    """Gives an element of a new parameter, whose last two axes may be swapped."""
    places = [*rows, Place(along.name, along.extent)]
    if draft.file.chance(0.2):
        places[-2:] = places[:-3:-1]
    return loads.input_at(draft, stem, type_, places)


def _two_products(draft: Draft) -> Array:
    file, type_ = draft.file, named(draft.file.weighted(_FACTORS))
    rows = [draft.short_axis("b", (2, 3))] * file.chance(0.25) + [draft.axis("i")]
    batch = [Place(axis.name, axis.extent) for axis in rows[:-1]]
    depth, hidden = draft.short_axis("d", (8, 20, 32)), draft.axis("j")
    width = draft.short_axis("e", (5, 32))
    factor_rows = [*batch, Place(hidden.name, hidden.extent)]
    x = statements.source(draft, (*rows, depth), type_).element
    first = reduction("dot", "d", x, _factor(draft, "keys", type_, factor_rows, depth))
    last = draft.define("t", (*rows, hidden), first)
    match file.weighted({"pointwise": 2, "normalize": 2, "quantize": 1 + 4 * (type_ == I8)}):
        case "pointwise":
            last = draft.define("t", last.axes, statements.grown(draft, last.axes, last.element, 1))
        case "normalize":
            size = reduction(file.pick(("max", "sum", "mean")), "j", call("abs", last.element))
            last = draft.define(
                "t", last.axes, infix(last.element, "/", draft.define("size", rows, size).element)
            )
        case "quantize":
            last = statements.quantize(draft, last, named("i8"))
    second = reduction("dot", "j", last.element, _factor(draft, "values", type_, factor_rows, width))
    return draft.define("p", (*rows, width), second)
