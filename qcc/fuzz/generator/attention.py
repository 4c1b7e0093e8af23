"""Attention over a cache that may be paged and quantized, where each token has its own length."""

from __future__ import annotations

from qcc.fuzz.generator import loads, palette, statements
from qcc.fuzz.generator.draft import Array, Axis, Draft, Value
from qcc.fuzz.generator.expressions import call, infix, reduction
from qcc.fuzz.generator.loads import Place
from qcc.fuzz.generator.palette import named
from qcc.ir.types import F32, I32

_CACHE_TYPES = {"i8": 8, "e4m3": 2, "e5m2": 0.5, "f16": 1, "bf16": 1, "f32": 1, "u8": 0.5, "i4": 0.5}


def attention(draft: Draft) -> Array:
    file = draft.file
    token = draft.axis("m")
    heads, cached_heads = _heads(draft)
    width = Axis("d", str(file.pick((4, 16, 20, 32, 64)))) if file.chance(0.3) else draft.axis("d")
    rows = (token, *heads)
    cache = _Cache(draft, token, cached_heads)
    past = Axis("j", cache.capacity, f"0..{loads.loaded_index(draft, [token], 'i32').text} + 1")

    query = statements.source(draft, (*rows, width), named(file.pick(("f32", "f32", "bf16", "f16", "i8"))))
    if query.type == F32 and file.chance(0.3):
        query = statements.quantize(draft, query, named("i8"))
    key, key_scale = cache.entry("keys", width)
    if key_scale and file.chance(0.3):
        key, key_scale = infix(key, "*", key_scale), None
    score = reduction("dot", "d", query.element, key)
    if file.chance(0.25):
        score = reduction("sum", "d", infix(query.element, "*", key))
    score = infix(score, "*", key_scale or Value("0.125", F32))
    scores = draft.define("score", (*rows, past), score).element

    over = past.ranged if file.chance(0.3) else "j"
    if file.chance(0.8):
        peak = draft.define("peak", rows, reduction("max", over, scores)).element
        scores = draft.define("share", (*rows, past), call("exp", infix(scores, "-", peak))).element
    total = draft.define("total", rows, reduction("sum", over, scores)).element
    if file.chance(0.15):
        return draft.define("r", rows, total)
    value, value_scale = cache.entry("values", width)
    if value_scale and file.chance(0.3):
        value = infix(value, "*", value_scale)
    elif value_scale:
        scores = infix(scores, "*", value_scale)
        scores = draft.define("share", (*rows, past), scores).element if file.chance(0.5) else scores
    if file.chance(0.1):
        scores = palette.cast(file, named("u8"), infix(scores, "*", Value("255.0", F32)))
    return draft.define("p", (*rows, width), infix(reduction("dot", past.ranged, scores, value), "/", total))


def _heads(draft: Draft) -> tuple[tuple[Axis, ...], tuple[Place, ...]]:
    """Gives the query's axes of heads, and the subscripts that they make in the cache."""
    file = draft.file
    match file.weighted({"none": 1, "own": 2, "shared": 5, "two axes": 1.5}):
        case "none":
            return (), ()
        case "own":
            return (draft.axis("i"),), (Place("i", "I"),)
        case "two axes":
            return (draft.axis("i"), draft.axis("g")), (Place("i", "I"),)
    if file.chance(0.3):
        share = file.pick((2, 3, 4))
        return (Axis("i", f"{share} * {draft.dim('G')}"),), (Place(f"i // {share}", "G"),)
    draft.require(f"{draft.dim('G')} > 0 and {draft.dim('I')} % G == 0")
    return (draft.axis("i"),), (Place("i // (I // G)", "G"),)


class _Cache:
    def __init__(self, draft: Draft, token: Axis, heads: tuple[Place, ...]) -> None:
        self._draft, file = draft, draft.file
        sequence = Place(token.name, token.extent)
        if file.chance(0.4):
            sequence = Place(loads.loaded_index(draft, [token], "i32").text, draft.dim("S"))
        if file.chance(0.25):
            self.capacity = draft.dim("L")
            outer, inner = sequence, Place("j", "L")
        else:
            size = file.pick(("4", "16", "16", "32", "L", "L"))
            if size == "L":
                draft.require(f"{draft.dim('L')} > 0")
            table = draft.add("at", I32, [sequence.extent, draft.dim("R")])
            self.capacity = f"R * {size}"
            outer = Place(table.at(sequence.subscript, f"j // {size}").text, draft.dim("P"))
            inner = Place(f"j % {size}", size)
        self._places = [outer, *heads, inner] if file.chance(0.6) else [outer, inner, *heads]
        self._type = named(file.weighted(_CACHE_TYPES))

    def entry(self, stem: str, width: Axis) -> tuple[Value, Value | None]:
        """Gives an element of a new cache, and its row's scale if it has one."""
        places = [*self._places, Place(width.name, width.extent)]
        if self._draft.file.chance(0.1):
            places[-2:] = places[:-3:-1]
        element = loads.input_at(self._draft, stem, self._type, places)
        is_scaled = self._type.bits <= 8 and self._draft.file.chance(0.8)
        return element, loads.input_at(self._draft, "step", F32, self._places) if is_scaled else None
