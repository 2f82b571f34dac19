/* hearth_convert: streams each tensor through floats into a new GGUF file, a round of pieces at a time. */
#include "hearth.h"

#include "base/file.h"
#include "base/machine.h"
#include "base/pool.h"
#include "engine/convert_importance.h"
#include "engine/convert_mix.h"
#include "engine/sized.h"
#include "format/gguf.h"
#include "model/model.h"

#include <float.h>
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* A piece is a whole number of blocks of every type. */
enum { PIECE_VALUES = 4096, ROUND_VALUES = 1024 * PIECE_VALUES };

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
    char *encoded = r->encoded + quant_bytes(r->to, first);
    float values[PIECE_VALUES];
    quant_describe(r->from)->decode(stored, values, count);
    for (size_t i = 0; i < count; i++) {
        if (!(fabsf(values[i]) <= r->limit)) {
            atomic_store(isfinite(values[i]) ? &r->too_large : &r->not_finite, true);
            return;
        }
    }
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

static bool write_round(converter *c, const source_tensor *tensor, convert_round *r, error *err)
{
    pool_run(c->threads, c->options.threads, (int)DIVIDE_UP(r->count, PIECE_VALUES), convert_piece, r);
    if (r->not_finite)
        return FAIL(err, HEARTH_INVALID, "%s: tensor %s holds NaN or infinity, so the model is damaged",
                    c->options.input, tensor->name);
    if (r->too_large)
        return FAIL(err, HEARTH_INVALID, "%s: tensor %s has a value past %g, too large for %s; convert to BF16",
                    c->options.input, tensor->name, (double)r->limit, quant_describe(r->to)->name);
    if (tensor->mapped)
        file_release_pages(r->stored, quant_bytes(r->from, r->count));
    if (!gguf_writer_append(c->writer, r->encoded, quant_bytes(r->to, r->count), err))
        return false;
    c->done_bytes += quant_bytes(r->from, r->count);
    if (c->options.progress)
        c->options.progress("converting", c->done_bytes, c->total_bytes, c->options.progress_context);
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
    float limit = to == tensor->type || to == QUANT_F32 || to == QUANT_BF16 ? FLT_MAX : 65504;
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

static bool write_tensor(converter *c, const source_tensor *tensor, quant_type to, error *err)
{
    const char *data = source_tensor_data(c->input, tensor, err);
    size_t matrix_bytes = tensor->bytes / (size_t)(tensor->shape[2] * tensor->shape[3]);
    bool ok = data != NULL;
    for (size_t done = 0; ok && done < tensor->bytes; done += matrix_bytes)
        ok = write_matrix(c, tensor, data + done, to, err);
    source_tensor_release(c->input, tensor);
    return ok;
}

/* Which tensors may lose bits is known only for Hearth's own families. F32 loses none, so it takes any file. */
static bool check_model(converter *c, const convert_mix *mix, error *err)
{
    if (convert_mix_base(mix) == QUANT_F32)
        return true;
    model *m = model_open(c->input,
                          &(model_options){.key_type = QUANT_F16, .value_type = QUANT_F16, .shapes_only = true}, err);
    bool ok = m != NULL;
    if (!ok)
        error_prefix(err, "%s", c->options.input);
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
    if (!c->input || !check_model(c, mix, err))
        return false;
    for (size_t i = 0; i < source_tensor_count(c->input); i++)
        if (quant_is_trellis(source_tensor_at(c->input, i)->type))
            return FAIL(err, HEARTH_UNSUPPORTED, "%s has EXL3 weights, which take no other type", c->options.input);
    if (file_is_same(c->options.input, c->options.output))
        return FAIL(err, HEARTH_INVALID, "%s is the input too; choose another name for the output", c->options.output);
    c->layout = convert_mix_apply(mix, c->input, err);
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
        ok = write_tensor(&c, source_tensor_at(c.input, i), source_tensor_at(c.layout, i)->type, err);
    ok = ok && gguf_writer_commit(c.writer, err);
    free(c.encoded);
    pool_close(c.threads);
    gguf_writer_close(c.writer);
    source_close(c.layout);
    source_close(c.input);
    return ok;
}
