/* hearth_convert: streams each tensor through floats into a new GGUF file, a round of pieces at a time. */
#include "hearth.h"

#include "base/file.h"
#include "base/machine.h"
#include "base/pool.h"
#include "engine/convert_importance.h"
#include "engine/convert_mix.h"
#include "engine/convert_trellis.h"
#include "engine/sized.h"
#include "format/gguf.h"
#include "model/pi05.h"

#include <float.h>
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* A piece is a whole number of blocks of every type. */
enum { PIECE_VALUES = 4096, ROUND_VALUES = 1024 * PIECE_VALUES };

#define LARGEST_F16 65504

typedef struct converter {
    hearth_convert_options options;
    source *input, *layout;
    gguf_writer *writer;
    pool *threads;
    char *encoded; /* one round's output */
    uint64_t done_bytes, total_bytes;
} converter;

typedef struct convert_round {
    quant_type from, to;
    const char *stored;
    char *encoded;
    size_t first, count;     /* among the values of one matrix */
    const float *importance; /* NULL, or one for each of */
    size_t inputs;
    float limit; /* the largest size that `to` can hold */
    atomic_bool not_finite, too_large;
} convert_round;

static void convert_piece(void *context, int piece, int worker)
{
    (void)worker;
    convert_round *r = context;
    size_t first = (size_t)piece * PIECE_VALUES, count = MIN(r->count - first, PIECE_VALUES);
    const char *stored = r->stored + quant_bytes(r->from, first);
    float values[PIECE_VALUES];
    quant_describe(r->from)->decode(stored, values, count);
    for (size_t i = 0; i < count; i++) {
        if (!(fabsf(values[i]) <= r->limit)) {
            atomic_store(isfinite(values[i]) ? &r->too_large : &r->not_finite, true);
            return;
        }
    }
    if (quant_is_trellis(r->to))
        return;
    char *encoded = r->encoded + quant_bytes(r->to, first);
    if (r->from == r->to) {
        memcpy(encoded, stored, quant_bytes(r->to, count));
    } else if (r->importance) {
        float importance[PIECE_VALUES];
        for (size_t i = 0, input = (r->first + first) % r->inputs; i < count; i++) {
            importance[i] = r->importance[input];
            input = input + 1 < r->inputs ? input + 1 : 0;
        }
        quant_encode_weighted(r->to, values, importance, encoded, count);
    } else {
        quant_describe(r->to)->encode(values, encoded, count);
    }
}

static void advance(converter *c, size_t stored_bytes)
{
    c->done_bytes += stored_bytes;
    if (c->options.progress)
        c->options.progress("converting", c->done_bytes, c->total_bytes, c->options.progress_context);
}

/* For a trellis, this only checks the values. */
static bool run_round(converter *c, const source_tensor *tensor, convert_round *r, error *err)
{
    pool_run(c->threads, c->options.threads, (int)DIVIDE_UP(r->count, PIECE_VALUES), convert_piece, r);
    if (r->not_finite)
        return FAIL(err, HEARTH_INVALID, "%s: tensor %s holds NaN or infinity, so the model is damaged",
                    c->options.input, tensor->name);
    if (r->too_large)
        return FAIL(err, HEARTH_INVALID, "%s: tensor %s has a value past %g, too large for %s; convert to BF16",
                    c->options.input, tensor->name, (double)r->limit, quant_describe(r->to)->name);
    return true;
}

static bool write_round(converter *c, const source_tensor *tensor, convert_round *r, error *err)
{
    if (!run_round(c, tensor, r, err))
        return false;
    if (tensor->mapped)
        file_release_pages(r->stored, quant_bytes(r->from, r->count));
    if (!gguf_writer_append(c->writer, r->encoded, quant_bytes(r->to, r->count), err))
        return false;
    advance(c, quant_bytes(r->from, r->count));
    return true;
}

