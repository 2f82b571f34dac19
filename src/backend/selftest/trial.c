/* A trial's weights, inputs and runs. */
#include "backend/selftest/trial.h"

#include "base/random.h"

#include <assert.h>
#include <math.h>

float trial_noise(uint64_t *seed)
{
    uint64_t bits = random_bits(seed);
    int sum = 0;
    for (int i = 0; i < 4; i++, bits >>= 16)
        sum += (int)(bits & 0xffff) - 0x8000;
    return (float)sum * (1.7320508f / 0x10000);
}

value trial_input(trial *t, int width, float deviation)
{
    assert(t->input_count < MAX_PORTS);
    t->deviations[t->input_count++] = deviation;
    return plan_input(t->builder, width);
}

value trial_slice(trial *t, int offset, int width, float deviation)
{
    return plan_slice(t->builder, trial_input(t, offset + width + 32, deviation), offset, width);
}

/* Gives the memory for its data in `data`. */
static const weight *add_weight(trial *t, weight shape, void **data)
{
    weight *w = arena_alloc(&t->memory, 1, sizeof *w);
    *data = arena_alloc(&t->memory, weight_bytes(&shape), 1);
    if (!w || !*data) {
        plan_fail(t->builder, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    *w = shape;
    w->name = "selftest";
    w->matrix_bytes = weight_matrix_bytes(w);
    w->data = *data;
    return w;
}

/* F16 of either sign, whose sizes lie around `size`. */
static const uint16_t *side_scales(trial *t, int length, int matrices, float size)
{
    void *data = NULL;
    const weight *w = add_weight(t, (weight){NULL, QUANT_F16, ROUND_UP(length, TRELLIS_BLOCK), matrices, 1}, &data);
    uint16_t *scales = data;
    for (int i = 0; w && i < w->inputs * matrices; i++) {
        float scale = size * (0.5f + (float)random_unit(&t->seed));
        scales[i] = f16_from_float(random_bits(&t->seed) & 1 ? scale : -scale);
    }
    return scales;
}

/* Any bits are a trellis. */
static const weight *trellis_matrices(trial *t, weight shape)
{
    float size = 1 / sqrtf((float)shape.inputs) / trellis_codebook_size(trellis_form_of(shape.type).codebook);
    shape.in_scales = side_scales(t, shape.inputs, shape.matrices, size);
    shape.out_scales = side_scales(t, shape.outputs, shape.matrices, 0.92f);
    void *data = NULL;
    const weight *w = add_weight(t, shape, &data);
    uint64_t *words = data;
    for (size_t i = 0; w && i < weight_bytes(w) / sizeof *words; i++)
        words[i] = random_bits(&t->seed);
    return w;
}

const weight *trial_matrices(trial *t, quant_type type, int inputs, int outputs, int matrices)
{
    if (quant_is_trellis(type))
        return trellis_matrices(t, (weight){NULL, type, inputs, outputs, matrices});
    void *data = NULL;
    const weight *scales = t->scaled ? trial_floats(t, matrices, 1, 0.5f, 1.5f) : NULL;
    weight shape = {NULL, type, inputs, outputs, matrices, .scales = scales ? scales->data : NULL};
    const weight *w = add_weight(t, shape, &data);
    if (w)
        quant_random(type, data, (size_t)inputs * (size_t)outputs * (size_t)matrices, 1 / sqrtf((float)inputs),
                     &t->seed);
    return w;
}

const weight *trial_matrix(trial *t, quant_type type, int inputs, int outputs)
{
    return trial_matrices(t, type, inputs, outputs, 1);
}

const weight *trial_half(trial *t, const weight *fused, int which)
{
    weight *half = arena_alloc(&t->memory, 1, sizeof *half);
    if (!fused || !half) {
        plan_fail(t->builder, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    *half = *fused;
    half->outputs /= 2;
    half->data = weight_line(fused, 0, which * half->outputs);
    return half;
}

const weight *trial_floats(trial *t, int length, int lines, float least, float most)
{
    void *data = NULL;
    const weight *w = add_weight(t, (weight){NULL, QUANT_F32, length, lines, 1}, &data);
    float *numbers = data;
    for (int i = 0; w && i < length * lines; i++)
        numbers[i] = least + (most - least) * (float)random_unit(&t->seed);
    return w;
}

const weight *trial_bias(trial *t, int length)
{
    return trial_floats(t, length, 1, -1, 1);
}

norm trial_norm(trial *t, int length)
{
    if (length <= 0)
        return (norm){length ? 0.25f : 0};
    return (norm){1e-6f, trial_floats(t, length, 1, 0.5f, 1.5f)};
}

rope trial_rope(trial *t, int pairs)
{
    void *data = NULL;
    const weight *w = add_weight(t, (weight){NULL, QUANT_F32, pairs, 1, 1}, &data);
    float *frequencies = data;
    for (int m = 0; w && m < pairs; m++)
        frequencies[m] = powf(1000, -(float)m / (float)pairs);
    return (rope){.frequencies = w};
}

quant_type trial_type_from(int type)
{
    while (type < QUANT_TYPE_LIMIT && !quant_is_weight((uint32_t)type))
        type++;
    return (quant_type)type;
}

const char *trial_type_name(quant_type type)
{
    return quant_describe(type)->name;
}

int trial_fit(quant_type type, int inputs)
{
    return ROUND_UP(inputs, quant_describe(type)->block_values);
}

void trial_turn(trial *t, const turn *next)
{
    assert(t->turn_count < MAX_TURNS);
    t->turns[t->turn_count++] = *next;
}

void trial_rows(trial *t, int count)
{
    trial_turn(t, &(turn){{{.count = count}}});
}

void trial_each_regime(trial *t)
{
    trial_rows(t, 1);
    trial_rows(t, 9);
    trial_rows(t, 40);
}

void trial_history(trial *t)
{
    static const turn history[] = {
        {{{2, 61}}, WANT_LAST},
        {{{0, 5}, {2, 1}}},
        {{{2, 8, .tentative = 8, .rejected = 5}, {0, 1, .tentative = 1}, {1, 3, .tentative = 2}}},
        {{{0, 19, .tentative = MAX_TENTATIVE, .rejected = MAX_TENTATIVE}, {2, 1}}, WANT_SOME},
        {{{1, 1}, {2, 1}, {0, 1}}},
        {{{2, 2, .restart = true, .tentative = 2, .rejected = 1}, {0, 60, .tentative = MAX_TENTATIVE}}, WANT_NONE},
        {{{0, 1}}},
        {{{2, 1}}},
    };
    for (size_t i = 0; i < COUNT_OF(history); i++)
        trial_turn(t, &history[i]);
}

void trial_handovers(trial *t)
{
    const turn both = {{{0, 1}, {1, 3, .tentative = 2}}};
    trial_turn(t, &(turn){{{0, 2}, {1, 70}}, .handed = HAND_TO_TESTED});
    trial_turn(t, &both);
    trial_turn(t, &(turn){{{0, 9, .tentative = 3, .rejected = 3}, {1, 30}}, .handed = HAND_TO_STANDARD});
    trial_turn(t, &both);
}

void trial_crowd(trial *t)
{
    static const int crowds[] = {MAX_SEQUENCES, MAX_SEQUENCES, 16, 8};
    for (size_t i = 0; i < COUNT_OF(crowds); i++) {
        turn next = {0};
        for (int j = 0; j < crowds[i]; j++)
            next.pieces[j] = (piece){j * 7 % MAX_SEQUENCES, i ? 1 : 1 + j % 6};
        trial_turn(t, &next);
    }
}

void trial_exact_rows(trial *t)
{
    t->exact = true;
    t->whole_turns = t->turn_count;
    int most = MIN(MAX(t->tested->exact_rows, 1), 2 * MAX_TENTATIVE);
    const int counts[] = {most, 2, 8, 3, 4, 9, 1};
    for (int i = 0; i < (int)COUNT_OF(counts); i++) {
        int count = MIN(counts[i], most);
        int others = i % 2 ? count / 2 : 0; /* rows of a second sequence, in front */
        int tentative = MIN(count - others, MAX_TENTATIVE);
        piece own = {0, count - others, .tentative = tentative, .rejected = tentative * (i % 3) / 3};
        trial_turn(t, others ? &(turn){{{1, others, .tentative = 1}, own}} : &(turn){{own}});
    }
}
