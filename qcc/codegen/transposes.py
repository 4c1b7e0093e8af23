"""The helpers that turn rows into columns.

Narrow elements are transposed as words, and then each vector is sorted by field: first fields first.
"""

from __future__ import annotations

from collections.abc import Iterator

from qcc.codegen.helpers import EACH_LANE, Helper

_TRANSPOSE = f"""\
vec_i32 rows[QCC_LANES];
{EACH_LANE} rows[i] = vec_read_i32((const char *)from + i * from_bytes);
{EACH_LANE}
    for (int j = 0; j < QCC_LANES; j++) qcc_write_i32((char *)to + i * to_bytes + 4 * j, rows[j][i]);"""


_COLUMNS = """\
char bounce[QCC_LANES][4 * QCC_LANES] QCC_ALIGNED;
if (__builtin_expect(rows < QCC_LANES || bytes < 4 * QCC_LANES, 0)) {{
    for (int64_t i = 0; i < QCC_LANES; i++) {{
        const char *row = QCC_AT((const char *)from, i * from_bytes);
        vec_write_i32(bounce[i], vec_read_bytes(row, i < rows ? bytes : 0));
    }}
    from = bounce, from_bytes = sizeof *bounce;
}}
vec_transpose{}(to, 4 * QCC_LANES, from, from_bytes);"""

_READ_BYTES = """\
char bounce[4 * QCC_LANES] = {0};
if (count == 4 * QCC_LANES) return vec_read_i32(p);
if (count > 0) __builtin_memcpy(bounce, p, count);
return vec_read_i32(bounce);"""

_BY_FIELD = f"""\
vec_i32 r;
for (int field = 0; field < 32 / {{bits}}; field++)
    {EACH_LANE} ((qcc_u{{bits}} *)&r)[field * QCC_LANES + i] = a[i] >> field * {{bits}};
return r;"""

_TRANSPOSE_FIELDS = """\
vec_transpose(to, to_bytes, from, from_bytes);
for (char *row = to; row != (char *)to + QCC_LANES * to_bytes; row += to_bytes)
    vec_write_i32(row, vec_by_field_u{bits}(vec_read_i32(row)));"""


def transposing_helpers() -> Iterator[Helper]:
    block = "void *to, int64_t to_bytes, const void *from, int64_t from_bytes"
    part = "void *to, const void *from, int64_t from_bytes, int64_t rows, int64_t bytes"
    yield Helper("void", "vec_transpose", block, _TRANSPOSE, is_small=False)
    yield Helper("vec_i32", "vec_read_bytes", "const void *p, int64_t count", _READ_BYTES)
    for bits in (8, 16):
        yield Helper("vec_i32", f"vec_by_field_u{bits}", "vec_i32 a", _BY_FIELD.format(bits=bits), False)
        yield Helper("void", f"vec_transpose_u{bits}", block, _TRANSPOSE_FIELDS.format(bits=bits), False)
    for bits, suffix in ((8, "_u8"), (16, "_u16"), (32, "")):
        name = f"vec_columns_of_{bits}_bits"
        yield Helper("__attribute__((noinline)) void", name, part, _COLUMNS.format(suffix), is_small=False)