static bool write_matrix(converter *c, const source_tensor *tensor, const char *stored, quant_type to, error *err)
{
    size_t inputs = (size_t)tensor->shape[0], count = inputs * (size_t)tensor->shape[1];
    float *importance = NULL;
    if (to != tensor->type && quant_is_searched(to) && convert_importance_suits(tensor)) {
        importance = convert_importance(tensor, stored, c->threads, c->options.threads, err);
        if (!importance)
            return false;
    }
    /* Every other type keeps its values or its scales in f16. */
    float limit = to == tensor->type || to == QUANT_F32 || to == QUANT_BF16 ? FLT_MAX : LARGEST_F16;
    convert_round r = {.from = tensor->type,
                       .to = to,
                       .encoded = c->encoded,
                       .limit = limit,
                       .importance = importance,
                       .inputs = inputs};
    bool ok = true;
    for (; ok && r.first < count; r.first += ROUND_VALUES) {
        r.stored = stored + quant_bytes(tensor->type, r.first);
        r.count = MIN(count - r.first, ROUND_VALUES);
        ok = write_round(c, tensor, &r, err);
    }
    free(importance);
    return ok;
}

static bool encode_trellis(converter *c, trellis_job job, quant_type to, error *err)
{
    const source_tensor *tensor = job.tensor;
    convert_round check = {tensor->type, to, job.stored, .count = (size_t)(tensor->shape[0] * tensor->shape[1]),
                           .limit = LARGEST_F16};
    if (!run_round(c, tensor, &check, err))
        return false;
    bool is_weighed = convert_importance_suits(tensor);
    float *importance = is_weighed ? convert_importance(tensor, job.stored, c->threads, c->options.threads, err) : NULL;
    job.importance = importance;
    bool ok = (importance || !is_weighed) && convert_trellis(&job, c->threads, c->options.threads, err);
    free(importance);
    return ok;
}

/* Writes `to` and the two tensors of scales that follow it. */
static bool write_trellis(converter *c, const source_tensor *tensor, const char *data, const source_tensor *to,
                          error *err)
{
    size_t matrices = (size_t)to->shape[2], inputs = (size_t)to->shape[0], outputs = (size_t)to->shape[1];
    trellis_book *book = trellis_book_new(trellis_form_of(to->type));
    char *tiles = malloc(to->bytes / matrices);
    uint16_t *in = malloc(matrices * inputs * sizeof *in), *out = malloc(matrices * outputs * sizeof *out);
    bool ok = (book && tiles && in && out) || FAIL_NO_MEMORY(err);
    for (size_t m = 0; ok && m < matrices; m++) {
        trellis_job job = {.tensor = tensor,
                           .stored = data + m * (tensor->bytes / matrices),
                           .form = trellis_form_of(to->type),
                           .book = book,
                           .tiles = tiles,
                           .in_scales = in + m * inputs,
                           .out_scales = out + m * outputs};
        ok = encode_trellis(c, job, to->type, err) && gguf_writer_append(c->writer, tiles, to->bytes / matrices, err);
        if (ok)
            advance(c, tensor->bytes / matrices);
    }
    ok = ok && gguf_writer_append(c->writer, in, matrices * inputs * sizeof *in, err) &&
         gguf_writer_append(c->writer, out, matrices * outputs * sizeof *out, err);
    free(book);
    free(tiles);
    free(in);
    free(out);
    return ok;
}

static bool write_data(converter *c, const source_tensor *tensor, const char *data, error *err)
{
    const source_tensor *to = source_find_tensor(c->layout, tensor->name);
    if (quant_is_exl3(tensor->type)) {
        advance(c, tensor->bytes);
        return gguf_writer_append(c->writer, data, tensor->bytes, err);
    }
    if (quant_is_trellis(to->type))
        return write_trellis(c, tensor, data, to, err);
    size_t matrix_bytes = tensor->bytes / (size_t)(tensor->shape[2] * tensor->shape[3]);
    bool ok = true;
    for (size_t done = 0; ok && done < tensor->bytes; done += matrix_bytes)
        ok = write_matrix(c, tensor, data + done, to->type, err);
    return ok;
}

