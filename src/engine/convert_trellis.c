#include "engine/convert_trellis.h"

#include "base/random.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

typedef struct encoding {
    const trellis_job *job;
    size_t inputs, outputs, padded_inputs;
    double *per_input; /* one over each input's scale */
    atomic_bool short_of_memory;
} encoding;

static void read_line(const encoding *e, size_t output, float *line)
{
    quant_type type = e->job->tensor->type;
    quant_describe(type)->decode(e->job->stored + quant_bytes(type, output * e->inputs), line, e->inputs);
}

/* Random signs make the rotated values normal, whatever pattern the matrix has. */
static uint16_t signed_scale(double size, uint64_t seed)
{
    return f16_from_float((float)fmin(size, 65504) * (random_bits(&seed) & 1 ? -1.0f : 1.0f));
}

/* ---- The scales of the inputs ---- */

/* An input's errors grow with its scale, and everyone's with its values over that scale. With `squares` for each input,
 * the errors weighed by importance are least for scales of (squares / importance)^(1/4). */
static void weigh_inputs(const encoding *e, float *line, double *squares)
{
    for (size_t o = 0; o < e->outputs; o++) {
        read_line(e, o, line);
        for (size_t i = 0; i < e->inputs; i++)
            squares[i] += (double)line[i] * line[i];
    }
    double usual = 1e-300;
    for (size_t i = 0; i < e->inputs; i++)
        usual += squares[i] / (double)e->inputs;
    for (size_t i = 0; i < e->inputs; i++)
        e->per_input[i] = pow((e->job->importance ? e->job->importance[i] : 1) / (squares[i] / usual + 1e-4), 0.25);
}

/* A rotation evens out only its own block. So each block, a padded one too, gets an equal share of a line's squares. */
static void level_blocks(const encoding *e, float *line, double *shares, double *in_line)
{
    size_t blocks = e->padded_inputs / TRELLIS_BLOCK;
    double all_shares = 0;
    for (size_t o = 0; o < e->outputs; o++) {
        read_line(e, o, line);
        double all = 1e-300;
        memset(in_line, 0, blocks * sizeof *in_line);
        for (size_t i = 0; i < e->inputs; i++)
            in_line[i / TRELLIS_BLOCK] += line[i] * e->per_input[i] * line[i] * e->per_input[i];
        for (size_t block = 0; block < blocks; block++)
            all += in_line[block];
        for (size_t block = 0; block < blocks; block++) {
            shares[block] += in_line[block] / all;
            all_shares += in_line[block] / all;
        }
    }
    for (size_t i = 0; i < e->padded_inputs; i++) {
        double share = shares[i / TRELLIS_BLOCK] * (double)blocks / (all_shares + 1e-300) + 1e-4;
        e->job->in_scales[i] = i < e->inputs ? signed_scale(sqrt(share) / e->per_input[i], 2 * i) : 0;
        e->per_input[i] = i < e->inputs ? 1.0 / f16_to_float(e->job->in_scales[i]) : 0;
    }
}

static bool scale_inputs(const encoding *e)
{
    float *line = malloc(e->inputs * sizeof *line);
    double *sums = calloc(3 * e->padded_inputs, sizeof *sums);
    bool has_memory = line && sums;
    if (has_memory) {
        weigh_inputs(e, line, sums);
        level_blocks(e, line, sums + e->padded_inputs, sums + 2 * e->padded_inputs);
    }
    free(line);
    free(sums);
    return has_memory;
}

/* ---- One band ---- */

typedef struct band {
    size_t first_output;
    double *values; /* by output */
    float *line;
    trellis_search *search;
    double scales[TRELLIS_BLOCK]; /* of its outputs, without their signs */
} band;

static uint16_t output_scale(const band *b, size_t o, double gain)
{
    return signed_scale(b->scales[o] * gain, 2 * (b->first_output + o) + 1);
}

