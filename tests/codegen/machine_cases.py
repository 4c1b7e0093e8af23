"""The intrinsics that not every target has, beside their meanings in NumPy."""

from functools import partial

import numpy as np
from ml_dtypes import bfloat16

from qcc.ir.types import F32, I32
from tests.codegen.arithmetic_cases import FLOAT, WORD, Domain, cases_of, fused, intrinsic_case


def _fields(words, bits, is_signed):
    return words.view(f"{'i' if is_signed else 'u'}{bits // 8}").astype(np.int64).reshape(len(words), -1)


def _dot_meaning(dot, acc, a, b):
    products = _fields(a, dot.bits, dot.a[0] < 0) * _fields(b, dot.bits, dot.b[0] < 0)
    if dot.widen is None:
        return acc + products.sum(1)
    return np.int16(_fields(acc, 16, True) + products.reshape(len(a), 2, -1).sum(2)).view(np.int32).ravel()


def _at_least(lowest, words):
    return np.maximum(np.ascontiguousarray(words).view(np.int8), lowest).view(np.int32)


def _sums_of_halves(a, b):
    return np.int16(_fields(a, 16, True) + _fields(b, 16, True)).view(np.int32).ravel()


def _dots(machine):
    for dot in machine.dots:
        # Sums of 16 bits must not overflow.
        first = Domain(I32, lambda x: x & 0x1FDF_DF1F) if dot.widen else WORD
        second = Domain(I32, partial(_at_least, dot.b[0])) if dot.b[0] == -127 else WORD
        yield intrinsic_case(dot.name, I32, (WORD, first, second), partial(_dot_meaning, dot))
        if dot.widen:
            yield intrinsic_case(
                dot.widen, I32, (WORD, WORD), lambda acc, a: acc + _fields(a, 16, True).sum(1)
            )
            yield intrinsic_case("add_halves", I32, (WORD, WORD), _sums_of_halves)


_EXPONENT = Domain(
    F32, lambda x: np.minimum(np.where(abs(x) < 1, x.view(np.uint32) % 290 - 160.0, np.rint(x)), 128)
)
# Exponents near that of 1, so that both products and the sum round together; but the edges stay.
_PAIRS = Domain(I32, lambda x: np.where(np.arange(len(x)) < 1024, x, x & ~0x7C007C00 | 0x3C003C00))


def _flushed(values):
    return np.where(abs(values) < 2.0**-126, np.copysign(np.float32(0), values), values)


def _bf16_pairs(acc, a, b):
    for shift in (0, 16):
        acc = fused(
            *(_flushed((word << shift & -0x10000).view(np.float32)) for word in (a, b)), _flushed(acc)
        )
    return _flushed(acc)


def _max_of_i16_pairs(a, b):
    return np.maximum(*(np.ascontiguousarray(words).view(np.int16) for words in (a, b))).view(np.int32)


def _permuted_bytes(a, *tables):
    picks, *parts = (words.view(np.uint8).reshape(-1, 64) for words in (a, *tables))
    return np.take_along_axis(np.hstack(parts), picks & 64 * len(parts) - 1, 1).ravel().view(np.int32)


def _matrix_product(a_type, b_type, acc, a, b):
    left, right = (x.view(t).reshape(-1, 2, 8).astype(np.int32) for x, t in ((a, a_type), (b, b_type)))
    return acc + np.einsum("vik,vjk->vij", left, right).ravel()


