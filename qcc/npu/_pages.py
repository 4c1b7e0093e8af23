"""Paged caches of keys and values."""

from __future__ import annotations

import math
import sys
from typing import Any

from qcc.npu._dtypes import FLOAT32, FLOATS, FP8, HALVES, INDICES, INT8, INT16, INT32, INT64, UINT8
from qcc.npu._errors import choose, flag, invalid, number, refuse_given
from qcc.npu._groups import group_ends
from qcc.npu._library import Call, converted, quantized_by
from qcc.npu._operand import Given, Operand
from qcc.npu._operator import operator
from qcc.npu._plan import Plan, Result, blocks, like
from qcc.npu._steps import returning, zeros
from qcc.npu._table import lacks, tensors
from qcc.npu._views import Tensor

_CACHED = (*FLOATS, INT8, UINT8, INT16, INT32, *FP8)
_TILE_BYTES = 32  # in a row of an NZ tile


@operator("()", updates=("key_cache", "value_cache"))
@lacks("compress_lens compress_seq_offsets seq_lens")
@tensors(
    key=(_CACHED, "*T H D"),
    value=(_CACHED, "*T H E"),
    key_cache=("key", "..."),
    value_cache=("value", "..."),
    slot_mapping=(INDICES, "..."),
)
def npu_scatter_pa_kv_cache(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slot_mapping: Tensor,
    *,
    compress_lens: Tensor | None = None,
    compress_seq_offsets: Tensor | None = None,
    seq_lens: Tensor | None = None,
    cache_mode: str | None = "PA_NZ",
) -> Plan:
    """Writes each token's key and value to its slot, unless that is negative. Returns None."""
    slots = slot_mapping.of_shape(key.of_rank(3, 3).shape[:1])
    is_tiled = choose("cache_mode", cache_mode, ("Norm", "PA_NZ", None)) == "PA_NZ"
    keys, values = (_pieces(cache, new, is_tiled) for cache, new in ((key_cache, key), (value_cache, value)))
    return Plan(like(key_cache), _write(keys, values, slots, key, value).run)