/* Scales each line to the size that the codes suit, and rotates along the inputs. */
static void load_band(const encoding *e, band *b)
{
    size_t lines = MIN(e->outputs - b->first_output, TRELLIS_BLOCK);
    double wanted = trellis_best_size(e->job->form) * sqrt((double)e->padded_inputs * TRELLIS_BLOCK / (double)lines);
    for (size_t o = 0; o < lines; o++) {
        double *values = b->values + o * e->padded_inputs, squares = 0;
        read_line(e, b->first_output + o, b->line);
        for (size_t i = 0; i < e->inputs; i++) {
            values[i] = b->line[i] * e->per_input[i];
            squares += values[i] * values[i];
        }
        b->scales[o] = sqrt(squares) / wanted;
        double factor = squares > 0 ? copysign(1 / b->scales[o], f16_to_float(output_scale(b, o, 1))) : 0;
        for (size_t i = 0; i < e->inputs; i++)
            values[i] *= factor;
        trellis_rotate(values, e->padded_inputs);
    }
}

/* Returns the gain by which the codes are, on average, neither smaller nor larger than the values. */
static double search_band(const encoding *e, band *b, char *tile)
{
    double squares = 0, products = 0;
    for (size_t first = 0; first < e->padded_inputs; first += TRELLIS_SIDE) {
        double slab[TRELLIS_SIDE * TRELLIS_BLOCK];
        for (size_t at = 0; at < COUNT_OF(slab); at++)
            slab[at] = b->values[at % TRELLIS_BLOCK * e->padded_inputs + first + at / TRELLIS_BLOCK];
        trellis_rotate(slab, COUNT_OF(slab));
        for (int column = 0; column < TRELLIS_BLOCK; column += TRELLIS_SIDE, tile += trellis_tile_bytes(e->job->form)) {
            float values[TRELLIS_POSITIONS], codes[TRELLIS_POSITIONS];
            for (int i = 0; i < TRELLIS_SIDE; i++)
                for (int o = 0; o < TRELLIS_SIDE; o++)
                    values[trellis_position(i, o)] = (float)slab[i * TRELLIS_BLOCK + column + o];
            trellis_encode_tile(b->search, memcpy(codes, values, sizeof codes), tile);
            for (int p = 0; p < TRELLIS_POSITIONS; p++) {
                squares += (double)values[p] * values[p];
                products += (double)values[p] * codes[p];
            }
        }
    }
    return products > 0 ? squares / products : 1;
}

static void encode_band(void *context, int index, int worker)
{
    (void)worker;
    encoding *e = context;
    band b = {.first_output = (size_t)index * TRELLIS_BLOCK,
              .values = calloc(TRELLIS_BLOCK * e->padded_inputs, sizeof *b.values),
              .line = malloc(e->inputs * sizeof *b.line),
              .search = trellis_search_new(e->job->book)};
    if (b.values && b.line && b.search) {
        size_t line_bytes = e->padded_inputs * (size_t)e->job->form.half_bits / 16;
        load_band(e, &b);
        double gain = search_band(e, &b, e->job->tiles + b.first_output * line_bytes);
        for (size_t o = 0; o < TRELLIS_BLOCK; o++)
            e->job->out_scales[b.first_output + o] = output_scale(&b, o, gain);
    } else {
        atomic_store(&e->short_of_memory, true);
    }
    free(b.values);
    free(b.line);
    free(b.search);
}

bool convert_trellis(const trellis_job *job, pool *threads, int thread_count, error *err)
{
    encoding e = {job, (size_t)job->tensor->shape[0], (size_t)job->tensor->shape[1]};
    e.padded_inputs = ROUND_UP(e.inputs, TRELLIS_BLOCK);
    e.per_input = calloc(e.padded_inputs, sizeof *e.per_input);
    bool scaled = e.per_input && scale_inputs(&e);
    if (scaled)
        pool_run(threads, thread_count, (int)DIVIDE_UP(e.outputs, TRELLIS_BLOCK), encode_band, &e);
    free(e.per_input);
    return (scaled && !e.short_of_memory) || FAIL_NO_MEMORY(err);
}
