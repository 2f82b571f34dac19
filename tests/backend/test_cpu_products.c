/* Every path of the CPU's products, with activations that 8 bits hold exactly. So the bound is that of float
 * rounding, and a single wrong code shows. For quantized weights all paths give the same bits. */
#include "backend/cpu/cpu.h"

#include "backend/cpu/program.h"
#include "base/random.h"
#include "support/unit.h"

#include <math.h>
#include <stdlib.h>

enum { OUTPUTS = 37, ROWS = 5, MOST_INPUTS = 11 * PACKET_VALUES };

typedef struct trial {
    const kernels *k;
    const char *variant;
    product p;
    float weights[OUTPUTS][MOST_INPUTS], in[ROWS][MOST_INPUTS];
    packet packets[ROWS][MOST_INPUTS / PACKET_VALUES];
    float sums[ROUND_UP(ROWS, TILE_ROWS)][PANEL];
    double exact[ROWS * OUTPUTS], sizes[ROWS * OUTPUTS]; /* the sums, and those of their terms' sizes */
    float first[ROWS * OUTPUTS];                         /* what the first path gave */
} trial;

/* The first two rows are as large as can be throughout, which is what overflows a sum of 16 bits. */
static void make_rows(trial *t, const void **rows, uint64_t *seed)
{
    memset(t->in, 0, sizeof t->in);
    for (int r = 0; r < ROWS; r++) {
        for (int i = 0; i < t->p.inputs; i++) {
            int code = r == 1 ? -127 : r == 0 || i % 32 == r ? 127 : (int)(random_bits(seed) % 255) - 127;
            t->in[r][i] = ldexpf((float)code, i / 32 % 3);
        }
        rows[r] = t->in[r];
        if (!is_float_type(t->p.type)) {
            t->k->quantize(t->packets[r], t->in[r], t->p.inputs);
            rows[r] = t->packets[r];
        }
    }
}

static void sum_exactly(trial *t)
{
    for (int i = 0; i < ROWS * OUTPUTS; i++) {
        t->exact[i] = t->sizes[i] = 0;
        for (int n = 0; n < t->p.inputs; n++) {
            double term = (double)t->weights[i % OUTPUTS][n] * t->in[i / OUTPUTS][n];
            t->exact[i] += term;
            t->sizes[i] += fabs(term);
        }
    }
}

static void check_sums(trial *t, void (*multiply)(const product *))
{
    static const int row_counts[] = {ROWS, TILE_ROWS, 1}; /* between them they take tiles of every height */
    for (size_t way = 0; way < 2 * COUNT_OF(row_counts); way++) {
        t->p.tiled = way % 2;
        t->p.rows = row_counts[way / 2];
        memset(t->sums, 0xff, sizeof t->sums);
        multiply(&t->p);
        for (int i = 0; i < t->p.rows * OUTPUTS; i++) {
            double sum = t->exact[i], got = t->sums[i / OUTPUTS][i % OUTPUTS];
            if (way == 0 && !t->p.packed)
                t->first[i] = (float)got;
            bool same = is_float_type(t->p.type) || got == t->first[i];
            if (!(fabs(got - sum) <= 1e-5 * t->sizes[i]) || !same)
                fail_msg("%s %s, %d inputs, packed %d, tiled %d: row %d of line %d is %.9g, not %.9g (first %.9g)",
                         t->variant, quant_describe(t->p.type)->name, t->p.inputs, t->p.packed, t->p.tiled, i / OUTPUTS,
                         i % OUTPUTS, got, sum, t->first[i]);
        }
    }
}

static void check_packed(trial *t)
{
    uint8_t *packed = malloc(ROUND_UP(OUTPUTS, PACKED_LINES) * t->p.line_bytes);
    assert_non_null(packed);
    t->k->pack(&t->p, packed);
    t->p.lines = packed;
    t->p.packed = true;
    check_sums(t, t->k->multiply_packed);
    for (int o = 0; o < OUTPUTS; o++) {
        float line[MOST_INPUTS];
        t->k->decode_packed(&t->p, o, line);
        for (int i = 0; i < t->p.inputs; i++)
            assert_true(fabsf(line[i] - t->weights[o][i]) <= 1e-6f);
    }
    free(packed);
}

/* Sets every bit of the first line that can be set without a value's growing far past the others. */
static void saturate_line(const quant_info *info, uint8_t *line, size_t line_bytes)
{
    for (size_t i = 0; info->block_values > 1 && i < line_bytes; i++) {
        uint8_t was = line[i];
        float values[PACKET_VALUES];
        line[i] = 0xff;
        info->decode(line + i - i % (size_t)info->block_bytes, values, (size_t)info->block_values);
        for (int n = 0; n < info->block_values; n++)
            line[i] = fabsf(values[n]) < 1 ? line[i] : was;
    }
}

static void check_type(trial *t, quant_type type, int inputs)
{
    uint64_t seed = (uint64_t)type + 1;
    size_t line_bytes = quant_bytes(type, (size_t)inputs), count = (size_t)OUTPUTS * (size_t)inputs;
    uint8_t *lines = malloc(OUTPUTS * line_bytes);
    assert_non_null(lines);
    quant_random(type, lines, count, 0.05f, &seed);
    saturate_line(quant_describe(type), lines, line_bytes);
    for (size_t o = 0; o < OUTPUTS; o++)
        quant_describe(type)->decode(lines + o * line_bytes, t->weights[o], (size_t)inputs);
    const void *rows[ROWS];
    t->p =
        (product){type, lines, lines + OUTPUTS * line_bytes, line_bytes, inputs, OUTPUTS, rows, ROWS, .sums = t->sums};
    make_rows(t, rows, &seed);
    sum_exactly(t);
    const product in_file = t->p;
    for (int one_stream = 0; one_stream < 2; one_stream++) { /* a machine runs only one way elsewhere */
        t->p = in_file;
        t->p.one_stream = one_stream;
        check_sums(t, is_float_type(type) ? t->k->multiply_floats : t->k->multiply_blocks);
        if (t->k->can_pack(type))
            check_packed(t);
    }
    free(lines);
}

static void products_are_exact_but_for_float_rounding(void **state)
{
    (void)state;
    static trial t;
    for (int v = 0; (t.variant = cpu_backend_kind.variant(0, v)); v++) {
        backend *b = cpu_backend_kind.open(&(backend_options){.threads = 1, .variant = t.variant}, NULL);
        assert_non_null(b);
        t.k = &((cpu_device *)b)->kernels;
        for (uint32_t type = 0; type < QUANT_TYPE_LIMIT; type++) {
            const quant_info *info = quant_describe(type);
            if (!quant_is_weight(type))
                continue;
            check_type(&t, (quant_type)type, 3 * info->block_values);
            check_type(&t, (quant_type)type, MOST_INPUTS - info->block_values);
        }
        b->close(b);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(products_are_exact_but_for_float_rounding)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
