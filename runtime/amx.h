/* A known product on AMX's tile registers. The instructions are bytes, since older assemblers lack them. */
#include <stdint.h>

#define AMX_INSTRUCTION(bytes, address) \
    __asm__ volatile(".byte 0xc4, 0xe2, " bytes : : "a"(address), "c"((int64_t)64) : "memory")

/* Says whether a product comes out right. The system must have granted the registers. */
static int tiles_multiply_right(void) {
    static const uint8_t ours[64] = {1, [16] = 64, [18] = 64, [20] = 64, [48] = 16, 16, 16};
    uint8_t theirs[64], a[16][64];
    int8_t b[16][64];
    int32_t c[16][16];
    for (int i = 0; i < 16 * 64; i++) {
        a[i / 64][i % 64] = (uint8_t)(i * 37 + i / 64);
        b[i / 64][i % 64] = (int8_t)(i * 101 + i / 32);
    }
    AMX_INSTRUCTION("0x79, 0x49, 0x00", theirs); /* sttilecfg (%rax) */
    AMX_INSTRUCTION("0x78, 0x49, 0x00", ours); /* ldtilecfg (%rax), which clears the tiles */
    AMX_INSTRUCTION("0x7b, 0x4b, 0x0c, 0x08", a); /* tileloadd (%rax,%rcx), %tmm1 */
    AMX_INSTRUCTION("0x7b, 0x4b, 0x14, 0x08", b); /* tileloadd (%rax,%rcx), %tmm2 */
    AMX_INSTRUCTION("0x69, 0x5e, 0xc1", c); /* tdpbusd %tmm2, %tmm1, %tmm0 */
    AMX_INSTRUCTION("0x7a, 0x4b, 0x04, 0x08", c); /* tilestored %tmm0, (%rax,%rcx) */
    AMX_INSTRUCTION("0x78, 0x49, 0x00", theirs);
    for (int row = 0; row < 16; row++)
        for (int column = 0; column < 16; column++) {
            int32_t sum = 0;
            for (int k = 0; k < 64; k++) sum += a[row][k] * b[k / 4][column * 4 + k % 4];
            if (c[row][column] != sum) return 0;
        }
    return 1;
}
