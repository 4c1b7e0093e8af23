"""Memory accesses, spans, gathers and horizontal reductions, beside their meaning in NumPy."""

from dataclasses import replace

import numpy as np

from qcc.ir import loops
from qcc.ir.expr import Expr, Kind, cast, const, intrinsic, maximum, minimum, unequal, where
from qcc.ir.types import BOOL, F16, F32, I32, I64, U8, U16, integer
from tests.codegen.building import DTYPES, Case, buffers_for, get, kernel, length, loop, put, random_bits


def _held(element):
    return {F16: np.float32, F32: np.float32, I64: np.int64}.get(element, np.int32)


def _reads(element, lanes):
    """From bytes, one past an aligned address: as scalars, as guarded scalars, and as vectors."""
    count, size = 64 * lanes, element.bits // 8
    raw = random_bits(np.uint8, count * size + 1)
    values = raw[1:].view(DTYPES[element]).astype(_held(element))
    expected = np.stack([values, np.append(values[1:], values.dtype.type(0)), values])
    source, out = buffers = buffers_for(raw, expected)
    total = (length(0) - 1) // size

    def read(i, *span, vector=False):
        return get(source, i * size + 1, *span, vector=vector, element=element)

    body = (
        loop(total, lambda i: [put(out, i, read(i)), put(out, i + count, read(i + 1, i + 1 < total))]),
        loop(
            total // lanes,
            lambda i: [put(out, i * lanes + 2 * count, read(i * lanes, vector=True), vector=True)],
        ),
    )
    return Case(kernel(buffers, *body), [raw, np.zeros_like(expected)], expected, element != F16)


