"""The helpers that carry out `loops.OnTiles`. Each has the numbers of its registers in its name."""

from collections.abc import Iterator
from itertools import chain, product

from qcc.codegen.helpers import Helper
from qcc.ir.machine import TILE_GRID, Machine, tile_registers

PRODUCTS = [tile_registers(row, column) for row, column in product(range(TILE_GRID), repeat=2)]
ACCUMULATORS = [accumulator for accumulator, _, _ in PRODUCTS]
REGISTERS = sorted(set(chain(*PRODUCTS)))

_REGISTER = f"""\
static _Thread_local int32_t tiles[{len(REGISTERS)}][QCC_LANES * QCC_LANES];
return tiles[number];"""
_EACH_ROW = "for (int i = 0; i < QCC_LANES; i++)\n    __builtin_memcpy({}, {}, 4 * QCC_LANES);"
_PRODUCT = """\
int32_t *c = qcc_tile({}), *a = qcc_tile({}), *b = qcc_tile({});
for (int i = 0; i < QCC_LANES * QCC_LANES; i++)
    for (int k = 0; k < QCC_LANES; k++) {{
        int32_t row = a[i / QCC_LANES * QCC_LANES + k], column = b[k * QCC_LANES + i % QCC_LANES];
        c[i] = qcc_{}(c[i], {}, {});
    }}"""


def tile_helper(name: str, *registers: int) -> str:
    return "_".join(("qcc", name, *map(str, registers)))


def tile_helpers(machine: Machine) -> Iterator[Helper]:
    """Yield the portable forms, whose registers are an array of each thread."""
    if not machine.tiles:
        return
    yield Helper("int32_t *", "qcc_tile", "int number", _REGISTER, is_small=False)
    for name in ("tile_configure", "tile_restore"):
        yield Helper("void", tile_helper(name), "void *saved", "(void)saved;")
    memory = "void *p, int64_t stride"
    for number in REGISTERS:
        rows = f"qcc_tile({number}) + i * QCC_LANES", "(char *)p + i * stride"
        yield Helper("void", tile_helper("tile_load", number), memory, _EACH_ROW.format(*rows), False)
        yield Helper("void", tile_helper("tile_store", number), memory, _EACH_ROW.format(*rows[::-1]), False)
        clear = f"__builtin_memset(qcc_tile({number}), 0, 4 * QCC_LANES * QCC_LANES);"
        yield Helper("void", tile_helper("tile_zero", number), "void", clear)
    for own, registers in product(machine.tiles, PRODUCTS):
        body = _PRODUCT.format(*registers, own.dot, *own.a_and_b("row", "column"))
        yield Helper("void", tile_helper(own.name, *registers), "void", body, is_small=False)
