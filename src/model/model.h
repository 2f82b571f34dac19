/* Turns a file's keys and tensors into a plan: tokens in, logits of the wanted rows out. */
#pragma once

#include "base/bytes.h"
#include "model/adapter.h"
#include "plan/plan.h"

typedef enum rope_scaling { ROPE_FROM_FILE, ROPE_NONE, ROPE_LINEAR, ROPE_YARN } rope_scaling;

/* A zero field keeps what the file says. */
typedef struct rope_options {
    rope_scaling scaling;
    float base;
    float factor; /* how many times longer the context becomes */
    int original_context;
    float yarn_attention_factor, yarn_beta_fast, yarn_beta_slow;
} rope_options;

typedef struct model_options {
    quant_type key_type, value_type; /* of paged caches */
    int context;                     /* tokens in a sequence, where RoPE depends on it; 0 for the trained length */
    rope_options rope;
    const adapter *adapters; /* borrowed, like the file; at most MAX_ADAPTERS */
    int adapter_count;
    source *mtp_file;  /* NULL, or the file whose MTP block joins the plan: the model's own or another. Borrowed */
    bool headless;     /* the output is the normed state of each wanted row, not its logits */
    bool takes_images; /* the plan's first input is the embedding of each row that is given */
    bool shapes_only;  /* leaves every weight's data NULL and reads no tensor */
} model_options;

/* A plan with adapters ends its inputs with their scales. In every row, this column of that is `factor` times the
 * adapter's scale. */
typedef struct scale_column {
    int adapter;
    float factor;
} scale_column;

typedef struct model {
    const char *architecture;
    int layers, width, vocabulary, trained_context;
    int experts, experts_used;
    bool has_layer_embeddings; /* each layer reads a line of its own for the token */
    const plan *plan;
    bytes scale_columns; /* a scale_column for each column of that input */
    arena memory;
} model;

/* Borrows `file`, which must outlive the model. */
model *model_open(source *file, const model_options *options, error *err);
void model_close(model *m);

typedef enum mtp_content { MTP_NONE, MTP_WITH_MODEL, MTP_ALONE } mtp_content;

/* Whether a file has any tensor of an MTP block. model_open tells whether that is whole. */
mtp_content model_find_mtp(const source *file);
