/* Embeddings, in llama-server's shape and in OpenAI's. */
#include "base/common.h"
#include "server/api/errors.h"
#include "server/api/fields.h"
#include "server/api/routes.h"
#include "text/json.h"

#include <math.h>
#include <string.h>

enum { MOST_INPUTS = 2048 };

typedef struct embedding {
    exchange *exchange;
    bool is_openai, is_pooled, is_base64;
    int norm, dimensions;
    error left; /* why the work was given up */
} embedding;

/* As embd_normalize: 0 scales the largest value to 32760, and p above that gives a p-norm of 1. */
static void normalize(float *values, int count, int p)
{
    double largest = 0, sum = 0;
    for (int i = 0; i < count; i++)
        largest = fmax(largest, fabsf(values[i]));
    if (p < 0 || largest == 0)
        return;
    for (int i = 0; p && i < count; i++)
        sum += pow(fabsf(values[i]) / largest, p);
    double length = largest * (p ? pow(sum, 1.0 / p) : 1 / 32760.0);
    for (int i = 0; i < count; i++)
        values[i] = (float)(values[i] / length);
}

static void write_base64(const unsigned char *data, size_t length, bytes *out)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    bytes_append_text(out, "\"");
    for (size_t at = 0; at < length; at += 3) {
        size_t count = MIN(3, length - at);
        uint32_t bits = 0;
        char group[] = "====";
        for (size_t i = 0; i < count; i++)
            bits |= (uint32_t)data[at + i] << (16 - 8 * i);
        for (size_t i = 0; i <= count; i++)
            group[i] = digits[bits >> (18 - 6 * i) & 63];
        bytes_append_text(out, group);
    }
    bytes_append_text(out, "\"");
}

static void write_vector(const embedding *e, float *values, bytes *out)
{
    normalize(values, e->dimensions, e->is_pooled ? e->norm : -1);
    if (e->is_base64) {
        write_base64((const unsigned char *)values, (size_t)e->dimensions * sizeof *values, out);
        return;
    }
    for (int i = 0; i < e->dimensions; i++)
        bytes_format(out, i ? ",%.9g" : "[%.9g", values[i]);
    bytes_append_text(out, "]");
}

static bool is_cancelled(void *context)
{
    embedding *e = context;
    return e->left.status != HEARTH_OK || !check_still_wanted(e->exchange, &e->left);
}

static bool write_entry(embedding *e, const prompt *p, int index, error *err)
{
    const service *s = e->exchange->service;
    bytes *out = &e->exchange->reply;
    if (prompt_image_count(p))
        return FAIL(err, HEARTH_UNSUPPORTED, "embedding an image is not supported");
    hearth_embed_options options = {sizeof options, prompt_tokens(p), prompt_count(p), is_cancelled, e};
    float *values = is_cancelled(e) ? NULL : hearth_embed(s->model, &options, err);
    if (e->left.status != HEARTH_OK && !values)
        *err = e->left;
    bool ok = values;
    bytes_format(out, "%s{\"index\":%d,%s", index ? "," : "", index,
                 e->is_openai ? "\"object\":\"embedding\",\"embedding\":" : "\"embedding\":[");
    for (size_t row = 0; ok && row < (e->is_pooled ? 1 : prompt_count(p)); row++) {
        bytes_append_text(out, row ? "," : "");
        write_vector(e, values + row * (size_t)s->info->width, out);
    }
    bytes_append_text(out, e->is_openai ? "}" : "]}");
    hearth_free(values);
    return ok && (!out->failed || FAIL_NO_MEMORY(err));
}

static bool read_options(embedding *e, error *err)
{
    const json_t *request = e->exchange->request;
    const service *s = e->exchange->service;
    if (!s->info->pooling)
        return FAIL(err, HEARTH_UNSUPPORTED, "this server gives no embeddings; start it with --embeddings");
    e->is_pooled = strcmp(s->info->pooling, "none") != 0;
    if (e->is_openai && !e->is_pooled)
        return FAIL(err, HEARTH_UNSUPPORTED, "with --pooling none there is a vector for each token; use /embeddings");
    const char *format = "float";
    e->norm = s->options.reply.embedding_norm;
    e->dimensions = s->info->width;
    bool ok = field_refuse(request, "lora", err) &&
              field_choice(request, "encoding_format", "float|base64", &format, err) &&
              field_int(request, "embd_normalize", -1, &e->norm, err) &&
              field_int_up_to(request, "dimensions", 1, s->info->width, &e->dimensions, err);
    e->is_base64 = !strcmp(format, "base64");
    return ok;
}

static bool embed(exchange *x, bool is_openai, error *err)
{
    embedding e = {x, is_openai};
    prompt_list inputs = {0};
    const char *name = !field_get(x->request, "input") && field_get(x->request, "content") ? "content" : "input";
    bool ok = read_options(&e, err) && prompts_read(x, name, MOST_INPUTS, &inputs, err);
    size_t tokens = 0;
    bytes_append_text(&x->reply, is_openai ? "{\"object\":\"list\",\"data\":[" : "[");
    for (int i = 0; ok && i < inputs.count; i++) {
        ok = write_entry(&e, &inputs.items[i], i, err);
        tokens += prompt_count(&inputs.items[i]);
    }
    bytes_append_text(&x->reply, "]");
    if (is_openai) {
        bytes_format(&x->reply, ",\"usage\":{\"prompt_tokens\":%zu,\"total_tokens\":%zu},\"model\":", tokens, tokens);
        json_write_string(&x->reply, x->service->name, strlen(x->service->name));
        bytes_append_text(&x->reply, "}");
    }
    prompts_free(&inputs);
    return ok;
}

bool route_embeddings(exchange *x, error *err)
{
    return embed(x, false, err);
}

bool route_openai_embeddings(exchange *x, error *err)
{
    return embed(x, true, err);
}
