/* Carries out AMX's integer instructions, as Intel's manual defines them, when the CPU refuses them.
   Where a real unit would fault, it ends the process and says why. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

#include "amx.h"

typedef struct {
    uint8_t palette, start_row, reserved[14];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} configuration;

static __thread configuration config;
static __thread uint8_t tiles[8][16][64];
_Atomic int64_t products, configured_threads;
int32_t planted_error;

static void need(int holds, const char *rule) {
    if (holds) return;
    fprintf(stderr, "tile emulator: %s\n", rule);
    _exit(70);
}

static void configure(const void *memory) {
    static const configuration released;
    configuration given;
    memcpy(&given, memory, sizeof given);
    need(given.palette <= 1, "there is no such palette");
    if (!given.palette) given = released;
    need(!memcmp(given.reserved, released.reserved, sizeof given.reserved), "a reserved byte is set");
    need(!given.start_row, "no instruction was interrupted, but a start row is set");
    for (int tile = 0; tile < 16; tile++) {
        need(given.row_bytes[tile] <= 64 * (tile < 8) && given.rows[tile] <= 16 * (tile < 8), "a tile is too large");
        need(!given.row_bytes[tile] == !given.rows[tile], "a tile has rows or columns, but not both");
    }
    configured_threads += given.palette - config.palette;
    config = given;
    memset(tiles, 0, sizeof tiles);
}

static int valid(int tile) {
    need(config.palette, "the tiles are not configured");
    need(tile < 8 && config.rows[tile], "a tile is not configured");
    need(config.row_bytes[tile] % 4 == 0, "a row is not whole words");
    return tile;
}

static void multiply(int c, int a, int b, int a_is_signed, int b_is_signed) {
    need(c != a && a != b && b != c, "a product names a tile twice");
    need(config.rows[c] == config.rows[a] && config.row_bytes[c] == config.row_bytes[b], "C does not fit A and B");
    need(config.row_bytes[a] == 4 * config.rows[b], "A does not fit B");
    for (int row = 0; row < config.rows[c]; row++)
        for (int column = 0; column < config.row_bytes[c]; column += 4) {
            uint32_t sum;
            memcpy(&sum, &tiles[c][row][column], 4);
            for (int k = 0; k < config.row_bytes[a]; k++) {
                uint8_t x = tiles[a][row][k], y = tiles[b][k / 4][column + k % 4];
                sum += (a_is_signed ? (int8_t)x : x) * (b_is_signed ? (int8_t)y : y);
            }
            sum += planted_error;
            memcpy(&tiles[c][row][column], &sum, 4);
        }
    products++;
}

typedef struct {
    char *base;
    int64_t scaled_index;
} operand;

/* Decodes the memory operand whose ModRM byte is at `*code`, and moves on to the next instruction. */
static operand decode(const uint8_t **code, int x, int b, const greg_t *registers) {
    static const int names[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
                                REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
    int mode = **code >> 6, base = *(*code)++ & 7, has_sib = base == 4;
    operand found = {0};
    if (has_sib) {
        int index = (**code >> 3 & 7) + 8 * x;
        if (index != 4) found.scaled_index = registers[names[index]] * (1 << (**code >> 6));
        base = *(*code)++ & 7;
    }
    int has_base = mode || base != 5, size = mode == 1 ? 1 : mode == 2 || !has_base ? 4 : 0;
    int32_t displacement = size == 1 ? (int8_t)**code : 0;
    if (size == 4) memcpy(&displacement, *code, 4);
    *code += size;
    found.base = (char *)((has_base ? registers[names[base + 8 * b]] : has_sib ? 0 : (greg_t)*code) + displacement);
    return found;
}

static void emulate(int signal, siginfo_t *info, void *context) {
    enum { NO_PREFIX, PREFIX_66, PREFIX_F3, PREFIX_F2 };
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    const uint8_t *vex = (const uint8_t *)registers[REG_RIP], *code = vex + 4;
    need(vex[0] == 0xc4 && (vex[1] & 31) == 2 && !(vex[2] & 0x84), "this is not a tile instruction");
    int r = !(vex[1] & 0x80), x = !(vex[1] & 0x40), b = !(vex[1] & 0x20), third = ~vex[2] >> 3 & 15;
    int prefix = vex[2] & 3, opcode = vex[3], first = (*code >> 3 & 7) + 8 * r, second = (*code & 7) + 8 * b;
    int has_memory = *code < 0xc0, has_sib = has_memory && (*code & 7) == 4;
    operand memory = has_memory ? decode(&code, x, b, registers) : (code++, (operand){0});

    if (opcode == 0x49 && has_memory && prefix == NO_PREFIX) {
        configure(memory.base + memory.scaled_index);
    } else if (opcode == 0x49 && has_memory && prefix == PREFIX_66) {
        memcpy(memory.base + memory.scaled_index, &config, sizeof config);
    } else if (opcode == 0x49 && !has_memory && prefix == PREFIX_F2) {
        memset(tiles[valid(first)], 0, sizeof *tiles);
    } else if (opcode == 0x4b && has_sib && prefix >= PREFIX_F3) {
        for (int row = 0; row < config.rows[valid(first)]; row++) {
            void *held = tiles[first][row], *stored = memory.base + row * memory.scaled_index;
            memcpy(prefix == PREFIX_F2 ? held : stored, prefix == PREFIX_F2 ? stored : held, config.row_bytes[first]);
        }
    } else {
        need(opcode == 0x5e && !has_memory, "this instruction is not emulated");
        multiply(valid(first), valid(second), valid(third), prefix >= PREFIX_F3, prefix & 1);
    }
    registers[REG_RIP] = (greg_t)code;
}

void install(void) { sigaction(SIGILL, &(struct sigaction){.sa_sigaction = emulate, .sa_flags = SA_SIGINFO}, NULL); }

/* These act as another library would. */
void load_configuration(const void *memory) { AMX_INSTRUCTION("0x78, 0x49, 0x00", memory); }
void store_configuration(void *memory) { AMX_INSTRUCTION("0x79, 0x49, 0x00", memory); }
void zero_first_tile(void) { AMX_INSTRUCTION("0x7b, 0x49, 0xc0", NULL); }
int known_product_is_right(void) { return tiles_multiply_right(); }
