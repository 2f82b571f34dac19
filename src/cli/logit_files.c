#include "cli/logit_files.h"

#include "base/common.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

typedef struct base_header {
    char magic[8];
    int32_t chunk_tokens, vocabulary, chunk_count;
} base_header;

typedef struct row_header {
    float scale, floor;
} row_header;

static const float KEPT_RANGE = 16; /* logits further below the best are stored as this far below */

double log_sum_exp(const float *logits, int vocabulary)
{
    float best = logits[0];
    for (int i = 1; i < vocabulary; i++)
        best = MAX(best, logits[i]);
    double sum = 0;
    for (int i = 0; i < vocabulary; i++)
        sum += expf(logits[i] - best);
    return best + log(sum);
}

size_t base_row_bytes(int vocabulary)
{
    return sizeof(row_header) + ROUND_UP((size_t)vocabulary, 2) * sizeof(uint16_t);
}

bool base_write_header(file_writer *w, const chunked_text *text, int vocabulary, error *err)
{
    base_header header = {"", text->chunk_tokens, vocabulary, text->chunk_count};
    memcpy(header.magic, "_logits_", sizeof header.magic);
    size_t token_bytes = (size_t)text->chunk_count * (size_t)text->chunk_tokens * sizeof(int32_t);
    uint64_t rows = (uint64_t)text->chunk_count * (uint64_t)scored_count(text->chunk_tokens);
    return file_writer_reserve(w, sizeof header + token_bytes + rows * base_row_bytes(vocabulary), err) &&
           file_writer_append(w, &header, sizeof header, err) && file_writer_append(w, text->tokens, token_bytes, err);
}

void base_encode_row(const float *logits, int vocabulary, double log_total, uint8_t *row)
{
    float best = logits[0], worst = logits[0];
    for (int i = 1; i < vocabulary; i++) {
        best = MAX(best, logits[i]);
        worst = MIN(worst, logits[i]);
    }
    worst = MAX(worst, best - KEPT_RANGE);
    row_header header = {.scale = (best - worst) / UINT16_MAX, .floor = (float)(worst - log_total)};
    memset(row, 0, base_row_bytes(vocabulary));
    memcpy(row, &header, sizeof header);
    for (int i = 0; header.scale > 0 && i < vocabulary; i++) {
        float steps = MAX(0, logits[i] - worst) / header.scale;
        uint16_t q = (uint16_t)MIN(steps + 0.5f, UINT16_MAX);
        memcpy(row + sizeof header + (size_t)i * sizeof q, &q, sizeof q);
    }
}

float base_log_probability(const uint8_t *row, int token)
{
    row_header header;
    uint16_t q;
    memcpy(&header, row, sizeof header);
    memcpy(&q, row + sizeof header + (size_t)token * sizeof q, sizeof q);
    return header.floor + header.scale * (float)q;
}

bool base_parse(const file_map *map, base_file *out, error *err)
{
    base_header h;
    if (map->bytes < sizeof h || memcmp(map->data, "_logits_", sizeof h.magic) != 0)
        return FAIL(err, HEARTH_INVALID, "not a file that --kl-divergence-base wrote");
    memcpy(&h, map->data, sizeof h);
    if (h.chunk_tokens < 3 || h.vocabulary < 1 || h.chunk_count < 1)
        return FAIL(err, HEARTH_INVALID, "the header is damaged: %d chunks of %d tokens, from a vocabulary of %d",
                    h.chunk_count, h.chunk_tokens, h.vocabulary);
    uint64_t chunk_bytes = (uint64_t)h.chunk_tokens * sizeof(int32_t) +
                           (uint64_t)scored_count(h.chunk_tokens) * base_row_bytes(h.vocabulary);
    if ((map->bytes - sizeof h) / chunk_bytes < (uint64_t)h.chunk_count)
        return FAIL(err, HEARTH_INVALID, "the file is cut short: it does not hold the %d chunks that its header counts",
                    h.chunk_count);
    const int32_t *tokens = (const int32_t *)(map->data + sizeof h);
    size_t token_count = (size_t)h.chunk_count * (size_t)h.chunk_tokens;
    for (size_t i = 0; i < token_count; i++)
        if (tokens[i] < 0 || tokens[i] >= h.vocabulary)
            return FAIL(err, HEARTH_INVALID, "token %d is outside the vocabulary of %d", tokens[i], h.vocabulary);
    *out = (base_file){{tokens, h.chunk_tokens, h.chunk_count}, h.vocabulary, (const uint8_t *)(tokens + token_count)};
    return true;
}

bool npy_write_header(file_writer *w, int64_t rows, int columns, error *err)
{
    enum { HEADER_BYTES = 128, PREFIX_BYTES = 10 };
    char header[HEADER_BYTES + 1] = {'\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0, HEADER_BYTES - PREFIX_BYTES, 0};
    char fields[HEADER_BYTES - PREFIX_BYTES];
    snprintf(fields, sizeof fields, "{'descr': '<f4', 'fortran_order': False, 'shape': (%lld, %d), }", (long long)rows,
             columns);
    snprintf(header + PREFIX_BYTES, sizeof header - PREFIX_BYTES, "%-*s\n", HEADER_BYTES - PREFIX_BYTES - 1, fields);
    return file_writer_reserve(w, HEADER_BYTES + (uint64_t)rows * (uint64_t)columns * sizeof(float), err) &&
           file_writer_append(w, header, HEADER_BYTES, err);
}
