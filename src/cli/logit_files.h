/* The two files of logits that `hearth perplexity` exchanges with other programs. Both are little-endian.
 *
 * A base file is llama-perplexity's: "_logits_"; the chunk length, vocabulary size and chunk count as int32; every
 * chunk's tokens; then a row for each scored token. A row is a scale and a floor as float32, and for each token of
 * the vocabulary (padded to an even number) a uint16 `q`: its log-probability is floor + scale * q. */
#pragma once

#include "base/file.h"

/* A chunk's second half is scored: the logits at these positions predict the token after them. */
static inline int first_scored(int chunk_tokens)
{
    return chunk_tokens / 2;
}

static inline int scored_count(int chunk_tokens)
{
    return chunk_tokens - 1 - first_scored(chunk_tokens);
}

typedef struct chunked_text {
    const int32_t *tokens;
    int chunk_tokens, chunk_count;
} chunked_text;

/* log(sum(exp(logits))); not finite if a logit is NaN or +infinity. */
double log_sum_exp(const float *logits, int vocabulary);

size_t base_row_bytes(int vocabulary);
bool base_write_header(file_writer *w, const chunked_text *text, int vocabulary, error *err);
void base_encode_row(const float *logits, int vocabulary, double log_total, uint8_t *row);
float base_log_probability(const uint8_t *row, int token);

/* Points into the map that it was read from. */
typedef struct base_file {
    chunked_text text;
    int vocabulary;
    const uint8_t *rows;
} base_file;

/* Checks the counts against the file's size, and the tokens against the vocabulary. */
bool base_parse(const file_map *map, base_file *out, error *err);

/* NumPy's format 1.0, for a float32 matrix whose rows follow. */
bool npy_write_header(file_writer *w, int64_t rows, int columns, error *err);
