#version 450
// builds: plain subgroups
/* Before attention: norms and turns a head of q, k or v. Queries go to `queries` as f16, the others to the cache.
 * Grid: (head of q, then of k, then of v; row). */
#include "common.glsl"
#include "attend_args.h"

ARGS(store_args);
#include "cells.glsl"

READS(0, row, rows);
READS(1, int, pages);
READS(2, float, q);
READS(3, float, k);
READS(4, float, v);
READS(5, float, q_gain);
READS(6, float, k_gain);
READS(7, float, v_gain);
READS(8, float, frequencies);
WRITES(9, uvec4, queries);
WRITES_BANKS(uint, words);
WRITES_BANKS(uvec4, quads);

const int LONGEST = KEY_SIZE > VALUE_SIZE ? KEY_SIZE : VALUE_SIZE;
const int EACH = (LONGEST + THREADS - 1) / THREADS;

shared float line[LONGEST];

float leading_bits(float x)
{
    return uintBitsToFloat(floatBitsToUint(x) & 0xfffff000u);
}

/* position * frequency, within a half turn of zero. A driver need not fuse an fma, so the large terms are products of
 * 12 bits by 12, which are exact. */
float rope_angle(int position, float frequency)
{
    const float TURN_HIGH = 2607.0 / 16384.0, TURN_LOW = 3.6290748145e-5; /* their sum is 1 / 2 pi */
    precise float head = leading_bits(frequency), large = head * TURN_HIGH, high = leading_bits(large);
    precise float low = (large - high) + ((frequency - head) * TURN_HIGH + frequency * TURN_LOW);
    precise float turns = fract(float(position & ~4095) * high) + fract(float(position & 4095) * high);
    turns += fract(float(position) * low);
    return 6.2831853072 * (turns - floor(turns + 0.5));
}

float turned(int i, int position)
{
    int r = i - args.rope_offset, pairs = args.rope_pairs;
    if (r < 0 || r >= 2 * pairs)
        return line[i];
    bool adjacent = args.rope_adjacent != 0;
    int other = adjacent ? r ^ 1 : r < pairs ? r + pairs : r - pairs;
    float angle = rope_angle(position, frequencies[adjacent ? r >> 1 : min(r, other)]);
    float partner = line[args.rope_offset + other];
    return args.rope_magnitude * (line[i] * cos(angle) + (other > r ? -partner : partner) * sin(angle));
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
    return packHalf2x16(uintBitsToFloat(uvec2(without_bits(pair.x, 13u), without_bits(pair.y, 13u))));
}

uvec4 short_piece(int type, int piece)
{
    uvec4 pairs;
    [[unroll]] for (int i = 0; i < 4; i++) {
        float a = line[piece * 8 + 2 * i], b = line[piece * 8 + 2 * i + 1];
        pairs[i] = type == F16 ? nearest_halves(a, b) : without_bits(a, 16u) >> 16 | without_bits(b, 16u);
    }
    return pairs;
}

/* Rounds by the rules of quant/blocks.h. */
void store_codes(run r, int cell, int piece)
{
    float peak = 0.0;
    for (int i = (piece & ~3) * 8, end = i + 32; i < end; i++)
        peak = abs(line[i]) > abs(peak) ? line[i] : peak;
    float scale = r.type == Q8_0 ? abs(peak) / 127.0 : peak / -8.0, inverse = abs(scale) > 1e-37 ? 1.0 / scale : 0.0;
    uvec2 codes = uvec2(0);
    [[unroll]] for (int i = 0; i < 8; i++) {
        precise float x = line[piece * 8 + i] * inverse;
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
        atomicAnd(words[r.bank].at[number >> 1], ~(0xffffu << shift));
        atomicOr(words[r.bank].at[number >> 1], nearest_halves(scale, 0.0) << shift);
    }
}

void store_cell(run r, int cell)
{
    for (int piece = THREAD; piece < r.pieces; piece += THREADS) {
        int number = piece_number(r, cell, piece);
        if (r.type == F32) {
            [[unroll]] for (int i = 0; i < 8; i++)
                words[r.bank].at[r.at * 4 + number * 8 + i] = floatBitsToUint(line[piece * 8 + i]);
        } else if (r.type == F16 || r.type == BF16) {
            quads[r.bank].at[r.at + number] = short_piece(r.type, piece);
        } else {
            store_codes(r, cell, piece);
        }
    }
}

void main()
{
    row mine = rows[GROUP.y];
    bool is_query = GROUP.x < args.heads, is_value = GROUP.x >= args.heads + args.pages.heads;
    int head = is_query ? GROUP.x : GROUP.x - args.heads - (is_value ? args.pages.heads : 0);
    int size = is_value ? VALUE_SIZE : KEY_SIZE;
    head_args from = args.k;
    if (is_query)
        from = args.q;
    else if (is_value)
        from = args.v;
    int page = pages[mine.sequence * args.pages.table_length + mine.index / PAGE_CELLS];
    int start = GROUP.y * from.pitch + from.offset + head * (is_query ? args.query_stride : size);
    bool has_gain = (args.gains & (is_query ? 1 : is_value ? 4 : 2)) != 0;

    float x[EACH], gain[EACH], squares = 0.0;
    [[unroll]] for (int n = 0; n < EACH; n++) {
        int i = min(n * THREADS + THREAD, size - 1), normed = min(i, from.norm_width - 1);
        x[n] = is_query ? q[start + i] : is_value ? v[start + i] : k[start + i];
        gain[n] = !has_gain ? 1.0 : is_query ? q_gain[normed] : is_value ? v_gain[normed] : k_gain[normed];
    }
    [[unroll]] for (int n = 0; n < EACH; n++)
        squares += n * THREADS + THREAD < from.norm_width ? x[n] * x[n] : 0.0;
    float factor = inversesqrt(team_sum(squares, THREADS) / float(max(from.norm_width, 1)) + from.epsilon);
    [[unroll]] for (int n = 0; n < EACH; n++) {
        int i = n * THREADS + THREAD;
        if (i < size)
            line[i] = i < from.norm_width ? x[n] * factor * gain[n] : x[n];
    }
    barrier();
    if (!is_value && args.rope_pairs > 0) {
        [[unroll]] for (int n = 0; n < EACH; n++)
            x[n] = turned(min(n * THREADS + THREAD, size - 1), mine.position);
    }
    barrier();
    [[unroll]] for (int n = 0; n < EACH; n++)
        if (!is_value && args.rope_pairs > 0 && n * THREADS + THREAD < size)
            line[n * THREADS + THREAD] = x[n];
    barrier();

    if (is_query) {
        for (int piece = THREAD; piece < KEY_PIECES; piece += THREADS)
            queries[(GROUP.y * args.heads + head) * KEY_PIECES + piece] = short_piece(F16, piece);
    } else if (LATENT == 0 && is_value) {
        store_cell(value_run(page, head), mine.index % PAGE_CELLS);
    } else {
        store_cell(key_run(page, head), mine.index % PAGE_CELLS);
    }
}