def _zipped(half, bits, a, b):
    halves = [x.view(f"u{bits // 8}").reshape(-1, 2, 64 // bits)[:, half] for x in (a, b)]
    return np.stack(halves, -1).ravel().view(np.int32)


def _whole(name, arity, meaning):
    return intrinsic_case(name, I32, (WORD,) * arity, meaning)._replace(is_lanewise=False)


def _narrowed(narrow, lanes, *vectors):
    return narrow(np.hstack([vector.reshape(-1, lanes) for vector in vectors])).ravel().view(np.int32)


# After the edges, whole vectors are moderate, so that the quick path is taken too.
_MOSTLY_BYTES = Domain(F32, lambda x: np.where(np.arange(len(x)) < 1800, x, np.nan_to_num(x) % 600 - 300))
# The payload of a NaN is left to chance.
_ONE_NAN = Domain(F32, lambda x: np.where(np.isnan(x), np.nan, x))
_NUMBER = Domain(F32, lambda x: np.where(np.isnan(x), 1, x))


def _near_ties(x):
    """After the edges no lane is NaN, and the lower half of each is an extreme or close to a tie."""
    bits = np.nan_to_num(x).view(np.uint32)
    lower = np.uint32([0, 1, 0x7FFF, 0x8000, 0x8000, 0x8001, 0xFFFE, 0xFFFF])[bits % 8]
    ties = (bits & 0xFFFF0000 | lower).view(np.float32)
    return np.where(np.arange(len(x)) < 1800, np.where(np.isnan(x), np.nan, x), ties)


def _narrowings(lanes):
    def case(name, domain, count, narrow):
        return intrinsic_case(name, I32, (domain,) * count, partial(_narrowed, narrow, lanes))._replace(
            is_lanewise=False
        )

    yield case("join_bytes", WORD, 4, np.uint8)
    yield case("join_top_bytes", WORD, 4, lambda words: np.uint8(words >> 24))
    yield case("join_halves", WORD, 2, np.uint16)
    yield case("join_as_i8", _MOSTLY_BYTES, 4, lambda x: np.int8(np.rint(np.nan_to_num(x)).clip(-128, 127)))
    yield case("join_as_f16", _ONE_NAN, 2, np.float16)
    yield case("join_as_bf16", Domain(F32, _near_ties), 2, lambda x: x.astype(bfloat16))


def _chosen_bytes(*words):
    a, bits, clear, other = (np.ascontiguousarray(word).view(np.uint8) for word in words)
    return np.where(a & bits, other, clear).view(np.int32)


_FEW_BITS = Domain(I32, lambda x: x & 0x4381_0180)
_OPTIONAL = (
    intrinsic_case("lesser_magnitude", F32, (_NUMBER, _NUMBER), lambda a, b: np.minimum(abs(a), abs(b))),
    intrinsic_case("zero_if_nan", F32, (FLOAT,), lambda a: np.where(np.isnan(a), 0, a)),
    intrinsic_case(
        "scale", F32, (FLOAT, _EXPONENT), lambda a, b: np.where(b < -150, 0, a * np.exp2(np.float64(b)))
    ),
    intrinsic_case("vdpbf16ps", F32, (FLOAT, _PAIRS, _PAIRS), _bf16_pairs),
    intrinsic_case("max_halves", I32, (WORD, WORD), _max_of_i16_pairs),
    intrinsic_case(
        "min_bytes",
        I32,
        (WORD, WORD),
        lambda a, b: np.minimum(a.view(np.uint8), b.view(np.uint8)).view(np.int32),
    ),
    _whole("permute_bytes_of_two", 3, _permuted_bytes),
    _whole("permute_bytes_of_four", 5, _permuted_bytes),
    intrinsic_case("choose_bytes", I32, (WORD, _FEW_BITS, WORD, WORD), _chosen_bytes),
    *(
        _whole(f"zip_{name}_{bits}", 2, partial(_zipped, half, bits))
        for half, name in enumerate(("low", "high"))
        for bits in (8, 16)
    ),
    _whole("smmla", 3, partial(_matrix_product, np.int8, np.int8)),
    _whole("ummla", 3, partial(_matrix_product, np.uint8, np.uint8)),
    _whole("usmmla", 3, partial(_matrix_product, np.uint8, np.int8)),
)


def machine_cases(machine):
    optional = {primitive.name: primitive for primitive in (*_narrowings(machine.lanes), *_OPTIONAL)}
    return cases_of(
        [*_dots(machine), *(optional[name] for name in sorted(machine.intrinsics))], machine.lanes
    )
