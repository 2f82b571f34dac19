/* Tiny seeded models, built in memory. Their vocabulary is three special tokens and then the 256 bytes. */
#pragma once

#include "support/unit.h"

#include "engine/engine.h"

enum {
    TINY_LAYERS = 4,
    TINY_VOCABULARY = 288, /* wider than the tokenizer, as in many real files */
    TINY_WINDOW = 24,
    TINY_CONTEXT = 32768,
    TINY_BEGIN = 1,
    TINY_END = 2,
    TINY_FIRST_BYTE = 3,
    TINY_NAN_TOKEN = 287, /* its embedding is NaN; tiny_tokens never gives it, and its logit is 0 */
};

/* Gemma 4's layers are window, global, window, global. In the shared form the last reads the second's cache. */
typedef enum tiny_kind {
    TINY_LLAMA,
    TINY_QWEN35,
    TINY_QWEN35MOE,
    TINY_QWEN4EXP,  /* attends to 16 tokens in blocks of 4 */
    TINY_GLM5,      /* likewise */
    TINY_DEEPSEEK4, /* a window, and pools of 4 and of 128 */
    TINY_GEMMA4,
    TINY_GEMMA4_SHARED,
    TINY_KINDS
} tiny_kind;

source *tiny_source(tiny_kind kind, quant_type matrix_type);

/* Fails the test if the model does not open. The defaults are the CPU, one thread and a context of 512. */
hearth_model *tiny_open(tiny_kind kind, hearth_options options);

/* The same with F32 matrices, not Q8_0, so that devices do not differ by how they round activations. */
hearth_model *tiny_open_floats(tiny_kind kind, hearth_options options);

/* The same for a Llama of one layer. */
hearth_model *tiny_open_one_layer(hearth_options options);

void tiny_tokens(uint64_t seed, int32_t *tokens, int count);

/* The default samplers, but a reply neither ends by itself nor holds TINY_NAN_TOKEN. */
hearth_sampling tiny_sampling(uint32_t seed);

/* Fails the test with the error's message. */
#define assert_succeeds(call, err)                                                                                     \
    do {                                                                                                               \
        if (!(call))                                                                                                   \
            fail_msg("%s", (err).message);                                                                             \
    } while (0)
