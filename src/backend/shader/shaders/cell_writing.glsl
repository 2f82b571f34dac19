/* Turns a *line* in the shared floats of `room`, and has LINE_LANES threads store it in a cell of cells.glsl. */
#include "rope.glsl"

#define LINE_LANE (THREAD & LINE_LANES - 1)

void turn(int line, int pair, int position, float frequency)
{
    bool adjacent = WITH(ADJACENT_PAIRS);
    int first = args.rope_offset + (adjacent ? 2 * pair : pair), second = first + (adjacent ? 1 : args.rope_pairs);
    float angle = rope_angle(position, frequency), a = room[line + first], b = room[line + second];
    precise vec2 turned = args.rope_magnitude * fma(vec2(a, b), vec2(cos(angle)), vec2(-b, a) * sin(angle));
    room[line + first] = turned.x;
    room[line + second] = turned.y;
}

/* To the nearest, and ties to even. */
uint without_bits(float x, uint dropped)
{
    uint bits = floatBitsToUint(x);
    if ((bits & 0x7fffffffu) > 0x7f800000u)
        return 0x7fc00000u;
    return (bits + (1u << dropped - 1u) - 1u + (bits >> dropped & 1u)) >> dropped << dropped;
}

/* Drivers may truncate when they pack. */
uint nearest_halves(float a, float b)
{
    vec2 pair = vec2(abs(a) > 65504.0 ? sign(a) * 65504.0 : a, abs(b) > 65504.0 ? sign(b) * 65504.0 : b);
    uint both = packHalf2x16(uintBitsToFloat(uvec2(without_bits(pair.x, 13u), without_bits(pair.y, 13u))));
#ifdef FOR_HLSL /* vkd3d-proton flushes subnormal halves in some shaders. Beside 0.5 a float's last place is theirs. */
    uvec2 tiny = floatBitsToUint(abs(pair) + 0.5) & 0x7ffu | floatBitsToUint(pair) >> 16 & 0x8000u;
    both = abs(a) < 1.0 / 16384.0 ? both & 0xffff0000u | tiny.x : both;
    both = abs(b) < 1.0 / 16384.0 ? both & 0xffffu | tiny.y << 16 : both;
#endif
    return both;
}

uint short_pair(int line, int type, int pair)
{
    float a = room[line + 2 * pair], b = room[line + 2 * pair + 1];
    return type == F16 ? nearest_halves(a, b) : without_bits(a, 16u) >> 16 | without_bits(b, 16u);
}

/* Rounds by the rules of quant/blocks.h. */
void store_codes(int line, run r, int cell, int piece)
{
    float peak = 0.0;
    for (int i = (piece & ~3) * 8, end = i + 32; i < end; i++)
        peak = abs(room[line + i]) > abs(peak) ? room[line + i] : peak;
    float scale = r.type == Q8_0 ? abs(peak) / 127.0 : peak / -8.0, inverse = abs(scale) > 1e-37 ? 1.0 / scale : 0.0;
    uvec2 codes = uvec2(0);
    [[unroll]] for (int i = 0; i < 8; i++) {
        precise float x = room[line + piece * 8 + i] * inverse;
        if (r.type == Q8_0)
            codes[i / 4] |= uint(int(x + sign(x) * 0.49999997) + 128 & 255) << i % 4 * 8;
        else
            codes.x |= uint(clamp(int(x + 8.5), 0, 15)) << i * 4;
    }
    int at = r.at * 4 + piece_number(r, cell, piece) * (r.type == Q8_0 ? 2 : 1);
    words[r.bank].at[at] = codes.x;
    if (r.type == Q8_0)
        words[r.bank].at[at + 1] = codes.y;
    if ((piece & 3) == 0) { /* the other half of the word may be another row's */
        int number = scale_number(r, cell, piece), shift = (number & 1) * 16;
        uint bits = nearest_halves(scale, 0.0) << shift;
        atomicAnd(words[r.bank].at[number >> 1], ~(0xffffu << shift) | bits);
        atomicOr(words[r.bank].at[number >> 1], bits);
    }
}

void store_cell(int line, run r, int cell)
{
    bool is_coded = r.type == Q8_0 || r.type == Q4_0;
    int shift = is_coded ? 0 : r.type == F32 ? 3 : 2; /* a thread takes a piece of codes, or else a word */
    [[dont_unroll]] for (int i = LINE_LANE; i < r.pieces << shift; i += LINE_LANES) {
        int at = r.at * 4 + (piece_number(r, cell, i >> shift) << shift) + (i & (1 << shift) - 1);
        if (is_coded)
            store_codes(line, r, cell, i);
        else
            words[r.bank].at[at] = r.type == F32 ? floatBitsToUint(room[line + i]) : short_pair(line, r.type, i);
    }
}