static bool write_shards(converter *c, const source_tensor *tensor, error *err)
{
    bool ok = true;
    for (int i = 0; ok && i < source_shard_count(tensor); i++) {
        source_tensor shard = source_describe_shard(tensor, i);
        ok = write_data(c, &shard, source_shards(c->input, tensor)[i], err);
    }
    return ok;
}

static bool write_tensor(converter *c, const source_tensor *tensor, error *err)
{
    if (tensor->shard_lines)
        return write_shards(c, tensor, err);
    const char *data = source_tensor_data(c->input, tensor, err);
    bool ok = data && write_data(c, tensor, data, err);
    source_tensor_release(c->input, tensor);
    return ok;
}

static bool check_model(converter *c, source *file, error *err)
{
    model_options shapes = {.key_type = QUANT_F16, .value_type = QUANT_F16, .shapes_only = true};
    pi05 *policy = pi05_is_in(file) ? pi05_open(file, &shapes, false, err) : NULL;
    model *m = pi05_is_in(file) ? NULL : model_open(file, &shapes, err);
    bool ok = m || policy;
    if (!ok)
        error_prefix(err, "%s", c->options.input);
    pi05_close(policy);
    model_close(m);
    return ok;
}

static bool check_options(hearth_convert_options *options, error *err)
{
    if (!options->input || !options->output || !options->type)
        return FAIL(err, HEARTH_INVALID, "converting needs an input, an output and a type");
    if (options->threads < 0 || options->threads > POOL_MAX_THREADS)
        return FAIL(err, HEARTH_INVALID, "the thread count must be from 1 to %d", POOL_MAX_THREADS);
    if (options->threads == 0)
        options->threads = MIN(machine_survey("").cores, POOL_MAX_THREADS);
    return true;
}

static bool prepare(converter *c, error *err)
{
    const convert_mix *mix = convert_mix_find(c->options.type, err);
    c->input = mix ? source_open(c->options.input, err) : NULL;
    /* Which tensors may lose bits is known only for Hearth's own families. F32 loses none, so it takes any file. */
    if (!c->input || (convert_mix_base(mix) != QUANT_F32 && !check_model(c, c->input, err)))
        return false;
    if (file_is_same(c->options.input, c->options.output))
        return FAIL(err, HEARTH_INVALID, "%s is the input too; choose another name for the output", c->options.output);
    c->layout = convert_mix_apply(mix, c->input, err);
    if (c->layout && quant_is_trellis(convert_mix_base(mix)) && !check_model(c, c->layout, err))
        return false;
    c->writer = c->layout ? gguf_writer_open(c->options.output, c->layout, err) : NULL;
    c->threads = c->writer ? pool_open(c->options.threads, err) : NULL;
    if (!c->threads)
        return false;
    for (size_t i = 0; i < source_tensor_count(c->input); i++)
        c->total_bytes += source_tensor_at(c->input, i)->bytes;
    c->encoded = malloc(quant_bytes(QUANT_F32, ROUND_VALUES));
    return c->encoded || FAIL_NO_MEMORY(err);
}

bool hearth_convert(const hearth_convert_options *options, hearth_error *err)
{
    converter c = {0};
    bool ok =
        sized_copy(&c.options, sizeof c.options, options, err) && check_options(&c.options, err) && prepare(&c, err);
    for (size_t i = 0; ok && i < source_tensor_count(c.input); i++)
        ok = write_tensor(&c, source_tensor_at(c.input, i), err);
    ok = ok && gguf_writer_commit(c.writer, err);
    free(c.encoded);
    pool_close(c.threads);
    gguf_writer_close(c.writer);
    source_close(c.layout);
    source_close(c.input);
    return ok;
}
