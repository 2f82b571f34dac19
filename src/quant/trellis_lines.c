#include "quant/trellis_lines.h"

#include "quant/trellis.h"

#include <string.h>

#define LINE_BYTES(bits) (2 + TRELLIS_LINE_VALUES / 8 * (bits))

static unsigned code_at(const uint8_t *ring, int bits, int position)
{
    int first = position * bits, last = first + bits - 1;
    return (unsigned)(ring[first / 8] | ring[last / 8] << 8) >> first % 8 & ((1u << bits) - 1);
}

static void decode_lines(int bits, const uint8_t *line, float *values, size_t count)
{
    for (const float *end = values + count; values < end; line += LINE_BYTES(bits)) {
        uint16_t scale, state = 0;
        memcpy(&scale, line, sizeof scale);
        for (int i = -DIVIDE_UP(16, bits); i < TRELLIS_LINE_VALUES; i++) {
            state = (uint16_t)(state << bits | code_at(line + sizeof scale, bits, i < 0 ? i + TRELLIS_LINE_VALUES : i));
            if (i >= 0)
                *values++ = f16_to_float(trellis_code(CODEBOOK_MUL1, state)) * f16_to_float(scale);
        }
    }
}

#define DECODER(bits)                                                                                                  \
    static void decode_##bits(const void *lines, float *values, size_t count)                                          \
    {                                                                                                                  \
        decode_lines(bits, lines, values, count);                                                                      \
    }
DECODER(1)
DECODER(2)
DECODER(3)
DECODER(4)
DECODER(5)
DECODER(6)
DECODER(7)
DECODER(8)

const quant_info trellis_line_types[] = {
    {"EXL3R_M1", TRELLIS_LINE_VALUES, LINE_BYTES(1), decode_1},
    {"EXL3R_M2", TRELLIS_LINE_VALUES, LINE_BYTES(2), decode_2},
    {"EXL3R_M3", TRELLIS_LINE_VALUES, LINE_BYTES(3), decode_3},
    {"EXL3R_M4", TRELLIS_LINE_VALUES, LINE_BYTES(4), decode_4},
    {"EXL3R_M5", TRELLIS_LINE_VALUES, LINE_BYTES(5), decode_5},
    {"EXL3R_M6", TRELLIS_LINE_VALUES, LINE_BYTES(6), decode_6},
    {"EXL3R_M7", TRELLIS_LINE_VALUES, LINE_BYTES(7), decode_7},
    {"EXL3R_M8", TRELLIS_LINE_VALUES, LINE_BYTES(8), decode_8},
};