def _pieces(cache: Operand, new: Operand, is_tiled: bool) -> Operand:
    """Views a cache as the kernels take it: (pages, pieces of a row, positions, values in a piece)."""
    pages, (_, heads, width) = cache.of_rank(4, 5).not_empty().shape[0], new.shape
    if not is_tiled:
        return cache.of_shape((pages, cache.shape[1], heads, width)).swapped(1, 2)
    piece, positions = _TILE_BYTES // cache.dtype.itemsize, cache.shape[-2]
    if width % piece:
        raise invalid("the width of a head", f"a multiple of {piece} with cache_mode='PA_NZ'", width)
    flat = pages, heads * width // piece, positions, piece
    cache.of_shape(flat, (pages, heads, width // piece, positions, piece), context=" with cache_mode='PA_NZ'")
    return cache.reshaped_in_place(*flat)


def _write(keys: Operand, values: Operand, slots: Operand, key: Operand, value: Operand) -> Call:
    if values.shape[::2] != keys.shape[::2]:
        raise invalid(
            values.name,
            f"of as many blocks and positions as {keys.name}, {keys.shape[::2]}",
            values.shape[::2],
        )
    key, value = (
        new.reshaped(*slots.shape, *cache.shape[1::2]) for new, cache in ((key, keys), (value, values))
    )
    return Call("write_pages", keys=keys, values=values, slot=slots, key=key, value=value)


@operator("()", updates=("key", "value"))
@tensors(
    key_cache=(_CACHED, "P S H D"),
    value_cache=(_CACHED, "P S G E"),
    block_tables=(INDICES, "B L"),
    seq_lens=("block_tables", "N"),
    key=("key_cache", "T H D"),
    value=("value_cache", "T G E"),
    seq_offset=("block_tables", "B"),
)
def npu_gather_pa_kv_cache(
    key_cache: Tensor,
    value_cache: Tensor,
    block_tables: Tensor,
    seq_lens: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    seq_offset: Tensor | None = None,
    is_seq_lens_cumsum: bool = False,
) -> Plan:
    """Reads the sequences from the caches into `key` and `value`, one after another. Returns None."""
    first, count = int(flag("is_seq_lens_cumsum", is_seq_lens_cumsum)), block_tables.not_empty().shape[0]
    lengths = seq_lens.of_shape((first + count,)).rows(first, first + count)
    ends = group_ends(lengths, sys.maxsize, counts=not first, may_end_early=True)
    caches = {"keys": key_cache.not_empty(), "values": value_cache}
    call = Call("read_pages", **caches, pages=block_tables, ends=ends, key=key, value=value, start=seq_offset)
    return Plan(like(key), call.run)


@operator("(Tensor, Tensor)", updates=("k_cache", "ckv_cache"), returned=("k_cache", "ckv_cache"))
@lacks("v")
@tensors(
    kv=(HALVES, "B 1 S W"),
    gamma=("kv", "C"),
    cos=("kv", "B 1 S 64 | B 1 1 64"),
    sin=("kv", "B 1 S 64 | B 1 1 64"),
    index=(INT64, "B S | N"),
    k_cache=(("kv", INT8, *FP8), "P Q L K"),
    ckv_cache=(("kv", INT8, *FP8), "P Q L V"),
    k_rope_scale=(FLOAT32, "K | 1"),
    c_kv_scale=(FLOAT32, "V | 1"),
    k_rope_offset=(FLOAT32, "K | 1"),
    c_kv_offset=(FLOAT32, "V | 1"),
)
def npu_kv_rmsnorm_rope_cache(
    kv: Tensor,
    gamma: Tensor,
    cos: Tensor,
    sin: Tensor,
    index: Tensor,
    k_cache: Tensor,
    ckv_cache: Tensor,
    *,
    k_rope_scale: Tensor | None = None,
    c_kv_scale: Tensor | None = None,
    k_rope_offset: Tensor | None = None,
    c_kv_offset: Tensor | None = None,
    v: Tensor | None = None,
    epsilon: float = 1e-5,
    cache_mode: str = "Norm",
    is_output_kv: bool = False,
) -> Plan:
    """Caches the norm of kv's first 512 columns, and `npu_interleave_rope` of its last 64.

    Returns both caches, and then with `is_output_kv` the rotated columns and the normalized ones.
    """
    mode = choose("cache_mode", cache_mode, ("Norm", "PA", "PA_BNSD", "PA_NZ", "PA_BLK_BNSD", "PA_BLK_NZ"))
    batch, _, length, _ = kv.shape
    pages, positions = k_cache.not_empty().shape[0], math.prod(k_cache.shape[1:3])
    latent, turning = kv.of_shape((batch, 1, length, 576)).columns(0, 512), kv.columns(512, 576)
    norm = Call(
        "normalize", x=latent, gamma=gamma.of_shape((512,)), eps=number("epsilon", epsilon), Y=FLOAT32.q
    )
    c, _ = norm.gives(like(latent, FLOAT32), Result(kv.shape[:3], FLOAT32))
    angles = {"cos": cos.broadcast_to(turning), "sin": sin.broadcast_to(turning)}
    k = Call("rotate_deinterleaved", x=turning, **angles, Y=FLOAT32.q).gives(like(turning, FLOAT32))
    slots = _slots(index, mode, batch, length, positions)

    def viewed(cache: Operand, width: int) -> Operand:
        cache.of_shape((batch, 1, positions, width) if mode == "Norm" else (pages, positions, 1, width))
        piece = _TILE_BYTES // cache.dtype.itemsize if mode.endswith("NZ") else width
        return cache.reshaped_in_place(pages, width // piece, positions, piece)

    def stored(
        x: Operand, plain: Operand, cache: Operand, scale: Operand | None, offset: Operand | None
    ) -> Any:
        if cache.type is kv.type:
            refuse_given(f"for a {cache.type} {cache.name}", **{"its scale": scale, "its offset": offset})
            return plain
        if not scale:
            raise invalid(f"the scale of {cache.name}", f"given for {cache.type}", None)
        return quantized_by(x, scale, offset, cache.type, SCALE="multiply_by")

    outputs = converted(k, kv.type), converted(c, kv.type)
    key = stored(k, outputs[0], k_cache, k_rope_scale, k_rope_offset)
    value = stored(c, outputs[1], ckv_cache, c_kv_scale, c_kv_offset)
    write = _write(viewed(k_cache, 64), viewed(ckv_cache, 512), slots, key, value)
    is_wanted = flag("is_output_kv", is_output_kv) and mode != "Norm"
    results, read = returning(*(each if is_wanted else zeros(like(each), kv) for each in outputs))

    def run(given: Given) -> Any:
        write.run(given)
        return read(given)

    return Plan(results, run)


def _slots(index: Operand, mode: str, batch: int, length: int, positions: int) -> Any:
    """Gives each token's slot. An index is a slot, a position in a sequence, or the first slot of a page."""
    if mode == "Norm":
        call = Call("slots_of", position=index.of_shape((batch, length)), length=positions)
    elif "BLK" in mode:
        pages = blocks(length, positions)
        first = index.of_shape((batch * pages,)).reshaped(batch, pages)
        call = Call("slots_in_pages", first=first, size=positions, length=length)
    else:
        return index.of_shape((batch * length,))
    return call.gives(Result((batch * length,), INT64))
