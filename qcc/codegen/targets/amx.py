"""AVX-512 with Intel's matrix unit: eight tile registers of 16 rows by 64 bytes."""

from dataclasses import replace
from itertools import product

from qcc.codegen.targets.avx512 import AVX512_BF16, LANES
from qcc.codegen.tiles import ACCUMULATORS, PRODUCTS, REGISTERS, tile_helper
from qcc.ir.machine import TileInstruction

INSTRUCTIONS = (
    TileInstruction("tdpbusd", "vpdpbusd", row_first=True),
    TileInstruction("tdpbsud", "vpdpbusd", row_first=False),
)

_ROW_BYTES, _ROWS = (", ".join(str(size) for _ in REGISTERS) for size in (4 * LANES, LANES))
# Other libraries configure a thread once and rely on it, so theirs is put back. If there was none, that
# releases the registers.
_CONFIGURE = f"""\
static const struct {{ uint8_t palette, unused[15]; uint16_t row_bytes[16]; uint8_t rows[16]; }} ours = {{
    1, {{0}}, {{{_ROW_BYTES}}}, {{{_ROWS}}}}};
__asm__ volatile("sttilecfg %0" : "=m"(*(qcc_bytes64 *)saved));
__asm__ volatile("ldtilecfg %0" : : "m"(ours));"""
_MOVE = '__asm__ volatile("{}" : : "r"(p), "r"(stride) : "memory");'

TEMPLATES = {
    tile_helper("tile_configure"): _CONFIGURE,
    tile_helper("tile_restore"): '__asm__ volatile("ldtilecfg %0" : : "m"(*(qcc_bytes64 *)saved));',
    **{tile_helper("tile_load", n): _MOVE.format(f"tileloadd (%0,%1,1), %%tmm{n}") for n in REGISTERS},
    **{tile_helper("tile_store", n): _MOVE.format(f"tilestored %%tmm{n}, (%0,%1,1)") for n in ACCUMULATORS},
    **{tile_helper("tile_zero", n): f'__asm__ volatile("tilezero %%tmm{n}" : :);' for n in ACCUMULATORS},
    **{
        tile_helper(own.name, c, a, b): f'__asm__ volatile("{own.name} %%tmm{b}, %%tmm{a}, %%tmm{c}" : :);'
        for own, (c, a, b) in product(INSTRUCTIONS, PRODUCTS)
    },
}

AMX = replace(
    AVX512_BF16,
    name="amx",
    machine=replace(AVX512_BF16.machine, name="amx", tiles=INSTRUCTIONS),
    templates={**AVX512_BF16.templates, **TEMPLATES},
    features=(*AVX512_BF16.features, "amx_int8"),
    extensions=(*AVX512_BF16.extensions, "amx-tile", "amx-int8"),
)
