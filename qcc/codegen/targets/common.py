"""C templates in the vector extensions of gcc and clang, which any target with real vectors can use."""

from __future__ import annotations

from collections.abc import Iterable

from qcc.codegen.intrinsics import COMPARISONS, ORDERING
from qcc.codegen.target import CTemplate, Templates

_ARITHMETIC = {
    "vec_shr_i32": "(vec_i32)((vec_signed32)a >> (vec_signed32)b)",
    "vec_shr_i64": "(vec_i64)((vec_signed64)a >> (vec_signed64)b)",
    "vec_shift_right_unsigned": "a >> b",
    "vec_neg_f32": "(vec_f32)((vec_i32)a ^ 0x80000000)",
    "vec_abs_f32": "(vec_f32)((vec_i32)a & 0x7fffffff)",
    "vec_as_i32": "(vec_i32)a",
    "vec_as_f32": "(vec_f32)a",
    "vec_f32_from_i32": "__builtin_convertvector((vec_signed32)a, vec_f32)",
    "vec_i64_from_i32": "(vec_i64)__builtin_convertvector((vec_signed32)a, vec_signed64)",
    "vec_i32_from_i64": "__builtin_convertvector(a, vec_i32)",
    "vec_popcount_i32": "a -= a >> 1 & 0x55555555, a = (a & 0x33333333) + (a >> 2 & 0x33333333);\n"
    "a = (a + (a >> 4)) & 0x0f0f0f0f, a += a >> 8;\nreturn (a + (a >> 16)) & 63;",
    "vec_popcount_i64": "vec_i32 low = vec_i32_from_i64(a), high = vec_i32_from_i64(a >> 32);\n"
    "return vec_i64_from_i32(vec_popcount_i32(low) + vec_popcount_i32(high));",
    "vec_where_bool": "(mask & a) | (~mask & b)",
}

# Compilers split the arithmetic of a double-width vector well, but compare it lane by lane.
_WIDE_COMPARISONS = {
    "vec_lt_i64": "vec_i64 difference = a - b, sign = difference ^ ((a ^ b) & (difference ^ a));\n"
    "return vec_lt_i32(vec_i32_from_i64(sign >> 32), vec_splat_i32(0));",
    "vec_le_i64": "~vec_lt_i64(b, a)",
    "vec_eq_i64": "vec_eq_i32(vec_i32_from_i64((a ^ b) | (a ^ b) >> 32), vec_splat_i32(0))",
    "vec_ne_i64": "~vec_eq_i64(a, b)",
    "vec_where_i64": "b ^ ((a ^ b) & vec_i64_from_i32(-vec_i32_from_bool(mask)))",
    "vec_min_i64": "vec_where_i64(vec_lt_i64(a, b), a, b)",
    "vec_max_i64": "vec_where_i64(vec_lt_i64(b, a), a, b)",
}


def listed(numbers: Iterable[int]) -> str:
    return ", ".join(map(str, numbers))


def constant(numbers: Iterable[int]) -> str:
    return f"(vec_i32){{{listed(numbers)}}}"


def byte_table(lanes: int) -> str:
    """Return the table of `lookup_bytes`, in each 128 bits."""
    return f"(vec_i32){{{', '.join(['t0, t1, t2, t3'] * (lanes // 4))}}}"


def _horizontal_reduction(lanes: int, combine: str) -> str:
    halves = [lanes >> step for step in range(1, lanes.bit_length())]
    uppers = [f"QCC_SHUFFLE(a, a, {listed(i ^ half for i in range(lanes))})" for half in halves]
    return "".join(f"a = {combine.format(upper)};\n" for upper in uppers) + "return a[0];"


def by_field(lanes: int, size: int) -> list[int]:
    """Order the bytes of a vector whose words hold fields of `size` bytes: all first fields, then second."""
    return [
        4 * lane + field + byte
        for field in range(0, 4, size)
        for lane in range(lanes)
        for byte in range(size)
    ]


def as_words(numbers: list[int]) -> str:
    return constant(int.from_bytes(bytes(numbers[at : at + 4]), "little") for at in range(0, len(numbers), 4))


