#version 450
// builds: plain subgroups
/* The compress step, a workgroup for each row. A thread pools EACH channels, with a running softmax. */
#define ONLY_FLOAT_TEAMS
#define STORES_CELLS
#include "common.glsl"
#include "attend_args.h"
#include "block_args.h"
#include "recurrent_args.h"

ARGS(compress_args);
CONSTANT(0, KEY_SIZE);
CONSTANT(1, VALUE_SIZE);
CONSTANT(5, STRIDE);
CONSTANT(6, HALVES);
CONSTANT(7, HAS_GATE);
CONSTANT(8, HAS_IN_NORM);

const int TAPS = HALVES * STRIDE, WIDTH = HALVES * KEY_SIZE, CHANNELS = (1 + HAS_GATE) * WIDTH;
const int CELLS = (PAGE_CELLS + STRIDE - 1) / STRIDE, EACH = (KEY_SIZE + THREADS - 1) / THREADS;

#define WITH(option) ((args.options & WITH_##option) != 0)

shared float room[KEY_SIZE];

#include "cells.glsl"
#include "cell_writing.glsl"
#include "places.glsl"
#include "ring.glsl"

READS(3, float, source);
READS(4, float, gates);
READS(5, float, in_gain);
READS(6, float, in_bias);
READS(7, float, gate_bias);
READS(8, float, gain);
READS(9, float, frequencies);
READS(10, int, pages);

row own;
int earlier; /* rows of the span */

/* Of the row `age` before this one. */
float input_of(int age, int channel)
{
    if (age > earlier)
        return ring[ring_line(own.sequence, own.index - age, CHANNELS) + channel];
    return source[(GROUP.x - age) * args.in_pitch + args.in_offset + channel];
}

float gate_of(int age, int channel)
{
    if (age > earlier)
        return ring[ring_line(own.sequence, own.index - age, CHANNELS) + WIDTH + channel];
    return gates[(GROUP.x - age) * args.gate_pitch + args.gate_offset + channel];
}

/* The mean of a row's input, and its norm's factor. */
vec2 measure_input(int age)
{
    float x[HALVES * EACH], sum = 0.0, squares = 0.0;
    [[unroll]] for (int n = 0; n < HALVES * EACH; n++) {
        x[n] = input_of(age, min(n * THREADS + THREAD, WIDTH - 1));
        sum += n * THREADS + THREAD < WIDTH ? x[n] : 0.0;
    }
    float mean = team_sum(sum, THREADS) / float(WIDTH);
    [[unroll]] for (int n = 0; n < HALVES * EACH; n++)
        squares += n * THREADS + THREAD < WIDTH ? (x[n] - mean) * (x[n] - mean) : 0.0;
    return vec2(mean, inversesqrt(team_sum(squares, THREADS) / float(WIDTH) + args.in_epsilon));
}

/* Leaves the normed pool in the room. */
void pool(int count)
{
    float tops[EACH], totals[EACH], sums[EACH], squares = 0.0;
    [[unroll]] for (int n = 0; n < EACH; n++) {
        tops[n] = -3e38;
        totals[n] = sums[n] = 0.0;
    }
    for (int age = 0; age < count; age++) {
        vec2 measures = vec2(0.0, 1.0);
        if (HAS_IN_NORM != 0)
            measures = measure_input(age);
        [[unroll]] for (int n = 0; n < EACH; n++) {
            int i = min(n * THREADS + THREAD, KEY_SIZE - 1) + (age < STRIDE ? WIDTH - KEY_SIZE : 0);
            float z = input_of(age, i), g = HAS_GATE != 0 ? gate_of(age, i) : 0.0;
            if (HAS_IN_NORM != 0)
                z = (z - measures.x) * measures.y * (WITH(IN_GAIN) ? in_gain[i] : 1.0) +
                    (WITH(IN_BIAS) ? in_bias[i] : 0.0);
            if (WITH(GATE_BIAS))
                g += gate_bias[(own.index - age & STRIDE - 1) * WIDTH + i];
            float top = max(tops[n], g), fade = exp(max(tops[n] - top, -100.0)), share = exp(g - top);
            sums[n] = sums[n] * fade + z * share;
            totals[n] = totals[n] * fade + share;
            tops[n] = top;
        }
    }
    [[unroll]] for (int n = 0; n < EACH; n++) {
        sums[n] /= totals[n];
        squares += n * THREADS + THREAD < KEY_SIZE ? sums[n] * sums[n] : 0.0;
    }
    squares = team_sum(squares, THREADS);
    float factor = args.epsilon != 0.0 ? inversesqrt(squares / float(KEY_SIZE) + args.epsilon) : 1.0;
    [[unroll]] for (int n = 0; n < EACH; n++) {
        int i = n * THREADS + THREAD;
        if (i < KEY_SIZE)
            room[i] = sums[n] * factor * (WITH(POOL_GAIN) ? gain[i] : 1.0);
    }
    barrier();
}

void main()
{
    own = rows[GROUP.x];
    span mine = span_of_row(GROUP.x, args.span_count);
    earlier = GROUP.x - mine.first;
    if ((args.duties & FILLS_RING) != 0 && earlier + RING_LINES >= mine.count) {
        int line = ring_line(own.sequence, own.index, CHANNELS);
        for (int i = THREAD; i < WIDTH; i += THREADS) {
            ring[line + i] = input_of(0, i);
            if (HAS_GATE != 0)
                ring[line + WIDTH + i] = gate_of(0, i);
        }
    }
    int end = UNIFORM(own.index + 1);
    if ((args.duties & READS_RING) == 0 || (end & STRIDE - 1) != 0)
        return;
    int page = pages[own.sequence * args.blocks.table_length + own.index / PAGE_CELLS];
    pool(min(TAPS, end));
    for (int pair = THREAD; pair < args.rope_pairs; pair += THREADS)
        turn(0, pair, own.position - (STRIDE - 1), frequencies[pair]);
    barrier();
    cell_place place = place_in_page(args.blocks, page, CELLS, own.index);
    if (THREAD < LINE_LANES)
        store_cell(0, run(place.bank, place.page_at, KEY_TYPE, KEY_PIECES, true, CELLS), place.cell);
}