def _widened_u16(lanes, widened, meaning):
    values = random_bits(np.int16, 4 * lanes)
    expected = meaning(values)
    source, out = buffers = buffers_for(values, expected)

    def widen(i):
        return [put(out, i * lanes, widened(get(source, i * lanes, vector=True)), vector=True)]

    return Case(kernel(buffers, loop(length(0) // lanes, widen)), [values, np.ones_like(expected)], expected)


def _writes(element, lanes):
    count = 64 * lanes
    values = random_bits(_held(element), count)
    if element == F16:
        values = np.float32(np.random.default_rng(0).normal(size=count) * 2.0 ** (np.arange(count) % 48 - 28))
    expected = np.stack([values] * 3).astype(DTYPES[element])
    source, out = buffers = buffers_for(values, expected)

    def write(at, row, vector):
        return [put(out, at + row * count, get(source, at, vector=vector), vector=vector, element=element)]

    def nontemporal(at):
        return [replace(write(at, 2, True)[0], nontemporal=at < count // 2)]

    body = (
        loop(length(0) // lanes, lambda i: nontemporal(i * lanes)),
        *nontemporal(const(1)),  # where it is not aligned
        loops.StoreFence(),
        loop(length(0), lambda i: write(i, 0, False)),
        loop(length(0) // lanes, lambda i: write(i * lanes, 1, True)),
    )
    return Case(kernel(buffers, *body), [values, np.zeros_like(expected)], expected)


def _partial_reads(element, lanes):
    """A window slides onto and off each start and each end of an array."""
    values = random_bits(DTYPES[element], lanes)
    expected = np.zeros((2, lanes + 1, 2 * lanes + 1, lanes), _held(element))
    for side, width, place, lane in np.ndindex(expected.shape):
        if 0 <= (at := place - lanes + lane) < width:
            expected[side, width, place, lane] = values[at + side * (lanes - width)]
    source, out = buffers = buffers_for(values, expected)

    def window(turn):
        side, width, place = (
            turn // (lanes + 1) // (2 * lanes + 1),
            turn // (2 * lanes + 1) % (lanes + 1),
            turn % (2 * lanes + 1),
        )
        start = place - lanes
        first, end = (minimum(maximum(bound - start, 0), lanes) for bound in (0, width))
        end = where(width > 0, end, 0)  # so that it may come before the first
        value = get(source, start + side * (lanes - width), first, end, vector=True, element=element)
        return [put(out, turn * lanes, value, vector=True)]

    body = loop(length(1) * (expected[0].size // lanes), window)
    return Case(kernel(buffers, body), [values, np.ones_like(expected)], expected, element != F16)


def _stored(values, element):
    """The bytes that hold `values`."""
    if not element.is_packed:
        return values.astype(DTYPES[element]).view(np.uint8)
    return np.packbits(np.uint8(values[:, None] >> np.arange(element.bits) & 1), bitorder="little")


def _partial_writes(element, lanes):
    """Each count, and then none given, in a row of its own; then each count up against the array's end."""
    values = (
        np.float32(np.arange(lanes) - 2.7) if element in (F16, F32) else random_bits(_held(element), lanes)
    )
    width = lanes * 8 + 3
    before = random_bits(np.uint8, lanes + 3, width, seed=1)
    expected = before.copy()
    for count in range(lanes + 2):
        stored = _stored(values[:count], element)
        expected[count, : len(stored)] = stored
    expected[-1, -len(stored) :] = stored
    source, out = buffers = buffers_for(values, before)

    def write(offset, count=None):
        return put(out, offset, get(source, 0, vector=True), count, vector=True, element=element)

    def at_the_end(count):
        return write(before.size - (count * element.bits + 7) // 8, count)

    body = loop(length(0) + 1, lambda count: [write(count * width, count), at_the_end(count)])
    return Case(kernel(buffers, body, write((lanes + 1) * width)), [values, before], expected)


def _gathers(element, stored_as, offsets, lanes):
    """Offsets count the buffer's elements, and may be negative. Those that are masked off point far away."""
    random, count = np.random.default_rng(0), 16 * lanes
    raw = random_bits(DTYPES[stored_as], 40)
    last = (raw.nbytes - element.bits // 8) // raw.itemsize
    at, mask = (
        np.append(random.integers(0, last, count - 2), [0, last]),
        random.integers(0, 4, count, np.int32),
    )
    mask[:lanes], mask[-lanes:] = 0, 1
    values = [np.frombuffer(raw.tobytes(), DTYPES[element], 1, place * raw.itemsize)[0] for place in at]
    expected = np.where(mask, np.array(values).astype(_held(element)), 0)
    at = np.where(mask, at - 7, random.choice([-1000, 1000, offsets.max], count)).astype(DTYPES[offsets])
    source, places, flags, out = buffers = buffers_for(raw, at, mask, expected)

    def gather(i):
        steps, wanted = (get(buffer, i * lanes, vector=True) for buffer in (places, flags))
        value = loops.gather(loops.MemoryAccess(source, element, True), const(7), steps, unequal(wanted, 0))
        return [put(out, i * lanes, value, vector=True)]

    body = loop(length(1) // lanes, gather)
    return Case(kernel(buffers, body), [raw, at, mask, np.ones_like(expected)], expected, element != F16)


def _transpose(lanes):
    values, before = (
        random_bits(np.uint8, lanes, 4 * lanes + 5),
        random_bits(np.int32, lanes, lanes + 2, seed=1),
    )
    expected = before.copy()
    expected[:, 2:] = values[::-1, 5:].copy().view(np.int32).T
    source, out = buffers = buffers_for(values, before)
    strides = [loops.setting(loops.Setting("stride", slot, 0)) for slot in (0, 1)]
    move = loops.Transpose(out, const(2), strides[1], source, strides[0] * (lanes - 1) + 5, -strides[0])
    return Case(kernel(buffers, move), [values, before], expected)


def _columns(element, lanes):
    """Blocks that end with the array, so that a read beyond them faults."""
    width = 32 * lanes // element.bits
    values = random_bits(DTYPES[element], lanes, width + 3)
    shapes = np.int64([(lanes, width), (1, 1), (lanes - 1, width), (lanes, width - 1), (2, 3)])
    expected = np.zeros((len(shapes), width, lanes), values.dtype)
    for block, (rows, columns) in zip(expected, shapes, strict=True):
        block[:columns, :rows] = values[-rows:, -columns:].T
    source, sizes, out = buffers = buffers_for(values, shapes, expected)

    def move(i):
        rows, columns, block = get(sizes, 2 * i), get(sizes, 2 * i + 1), loops.Buffer("block", element)
        start = (lanes + 1 - rows) * (width + 3) - columns
        yield loops.Local(block, width * lanes)
        yield loops.PartialTranspose(block, source, start, const(width + 3), rows, columns)
        yield loop(const(width * lanes), lambda at: [put(out, i * width * lanes + at, get(block, at))])

    return Case(kernel(buffers, loop(length(1), move)), [values, shapes, np.ones_like(expected)], expected)


def _horizontal(reduction, type_, lanes):
    values = random_bits(DTYPES[type_], 64, lanes)
    if type_ == F32:
        values = np.random.default_rng(0).normal(size=values.shape).astype(np.float32)
        values[0] = -0.0
    reduced = values
    while reduced.shape[1] > 1:
        reduced = {"sum": np.add, "min": np.minimum, "max": np.maximum}[reduction](*np.hsplit(reduced, 2))
    source, out = buffers = buffers_for(values, reduced)
    body = loop(
        length(0), lambda i: [put(out, i, loops.across(reduction, get(source, i * lanes, vector=True)))]
    )
    return Case(kernel(buffers, body), [values, np.ones_like(reduced)], reduced)


def _permutes(type_, lanes):
    """By lane numbers that are read, of which only the low bits count; by constant ones; and a splat."""
    values, picks = random_bits(DTYPES[type_], 8, lanes), random_bits(np.int32, 8, lanes, seed=1)
    fixed = picks[0] % lanes
    rows = np.take_along_axis(values, picks % lanes, 1), values[:, fixed], values[:, [0] * lanes]
    expected = np.stack(rows, axis=1)
    source, lane_numbers, out = buffers = buffers_for(values, picks, expected)

    def permutes(i):
        choices = get(lane_numbers, i * lanes, vector=True), loops.vector(tuple(fixed.tolist()))
        results = [
            Expr(Kind.PERMUTE, type_, (get(source, i * lanes, vector=True), choice)) for choice in choices
        ]
        for row, value in enumerate([*results, loops.splat(get(source, i * lanes))]):
            yield put(out, (i * 3 + row) * lanes, value, vector=True)

    return Case(kernel(buffers, loop(length(0), permutes)), [values, picks, np.ones_like(expected)], expected)


def _constant_lanes(type_, lanes):
    """A constant mask chooses among shuffled vectors, constants and scalars, alone and with another mask."""
    values = random_bits(DTYPES[type_], 3, lanes)
    picks, mask = random_bits(np.uint8, 2, lanes) % lanes, np.arange(lanes) % 3 == 1
    a, b, c = values
    mixed = np.where(mask, a[picks[0]], b[picks[1]])
    rows = mixed, np.where(~mask, mixed, c[0]), np.where(mask, c, b), np.where(mask & (a < b), a, b)
    expected = np.stack(rows)
    source, out = buffers = buffers_for(values, expected)
    x, y = (get(source, row * lanes, vector=True) for row in (0, 1))
    z = Expr(Kind.VECTOR, type_, (), tuple(const(value, type_).attr for value in c))
    inside, outside = (Expr(Kind.VECTOR, BOOL, (), tuple(map(int, flags))) for flags in (mask, ~mask))
    orders = [loops.vector(tuple(row)) for row in picks.tolist()]
    both = where(inside, *(Expr(Kind.PERMUTE, type_, pair) for pair in zip((x, y), orders, strict=True)))
    results = (
        both,
        where(outside, both, get(source, 2 * lanes)),
        where(inside, z, y),
        where(inside & (x < y), x, y),
    )
    body = [put(out, row * lanes, value, vector=True) for row, value in enumerate(results)]
    return Case(kernel(buffers, *body), [values, np.ones_like(expected)], expected)


def _any(lanes):
    values = np.eye(lanes + 1, lanes, dtype=np.int32)
    expected = np.int32(values.any(1))
    source, out = buffers = buffers_for(values, expected)

    def test(i):
        return [
            put(out, i, cast(I32, intrinsic("any", BOOL, unequal(get(source, i * lanes, vector=True), 0))))
        ]

    return Case(kernel(buffers, loop(length(0), test)), [values, 1 - expected], expected)


def memory_cases(lanes):
    cases = {
        "transpose": _transpose(lanes),
        "any": _any(lanes),
        "sum_across_f32": _horizontal("sum", F32, lanes),
    }
    with np.errstate(all="ignore"):
        for element in DTYPES:
            for make in (_reads, _writes, _partial_reads, _partial_writes):
                cases[f"{make.__name__[1:]}_{element}"] = make(element, lanes)
            for offsets in (I32, I64):
                cases[f"gather_{element}_by_{offsets}"] = _gathers(element, element, offsets, lanes)
        for stored_as in (U8, U16, I64):
            cases[f"gather_f32_from_{stored_as}"] = _gathers(F32, stored_as, I32, lanes)
    cases |= {f"columns_of_{element}": _columns(element, lanes) for element in (U8, U16, I32)}
    cases["high_u16"] = _widened_u16(lanes, lambda a: a << 16, lambda a: np.int32(a) << 16)
    cases["spread_bytes"] = _widened_u16(
        lanes,
        lambda a: intrinsic("spread_bytes", I32, a),
        lambda a: np.uint16(a.view(np.uint8)).view(np.int32),
    )
    for bits in (1, 2, 4):
        cases[f"writes_u{bits}"] = _partial_writes(integer(bits, False), lanes)
    for type_ in (I32, I64, F32):
        cases[f"permute_{type_}"] = _permutes(type_, lanes)
        cases[f"constant_lanes_{type_}"] = _constant_lanes(type_, lanes)
    for type_ in (I32, I64):
        cases |= {f"{name}_across_{type_}": _horizontal(name, type_, lanes) for name in ("sum", "min", "max")}
    return cases