def _transpose(lanes: int, finish: str = "") -> str:
    """Interleave words and then pairs within each 128 bits; then deal out whole blocks of 128 bits."""
    starts = range(0, lanes, 4)
    words = [[s + 2 * h + i for s in starts for i in (0, lanes, 1, lanes + 1)] for h in (0, 1)]
    pairs = [[s + 2 * h + i for s in starts for i in (0, 1, lanes, lanes + 1)] for h in (0, 1)]
    blocks = [[s + i for s in range(4 * h, 2 * lanes, 8) for i in range(4)] for h in (0, 1)]
    steps = [(1, words), (2, pairs), *((distance, blocks) for distance in (4, 8) if distance < lanes)]
    lines = [f"vec_i32 t, {', '.join(f'r{row}' for row in range(lanes))};"]
    lines += [f"r{row} = vec_read_i32((const char *)from + {row} * from_bytes);" for row in range(lanes)]
    for distance, (low, high) in steps:
        for row in (row for row in range(lanes) if not row & distance):
            a, b = f"r{row}", f"r{row + distance}"
            lines.append(f"t = QCC_SHUFFLE({a}, {b}, {listed(low)});")
            lines.append(f"{b} = QCC_SHUFFLE({a}, {b}, {listed(high)}), {a} = t;")
    # The first two steps leave the middle rows of each four swapped.
    holders = [start + i for start in starts for i in (0, 2, 1, 3)]
    for row, held in enumerate(holders):
        result = f"{finish}(r{held})" if finish else f"r{held}"
        lines.append(f"vec_write_i32((char *)to + {row} * to_bytes, {result});")
    return "\n".join(lines)


def vector_templates(lanes: int) -> Templates:
    packs = {
        f"vec_pack_u{bits}": "(uint32_t)vec_sum_across_i32("
        f"(a & {(1 << bits) - 1}) << {constant(range(0, lanes * bits, bits))})"
        for bits in (1, 2, 4)
        if lanes * bits <= 32
    }
    return {
        **_ARITHMETIC,
        **_WIDE_COMPARISONS,
        **packs,
        "vec_sum_across_f32": _horizontal_reduction(lanes, "a + {}"),
        "vec_sum_across_i32": _horizontal_reduction(lanes, "a + {}"),
        "vec_min_across_i32": _horizontal_reduction(lanes, "vec_min_i32(a, {})"),
        "vec_max_across_i32": _horizontal_reduction(lanes, "vec_max_i32(a, {})"),
        "vec_permute_f32": "(vec_f32)vec_permute_i32((vec_i32)a, from)",
        "vec_transpose": CTemplate(_transpose(lanes), is_small=False),
        **{
            f"vec_transpose_{t}": CTemplate(_transpose(lanes, f"vec_by_field_{t}"), is_small=False)
            for t in ("u8", "u16")
        },
    }


def blend_templates(blend: str) -> Templates:
    """Return templates for `where` as one instruction, or against zero as a plain mask, which is faster."""
    templates = {}
    for element in ("i32", "f32"):
        templates[f"vec_where_{element}"] = blend
        templates[f"vec_where_{element}_with_scalar_b"] = (
            "_Bool is_zero = qcc_read_i32(&b) == 0;\n"
            "if (__builtin_constant_p(is_zero) && is_zero) return (RESULT)((vec_bool)a & mask);\n"
            f"return vec_where_{element}(mask, a, vec_splat_{element}(b));"
        )
    return templates


def word_mask_templates(lanes: int) -> Templates:
    """Return the templates for targets whose comparisons give a word for each lane."""
    return {
        **{f"vec_{name}_f32": ORDERING.format(COMPARISONS[name]) for name in ("lt", "le")},
        **{f"vec_{name}_f32": f"a {COMPARISONS[name]} b" for name in ("eq", "ne")},
        **{
            f"vec_{name}_i32": f"(vec_signed32)a {sign} (vec_signed32)b" for name, sign in COMPARISONS.items()
        },
        "vec_share_bits": "(a & b) != 0",
        "vec_share_no_bits": "(a & b) == 0",
        "vec_where_i32": "((vec_i32)mask & a) | (~(vec_i32)mask & b)",
        "vec_where_f32": "(vec_f32)vec_where_i32(mask, (vec_i32)a, (vec_i32)b)",
        "vec_i32_from_bool": "-(vec_i32)mask",
        "vec_span": f"vec_signed32 lane = {{{listed(range(lanes))}}};\n"
        "return (lane >= (int32_t)first) & (lane < (int32_t)end);",
    }
