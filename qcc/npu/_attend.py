"""The arguments of attention, in all their layouts, as those of the op `attend`.

A layout names axes: B sequences, S positions, T the positions of all sequences, N heads, D a head's values,
and H the last two as one.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from qcc.npu._dtypes import BOOL, FLOAT32, FP8, HALVES, INT8, INT32, INT64, UINT8
from qcc.npu._errors import choose, integer, invalid, number, refuse_given, unimplemented
from qcc.npu._groups import checked_ends
from qcc.npu._library import Call
from qcc.npu._operand import Given, Operand, Reader, optional
from qcc.npu._plan import Result
from qcc.npu._steps import step
from qcc.npu._views import Array, Tensor

ENDLESS = 2**31 - 1
_MOST_SCORES = 1 << 21
_TRIANGLES = ((2048, 2048), (1, 2048, 2048), (1, 1, 2048, 2048))


class Attention:
    """Gathers the op's arguments. The methods are called in the order in which they stand."""

    def __init__(self, query: Operand, layout: str, heads: object) -> None:
        self.query = query.not_empty()
        self._layout, self._output = layout.partition("_")[0], layout.rpartition("_")[2]
        self.is_packed = "T" in self._layout
        self._q = self._by_position(query, integer("the number of heads", heads, 1))
        self.shape = self._q.shape[:3]
        self._arguments: dict[str, Any] = {}

    def set_keys(
        self,
        key: Tensor,
        value: Tensor,
        heads: object,
        table: Tensor = None,
        block_size: object = 0,
        query_rope: Tensor = None,
        key_rope: Tensor = None,
    ) -> None:
        """Takes the keys and the values. With `heads` None, their shapes tell how many they have."""
        (batch, length, query_heads), width = self.shape, self._q.shape[3]
        types = (self.query.type, INT8, *FP8) if self.query.type in HALVES else (self.query.type,)
        keys = Operand("key", key, (*types, INT32)).of_rank(3, 5).not_empty()
        if keys.type is INT32:
            raise unimplemented("attention on an int4 cache")
        if heads is None:
            heads = keys.shape[-1] // width if "H" in self._layout else keys.shape[self._layout.index("N")]
        self._heads = integer("num_key_value_heads", heads, 0) or query_heads
        if query_heads % self._heads:
            raise invalid("the heads of key", f"a divisor of the {query_heads} of query", self._heads)
        self._table = optional("block_table", table, (INT32,))
        k, v = self._cache(keys), self._cache(Operand("value", value, (keys.type,)).not_empty())
        if self._table and (block_size != k.shape[3] or k.shape[3] % 16 or k.shape[3] > 1024):
            raise invalid(
                "block_size", f"the cache's, {k.shape[3]}, and a multiple of 16 up to 1024", block_size
            )
        if not self._table and k.shape[0] != batch:
            raise keys.bad_shape(f"that of {batch} sequences, like query")
        self._has_rope = query_rope is not None or key_rope is not None
        if self._has_rope:
            rope = Operand(
                "query_rope", query_rope, (self.query.type,) if self.query.type in HALVES else HALVES
            )
            q_rope = self._by_position(rope, query_heads)
            k_rope = self._cache(Operand("key_rope", key_rope, (rope.type,)))
            if q_rope.shape[:3] != self.shape:
                raise rope.bad_shape("that of query, but for a head's width")
        elif self.query.type in (INT8, *FP8):
            raise unimplemented("quantized queries without query_rope")
        else:
            q_rope = _blank(Result((*self.shape, 0), self.query.type))
            k_rope = _blank(Result((*k.shape[:2], 1, k.shape[3], 0), self.query.type))
        for name, cache in (("value", v), ("key_rope", k_rope)):
            if (cache.shape[0], cache.shape[3]) != (k.shape[0], k.shape[3]):
                raise invalid(name, "of as many positions as key", f"{cache.shape[0]} x {cache.shape[3]}")
        for name, queries, cache in (("q", self._q, k), ("q_rope", q_rope, k_rope)):
            if queries.shape[3] != cache.shape[2] * cache.shape[4]:
                raise invalid(
                    f"the width of a head of {cache.name}",
                    str(queries.shape[3]),
                    cache.shape[2] * cache.shape[4],
                )
            self._arguments[name] = queries.reshaped(batch * length, query_heads, *cache.shape[2::2])
        self._arguments |= {"k": k, "v": v, "k_rope": k_rope, "Y": q_rope.type.q}

    def set_lengths(self, **listed: Sequence[int] | None) -> None:
        """Takes the lengths of the queries and of the keys, by the names under which each call has them."""
        names, (queries, _) = list(listed), listed.values()
        (batch, length, _), table, positions = self.shape, self._table, self._arguments["k"].shape[3]
        needed = self.is_packed, self.is_packed or table
        for (name, lengths), is_needed in zip(listed.items(), needed, strict=True):
            if is_needed and (lengths is None or not len(lengths)):
                raise invalid(name, "given for packed sequences, and for the keys of a paged cache", lengths)
        self._sequences = count = len(queries) if queries is not None and self.is_packed else batch
        if table and table.of_rank(2, 2).shape[0] < count:
            raise table.bad_shape(f"({count}, L), a row for each sequence")
        self._most_keys = positions * (table.shape[1] if table else 1)
        present = {name: lengths is not None for name, lengths in listed.items()}

        def spans(given: Given) -> Array:
            query_lengths, key_lengths = (given[name] if present[name] else () for name in names)
            if self.is_packed:
                of_queries = _in_turn(names[0], query_lengths, count, length, may_end_early=False)
            else:
                of_queries = np.arange(count) * length, _each(names[0], query_lengths, count, length)
            if self.is_packed and not table:
                of_keys = _in_turn(names[1], key_lengths, count, positions, may_end_early=True)
            else:
                of_keys = np.zeros(count, np.int64), _each(names[1], key_lengths, count, self._most_keys)
            return np.stack([*of_queries, *of_keys], 1)

        self._arguments["span"] = step(spans, Result((count, 4), INT64))
        if table:
            self._arguments["pages"] = table.rows(0, count)
        else:
            own_page = not self.is_packed
            self._arguments["pages"] = step(
                lambda _: np.arange(count, dtype=np.int32) * own_page, Result((count, 1), INT32)
            )

    def set_mask(
        self, atten_mask: Tensor, mode: object, before: object, after: object, has_decoding_rules: bool = True
    ) -> None:
        """Takes the mask. Modes 2 to 4 only check its shape, as the device takes it to be a triangle."""
        if mode in range(5, 10):
            raise unimplemented(f"sparse_mode={mode}")
        mode = choose("sparse_mode", mode, range(5))
        mask = optional("atten_mask", atten_mask, (BOOL, INT8, UINT8))
        is_decoding = has_decoding_rules and self.shape[1] == 1 and not (self.is_packed or self._has_rope)
        if mode and not mask and not is_decoding:
            raise invalid("atten_mask", f"given with sparse_mode={mode}", None)
        band = integer("the tokens before", before), integer("the tokens after", after)
        if not mask or mode == 1 or (mode == 0 and is_decoding):
            band = ENDLESS, ENDLESS
        elif mode in (2, 3):
            band = ENDLESS, 0
        self._arguments |= {
            "before": min(band[0], ENDLESS),
            "after": min(band[1], ENDLESS),
            "from_last": mode >= 3,
        }
        sequences, (_, length, heads) = self._sequences, self.shape
        if not mask or mode >= 2:
            if mask:
                mask.of_shape(*_TRIANGLES, context=f" with sparse_mode={mode}")
            self._arguments["mask"] = _blank(Result((sequences, heads, 0, 0), UINT8))
            return
        mask = mask.of_rank(2, 4).read_as(UINT8)
        if mask.rank == 2 and is_decoding:
            mask = mask.reshaped(mask.shape[0], 1, 1, mask.shape[1])
        elif mask.rank < 4:
            mask = mask.reshaped(math.prod(mask.shape[:-2]), 1, *mask.shape[-2:])
        if mask.shape[0] not in (1, sequences) or mask.shape[1] not in (1, heads):
            raise mask.bad_shape(f"that of 1 or {sequences} sequences, and 1 or {heads} heads")
        if not self.is_packed and (mask.shape[2] < length or mask.shape[3] < self._most_keys):
            raise mask.bad_shape(f"that of at least {length} queries and {self._most_keys} keys")
        self._arguments |= {"mask": mask.spread(sequences, heads, *mask.shape[2:]), "MASKED": 1}

    def set_scales(
        self, k_scale: Operand | None, v_scale: Operand | None, q_scale: Operand | None = None
    ) -> None:
        """Takes the scales of quantized keys, values and queries."""
        k, v = self._arguments["k"], self._arguments["v"]
        is_quantized = self.query.type not in HALVES
        if k.type in HALVES:
            refuse_given(f"for {k.type} keys", **{"the scale of key": k_scale, "the scale of value": v_scale})
        elif not (k_scale and v_scale):
            raise invalid("the scales of key and value", f"given for {k.type}", None)
        else:
            self._arguments["v_scale"] = self._by_channel(v_scale, v)
            if is_quantized:
                self._arguments["head_scale"] = (
                    k_scale.of_type(FLOAT32).of_shape((1,), (self._heads,)).vector(self._heads)
                )
            else:
                self._arguments["k_scale"] = self._by_channel(k_scale, k)
        if is_quantized != bool(q_scale):
            raise invalid("the scale of query", "given just if query is quantized", q_scale and "a tensor")
        if q_scale:
            axes = self._layout.replace("H", "ND").replace("D", "")
            sizes = dict(zip("BSNT", (*self.shape, self.shape[1]), strict=True))
            q_scale.of_shape(tuple(sizes[axis] for axis in axes))
            self._arguments["q_scale"] = q_scale.arranged(axes, "TN" if self.is_packed else "BSN").matrix()

    def results(self, scale: object, sink: Operand | None) -> tuple[Operand, Operand, Operand, Operand]:
        """Gives the output in its layout, and the lse, the peak and the sum for each query and head."""
        (batch, length, heads), v = self.shape, self._arguments["v"]
        call = Call(
            "attend", **self._arguments, scale=number("scale", scale), sink=sink and sink.of_shape((heads,))
        )
        rows, dtype = (batch * length, heads), self._arguments["q_rope"].type
        statistics = [Result(rows, FLOAT32)] * 3
        run = _in_parts(call, Result((*rows, *v.shape[2::2]), dtype), *statistics)
        y, lse, peak, total = step(
            run, Result((*self.shape[self.is_packed :], v.shape[2] * v.shape[4]), dtype), *statistics
        )
        y = y.arranged("TND" if self.is_packed else "BSND", self._output.replace("H", "ND")).dense()
        if "H" in self._output:
            y = y.reshaped(*y.shape[:-2], heads * y.shape[-1])
        return y, lse, peak, total

    def by_head(self, statistic: Operand) -> Any:
        batch, length, heads = self.shape
        shape = (length, heads, 8) if self.is_packed else (batch, heads, length, 8)
        return Call("by_head", x=statistic, span=self._arguments["span"]).gives(Result(shape, FLOAT32))

    def _by_position(self, x: Operand, heads: int) -> Operand:
        """Views a tensor of the input's layout as BSND."""
        layout = self._layout
        x.of_rank(len(layout), len(layout))
        if "H" in layout and x.shape[-1] % heads == 0:
            x, layout = x.reshaped(*x.shape[:-1], heads, x.shape[-1] // heads), layout.replace("H", "ND")
        if "H" in layout or x.shape[layout.index("N")] != heads:
            raise x.bad_shape(f"{self._layout} with {heads} heads")
        if self.is_packed:
            x, layout = x.reshaped(1, *x.shape), "B" + layout.replace("T", "S")
        return x.arranged(layout, "BSND")

    def _cache(self, x: Operand) -> Operand:
        """Views keys or values as (pages, heads, pieces of a row, positions, values in a piece)."""
        heads = self._heads
        if not self._table:
            x = self._by_position(x, heads).swapped(1, 2)
        elif x.of_rank(3, 5).rank == 3 and x.shape[2] % heads == 0:
            x = x.reshaped(*x.shape[:2], heads, x.shape[2] // heads).swapped(1, 2)
        elif x.rank == 3 or x.shape[1] != heads:
            raise x.bad_shape(
                f"(blocks, block_size, {heads} * D), (blocks, {heads}, block_size, D) or NZ tiles"
            )
        return x if x.rank == 5 else x.reshaped(*x.shape[:2], 1, *x.shape[2:])

    def _by_channel(self, scale: Operand, cache: Operand) -> Operand:
        shape = self._heads, *cache.shape[2::2]
        if math.prod(scale.shape) not in (1, math.prod(shape)):
            raise scale.bad_shape(f"of one value, or one for each of the {math.prod(shape)} channels")
        return (
            scale.reshaped(1, 1, 1).spread(*shape) if math.prod(scale.shape) == 1 else scale.reshaped(*shape)
        )


def _in_parts(call: Call, *results: Result) -> Reader:
    """Runs the op on a few queries at a time, since it holds all their scores."""
    tokens, heads = results[0].shape[:2]

    def run(given: Given) -> list[Tensor]:
        arguments = call.arguments(given)
        outputs = [result.empty(arguments["q"]) for result in results]
        count = max(1, _MOST_SCORES // (heads * int(arguments["span"][:, 3].max(initial=1))))
        for start in range(0, tokens, count):
            part = slice(start, start + count)
            queries = {name: arguments[name][part] for name in arguments.keys() & {"q", "q_rope", "q_scale"}}
            call.run_on(arguments | queries, start=start, out=tuple(output[part] for output in outputs))
        return outputs

    return run


def _blank(result: Result) -> Any:
    """Stands for a part that a call lacks, and which has no elements."""
    return step(lambda _: np.empty(result.shape, result.type.storage), result)


def _in_turn(
    name: str, ends: Sequence[int], count: int, total: int, may_end_early: bool
) -> tuple[Array, Array]:
    """Gives the starts and the lengths of sequences that follow each other."""
    if len(ends) != count:
        raise invalid(f"the length of {name}", str(count), len(ends))
    edges = np.array([0, *checked_ends(name, list(map(int, ends)), total, False, may_end_early)], np.int64)
    return edges[:-1], np.diff(edges)


def _each(name: str, given: Sequence[int], count: int, most: int) -> Array:
    """Gives the length of each sequence, from a list that may have more, one for all, or none."""
    lengths = list(map(int, given))[:count] or [most]
    if len(lengths) not in (1, count) or not 0 <= min(lengths) <= max(lengths) <= most:
        raise invalid(name, f"a length in 0..{most} for each of the {count} sequences", lengths)
    return np.broadcast_to(np.array(lengths, np.int64), count)
