"""The helpers that read and write memory: at any alignment, as any type, and nothing outside their span."""

from __future__ import annotations

from collections.abc import Iterator

from qcc.codegen.helpers import EACH_LANE, SCALAR_TYPES, Helper, by_lanes, lane
from qcc.codegen.target import Target
from qcc.ir.types import BOOL, F16, F32, I8, I16, I32, I64, U8, U16, Type

# Each element that can be moved, and the register type that holds it.
ELEMENTS: dict[Type, Type] = {I8: I32, U8: I32, I16: I32, U16: I32, I32: I32, I64: I64, F16: F32, F32: F32}
PACKED_BITS = (1, 2, 4)
GATHER_SCALES = (1, 2, 4, 8)

# A partial access goes through a small buffer, unless it turns out to be whole.
_READ_PART = """\
if (__builtin_expect(first == 0 && end == QCC_LANES, 1)) return vec_read_{element}(p);
char bounce[{size} * QCC_LANES] = {{0}};
qcc_copy_bytes(bounce, p, {size} * first, {size} * end);
return vec_read_{element}(bounce);"""

_WRITE_PART = """\
if (__builtin_expect(count == QCC_LANES, 1)) {{
    vec_write_{element}(p, a);
}} else {{
    char bounce[{size} * QCC_LANES];
    vec_write_{element}(bounce, a);
    qcc_copy_bytes(p, bounce, 0, {size} * count);
}}"""

_COPY_BYTES = """\
/* Volatile, so that this does not become a call to memcpy, around which every vector would be spilled. */
for (int64_t i = first; i < end; i++)
    *(volatile char *)((uintptr_t)to + i) = *(char *)((uintptr_t)from + i);"""

_WRITE_PACKED_PART = """\
uint64_t bits = vec_pack_u{bits}(vec_where_i32(vec_span(0, count), a, vec_splat_i32(0)));
if (__builtin_expect(count == QCC_LANES, 1)) __builtin_memcpy(p, &bits, (QCC_LANES * {bits} + 7) / 8);
else qcc_copy_bytes(p, &bits, 0, (count * {bits} + 7) / 8);"""


def _scalar_helpers(element: Type, held: Type) -> Iterator[Helper]:
    if element == F16:
        read, write = "qcc_half_to_float(qcc_read_u16(p))", "qcc_write_u16(p, qcc_float_to_half(a));"
    else:
        read, write = f"*(const qcc_{element} *)p", f"*(qcc_{element} *)p = (qcc_{element})a;"
    yield Helper(SCALAR_TYPES[held], f"qcc_read_{element}", "const void *p", read)
    yield Helper("void", f"qcc_write_{element}", f"void *p, {SCALAR_TYPES[held]} a", write)


def _vector_helpers(target: Target, element: Type, held: Type) -> Iterator[Helper]:
    vector, size = f"vec_{held}", element.bits // 8
    if is_plain := element == held:
        read, write = f"*(const vec_stored_{held} *)p", f"*(vec_stored_{held} *)p = a;"
    else:
        read = by_lanes(target, held, f"qcc_read_{element}((const char *)p + {size} * i)")
        write = f"{EACH_LANE} qcc_write_{element}((char *)p + {size} * i, a[i]);"
    yield Helper(vector, f"vec_read_{element}", "const void *p", read, is_plain)
    yield Helper("void", f"vec_write_{element}", f"void *p, {vector} a", write, is_plain)
    hinted = f"void *p, {vector} a, _Bool is_wanted"
    yield Helper("void", f"vec_write_nontemporal_{element}", hinted, f"vec_write_{element}(p, a);")
    read, write = (body.format(element=element, size=size) for body in (_READ_PART, _WRITE_PART))
    span, is_small = "int64_t first, int64_t end", not target.is_emulated
    yield Helper(vector, f"vec_read_part_{element}", f"const void *p, {span}", read, is_small)
    yield Helper("void", f"vec_write_part_{element}", f"void *p, {vector} a, int64_t count", write, is_small)


def gather_name(element: Type, offsets: Type, scale: int) -> str:
    return f"vec_gather_{element}_by_{offsets}_times_{scale}"


def _gathers(target: Target, element: Type, held: Type) -> Iterator[Helper]:
    for offsets in (I32, I64):
        for scale in GATHER_SCALES:
            address = f"(const void *)((uintptr_t)base + (uintptr_t){lane(target, 'at', offsets)} * {scale})"
            body = by_lanes(target, held, f"{lane(target, 'mask', BOOL)} ? qcc_read_{element}({address}) : 0")
            parameters = f"const void *base, vec_{offsets} at, vec_bool mask"
            yield Helper(f"vec_{held}", gather_name(element, offsets, scale), parameters, body, False)


def _packed_helpers(bits: int) -> Iterator[Helper]:
    pack = f"uint64_t r = 0;\n{EACH_LANE} r |= (uint64_t)(a[i] & {(1 << bits) - 1}) << {bits} * i;\nreturn r;"
    yield Helper("uint64_t", f"vec_pack_u{bits}", "vec_i32 a", pack, is_small=False)
    whole = f"uint64_t bits = vec_pack_u{bits}(a);\n__builtin_memcpy(p, &bits, (QCC_LANES * {bits} + 7) / 8);"
    yield Helper("void", f"vec_write_u{bits}", "void *p, vec_i32 a", whole)
    part = _WRITE_PACKED_PART.format(bits=bits)
    yield Helper("void", f"vec_write_part_u{bits}", "void *p, vec_i32 a, int64_t count", part)


def memory_helpers(target: Target) -> Iterator[Helper]:
    for element, held in ELEMENTS.items():
        yield from _scalar_helpers(element, held)
        yield from _vector_helpers(target, element, held)
        yield from _gathers(target, element, held)
    yield Helper("vec_i32", "vec_read_high_u16", "const void *p", "vec_read_u16(p) << 16")
    yield Helper("vec_i32", "vec_read_spread_u16", "const void *p", "vec_spread_bytes(vec_read_u16(p))")
    yield Helper("void", "qcc_store_fence", "void", ";")
    for bits in PACKED_BITS:
        yield from _packed_helpers(bits)
    copied = "void *to, const void *from, int64_t first, int64_t end"
    yield Helper("__attribute__((noinline)) void", "qcc_copy_bytes", copied, _COPY_BYTES, is_small=False)
