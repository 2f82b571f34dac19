#include "tiny.h"

#include "base/random.h"

#include <math.h>
#include <stdio.h>

enum { WIDTH = 64, HEADS = 2, HEAD_SIZE = 32, HIDDEN = 96, EXPERTS = 4, PER_LAYER = 32, TAPS = 4, WORDS = 259 };
enum { STREAMS = 2, ALL_STREAMS = STREAMS * WIDTH, RANK = 32, TABLE_LINES = 256 };

typedef struct maker {
    source *file;
    const char *architecture;
    quant_type matrix_type;
    int layer; /* -1 outside the layers */
} maker;

static void set_key(maker *m, source_key key)
{
    error err;
    key.count = MAX(key.count, 1);
    assert_succeeds(source_set_key(m->file, &key, &err), err);
}

static void set_text(maker *m, const char *name, const char *text)
{
    set_key(m, (source_key){.name = name, .type = KEY_TEXT, .items = &(key_text){text, strlen(text)}});
}

static void set_count(maker *m, const char *name, uint32_t count)
{
    char full[96];
    snprintf(full, sizeof full, "%s.%s", m->architecture, name);
    set_key(m, (source_key){.name = full, .type = KEY_U32, .items = &count});
}

static void set_list(maker *m, const char *name, const uint64_t *items, size_t count)
{
    char full[96];
    snprintf(full, sizeof full, "%s.%s", m->architecture, name);
    set_key(m, (source_key){full, KEY_U64, true, count, items});
}

static bool is_qwen(tiny_kind kind)
{
    return kind >= TINY_QWEN35 && kind <= TINY_QWEN4EXP;
}

static bool has_experts(tiny_kind kind)
{
    return kind == TINY_QWEN35MOE || kind == TINY_QWEN4EXP;
}

static bool make_tensor(void *context, const source_tensor *tensor, void *data, error *err)
{
    (void)context;
    (void)err;
    uint64_t seed = 0;
    for (const char *c = tensor->name; *c; c++)
        seed = seed * 131 + (uint64_t)*c;
    size_t count = (size_t)(tensor->shape[0] * tensor->shape[1] * tensor->shape[2]);
    float *values = data;
    for (size_t i = 0; tensor->type == QUANT_I32 && i < count; i++) /* two different experts for each token */
        ((int32_t *)data)[i] = (int32_t)((i / 2 + i % 2) % EXPERTS);
    if (tensor->rank > 1 && tensor->type != QUANT_I32)
        quant_random(tensor->type, data, count, 1.5f / sqrtf((float)tensor->shape[0]), &seed);
    for (size_t i = 0; tensor->rank == 1 && i < count; i++)
        values[i] = (float)(0.5 + random_unit(&seed)) * (strstr(tensor->name, "ssm_a") ? -0.05f : 1);

    if (strcmp(tensor->name, "token_embd.weight") == 0)
        values[TINY_NAN_TOKEN * WIDTH] = NAN;
    if (strcmp(tensor->name, "output.weight") == 0)
        memset((char *)data + TINY_NAN_TOKEN * quant_bytes(tensor->type, WIDTH), 0, quant_bytes(tensor->type, WIDTH));
    return true;
}

static void add_tensor(maker *m, const char *name, quant_type type, int inputs, int outputs, int matrices)
{
    char full[96];
    snprintf(full, sizeof full, "blk.%d.%s", m->layer, name);
    source_tensor tensor = {.name = m->layer < 0 ? name : full,
                            .type = type,
                            .rank = 1 + (outputs > 1) + (matrices > 1),
                            .shape = {inputs, outputs, matrices, 1}};
    error err;
    assert_succeeds(source_add_tensor(m->file, &tensor, &(tensor_origin){.make = make_tensor}, &err), err);
}

static void add_vector(maker *m, const char *name, int length)
{
    add_tensor(m, name, QUANT_F32, length, 1, 1);
}

static void add_matrix(maker *m, const char *name, int inputs, int outputs)
{
    add_tensor(m, name, m->matrix_type, inputs, outputs, 1);
}

static void add_vocabulary(maker *m)
{
    enum { UNKNOWN = 2, CONTROL = 3, BYTE = 6 };
    char spellings[WORDS][8] = {"<unk>", "<s>", "</s>"};
    key_text texts[WORDS];
    int32_t kinds[WORDS] = {UNKNOWN, CONTROL, CONTROL};
    float scores[WORDS] = {0};
    for (int i = TINY_FIRST_BYTE; i < WORDS; i++) {
        snprintf(spellings[i], sizeof spellings[i], "<0x%02X>", (uint8_t)(i - TINY_FIRST_BYTE));
        kinds[i] = BYTE;
    }
    for (int i = 0; i < WORDS; i++)
        texts[i] = (key_text){spellings[i], strlen(spellings[i])};
    set_text(m, "tokenizer.ggml.model", "llama");
    set_key(m, (source_key){"tokenizer.ggml.tokens", KEY_TEXT, true, WORDS, texts});
    set_key(m, (source_key){"tokenizer.ggml.token_type", KEY_I32, true, WORDS, kinds});
    set_key(m, (source_key){"tokenizer.ggml.scores", KEY_F32, true, WORDS, scores});
    set_key(m, (source_key){"tokenizer.ggml.add_space_prefix", KEY_BOOL, false, 1, &(uint8_t){0}});
}

static void add_qwen4exp_keys(maker *m)
{
    set_count(m, "hyper_connection.count", STREAMS);
    set_count(m, "hyper_connection.low_rank", RANK);
    set_count(m, "attention.compress_ratios", 4);
    set_count(m, "attention.indexer.head_count", HEADS);
    set_count(m, "attention.indexer.key_length", HEAD_SIZE);
    set_count(m, "attention.indexer.top_k", 16);
    set_count(m, "ple.layers", 2);
    set_count(m, "ple.ngram_size", 3);
    set_count(m, "ple.heads_per_ngram", 1);
    set_count(m, "ple.conv_kernel", TAPS);
    set_count(m, "ple.eos_token_id", TINY_END);
    set_count(m, "embedding_length_per_layer_input", PER_LAYER);
    set_list(m, "ple.layer_multipliers", (uint64_t[]){23703573157769, 20109073645365, 8052911324071}, 3);
    set_list(m, "ple.head_vocab_sizes", (uint64_t[]){113, 127}, 2);
    set_list(m, "ple.head_offsets", (uint64_t[]){0, 113}, 2);
}

static void add_glm5_keys(maker *m)
{
    static const char *const sizes[] = {"kda.head_dim",
                                        "attention.q_lora_rank",
                                        "attention.kv_lora_rank",
                                        "attention.key_length_mla",
                                        "attention.value_length_mla",
                                        "attention.indexer.key_length"};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        set_count(m, sizes[i], HEAD_SIZE);
    set_list(m, "attention.head_count_kv", (uint64_t[]){0, 1, 0, 1}, TINY_LAYERS);
    set_count(m, "ssm.conv_kernel", TAPS);
    set_count(m, "hyper_connection.count", STREAMS);
    set_count(m, "hyper_connection.sinkhorn_iterations", 3);
    set_count(m, "attention.indexer.head_count", HEADS);
    set_count(m, "attention.indexer.kpool", 4);
    set_count(m, "attention.indexer.top_k", 16);
}

static const uint64_t deepseek4_strides[TINY_LAYERS] = {0, 4, 128, 4};

static void add_deepseek4_keys(maker *m)
{
    static const char *const sizes[] = {"attention.key_length", "attention.q_lora_rank", "attention.output_lora_rank",
                                        "attention.indexer.key_length"};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        set_count(m, sizes[i], HEAD_SIZE);
    set_list(m, "attention.compress_ratios", deepseek4_strides, TINY_LAYERS);
    set_count(m, "attention.sliding_window", TINY_WINDOW);
    set_count(m, "attention.output_group_count", HEADS);
    set_count(m, "attention.indexer.head_count", HEADS);
    set_count(m, "attention.indexer.top_k", 4);
    set_count(m, "rope.dimension_count", HEAD_SIZE / 2);
    set_count(m, "hyper_connection.count", STREAMS);
    set_count(m, "hyper_connection.sinkhorn_iterations", 3);
    set_count(m, "hash_layer_count", 1);
    set_count(m, "expert_count", EXPERTS);
    set_count(m, "expert_used_count", 2);
}

static void add_keys(maker *m, tiny_kind kind)
{
    char name[96];
    snprintf(name, sizeof name, "%s.attention.layer_norm_rms_epsilon", m->architecture);
    set_key(m, (source_key){.name = name, .type = KEY_F32, .items = &(float){1e-6f}});
    set_text(m, "general.architecture", m->architecture);
    set_count(m, "context_length", TINY_CONTEXT);
    set_count(m, "embedding_length", WIDTH);
    set_count(m, "feed_forward_length", HIDDEN);
    set_count(m, "attention.head_count", HEADS);
    set_count(m, "attention.head_count_kv", 1);
    if (is_qwen(kind)) {
        set_count(m, "full_attention_interval", 2);
        set_count(m, "ssm.time_step_rank", HEADS);
        set_count(m, "ssm.group_count", 1);
        set_count(m, "ssm.state_size", HEAD_SIZE);
        set_count(m, "ssm.inner_size", WIDTH);
        set_count(m, "ssm.conv_kernel", TAPS);
    }
    if (kind == TINY_QWEN4EXP)
        add_qwen4exp_keys(m);
    if (kind == TINY_GLM5)
        add_glm5_keys(m);
    if (kind == TINY_DEEPSEEK4)
        add_deepseek4_keys(m);
    if (has_experts(kind)) {
        set_count(m, "expert_count", EXPERTS);
        set_count(m, "expert_used_count", 2);
    }
    if (kind >= TINY_GEMMA4) {
        set_count(m, "attention.key_length_swa", HEAD_SIZE);
        set_count(m, "attention.sliding_window", TINY_WINDOW);
        set_count(m, "attention.sliding_window_pattern", 2);
    }
    if (kind == TINY_GEMMA4_SHARED) {
        set_count(m, "attention.shared_kv_layers", 1);
        set_count(m, "embedding_length_per_layer_input", PER_LAYER);
    }
}

static void add_attention(maker *m, bool gated, bool head_norms)
{
    add_matrix(m, "attn_q.weight", WIDTH, gated ? 2 * WIDTH : WIDTH);
    add_matrix(m, "attn_k.weight", WIDTH, HEAD_SIZE);
    add_matrix(m, "attn_v.weight", WIDTH, HEAD_SIZE);
    add_matrix(m, "attn_output.weight", WIDTH, WIDTH);
    if (head_norms) {
        add_vector(m, "attn_q_norm.weight", HEAD_SIZE);
        add_vector(m, "attn_k_norm.weight", HEAD_SIZE);
    }
}

static void add_delta(maker *m)
{
    add_matrix(m, "attn_qkv.weight", WIDTH, 2 * HEAD_SIZE + WIDTH);
    add_matrix(m, "attn_gate.weight", WIDTH, WIDTH);
    add_matrix(m, "ssm_alpha.weight", WIDTH, HEADS);
    add_matrix(m, "ssm_beta.weight", WIDTH, HEADS);
    add_matrix(m, "ssm_out.weight", WIDTH, WIDTH);
    add_tensor(m, "ssm_conv1d.weight", QUANT_F32, TAPS, 2 * HEAD_SIZE + WIDTH, 1);
    add_vector(m, "ssm_a", HEADS);
    add_vector(m, "ssm_dt.bias", HEADS);
    add_vector(m, "ssm_norm.weight", HEAD_SIZE);
}

static void add_feed_forward(maker *m, int experts)
{
    add_tensor(m, experts > 1 ? "ffn_gate_exps.weight" : "ffn_gate.weight", m->matrix_type, WIDTH, HIDDEN, experts);
    add_tensor(m, experts > 1 ? "ffn_up_exps.weight" : "ffn_up.weight", m->matrix_type, WIDTH, HIDDEN, experts);
    add_tensor(m, experts > 1 ? "ffn_down_exps.weight" : "ffn_down.weight", m->matrix_type, HIDDEN, WIDTH, experts);
    if (experts > 1)
        add_tensor(m, "ffn_gate_inp.weight", QUANT_F32, WIDTH, experts, 1);
}

static void add_stream_gates(maker *m, const char *site)
{
    char name[64];
    snprintf(name, sizeof name, "%s_norm.weight", site);
    add_vector(m, name, ALL_STREAMS);
    snprintf(name, sizeof name, m->layer < 0 ? "%s_down.weight" : "%s_down_inject.weight", site);
    add_matrix(m, name, ALL_STREAMS, m->layer < 0 ? RANK : RANK + STREAMS);
    snprintf(name, sizeof name, "%s_up.weight", site);
    add_matrix(m, name, RANK, ALL_STREAMS);
}

static void add_qwen4exp_parts(maker *m)
{
    add_stream_gates(m, "hc_attn");
    add_stream_gates(m, "hc_ffn");
    if (m->layer % 2) {
        add_matrix(m, "indexer.q_proj.weight", WIDTH, HEADS * HEAD_SIZE);
        add_matrix(m, "indexer.k_proj.weight", WIDTH, HEAD_SIZE);
        add_vector(m, "indexer.q_norm.weight", HEAD_SIZE);
        add_vector(m, "indexer.k_norm.weight", HEAD_SIZE);
    } else if (m->layer == 2) {
        add_matrix(m, "ple_key.weight", 2 * PER_LAYER, ALL_STREAMS);
        add_matrix(m, "ple_value.weight", 2 * PER_LAYER, WIDTH);
        add_vector(m, "ple_norm_key.weight", ALL_STREAMS);
        add_vector(m, "ple_norm_query.weight", ALL_STREAMS);
        add_vector(m, "ple_norm_conv.weight", ALL_STREAMS);
        add_tensor(m, "ple_conv1d.weight", QUANT_F32, TAPS, ALL_STREAMS, 1);
    }
}

static void add_glm5_delta(maker *m)
{
    add_matrix(m, "attn_qkv.weight", WIDTH, 3 * WIDTH);
    add_tensor(m, "ssm_conv1d.weight", QUANT_F32, TAPS, 3 * WIDTH, 1);
    add_matrix(m, "ssm_f_a.weight", WIDTH, HEAD_SIZE);
    add_matrix(m, "ssm_f_b.weight", HEAD_SIZE, WIDTH);
    add_matrix(m, "ssm_g_a.weight", WIDTH, HEAD_SIZE);
    add_matrix(m, "ssm_g_b.weight", HEAD_SIZE, WIDTH);
    add_matrix(m, "ssm_beta.weight", WIDTH, HEADS);
    add_vector(m, "ssm_a", HEADS);
    add_vector(m, "ssm_dt.bias", WIDTH);
    add_vector(m, "ssm_norm.weight", HEAD_SIZE);
}

static void add_glm5_attention(maker *m)
{
    add_matrix(m, "attn_q_a.weight", WIDTH, HEAD_SIZE);
    add_vector(m, "attn_q_a_norm.weight", HEAD_SIZE);
    add_matrix(m, "attn_q_b.weight", HEAD_SIZE, WIDTH);
    add_matrix(m, "attn_kv_a_mqa.weight", WIDTH, HEAD_SIZE);
    add_vector(m, "attn_kv_a_norm.weight", HEAD_SIZE);
    add_tensor(m, "attn_k_b.weight", m->matrix_type, HEAD_SIZE, HEAD_SIZE, HEADS);
    add_tensor(m, "attn_v_b.weight", m->matrix_type, HEAD_SIZE, HEAD_SIZE, HEADS);
    add_matrix(m, "indexer.attn_q_b.weight", HEAD_SIZE, WIDTH);
    add_matrix(m, "indexer.attn_k.weight", WIDTH, HEAD_SIZE);
    add_matrix(m, "indexer.proj.weight", WIDTH, HEADS);
    add_vector(m, "indexer.k_norm.weight", HEAD_SIZE);
    add_vector(m, "indexer.k_norm.bias", HEAD_SIZE);
    add_matrix(m, "indexer_compressor_gate.weight", WIDTH, HEAD_SIZE);
    add_tensor(m, "indexer_compressor_ape.weight", QUANT_F32, HEAD_SIZE, 4, 1);
}

static void add_stream_mix(maker *m, const char *site)
{
    int logits = m->layer < 0 ? STREAMS : STREAMS * (STREAMS + 2);
    char name[64];
    snprintf(name, sizeof name, "%s_fn.weight", site);
    add_matrix(m, name, ALL_STREAMS, logits);
    snprintf(name, sizeof name, "%s_base.weight", site);
    add_vector(m, name, logits);
    snprintf(name, sizeof name, "%s_scale.weight", site);
    add_vector(m, name, m->layer < 0 ? 1 : 3);
}

static void add_glm5_mixer(maker *m)
{
    add_stream_mix(m, "hc_attn");
    add_stream_mix(m, "hc_ffn");
    (m->layer % 2 ? add_glm5_attention : add_glm5_delta)(m);
    add_matrix(m, "attn_output.weight", WIDTH, WIDTH);
}

static void add_compressor(maker *m, const char *stem, int stride)
{
    int width = stride == 4 ? 2 * HEAD_SIZE : HEAD_SIZE;
    char name[64];
    snprintf(name, sizeof name, "%s_kv.weight", stem);
    add_matrix(m, name, WIDTH, width);
    snprintf(name, sizeof name, "%s_gate.weight", stem);
    add_matrix(m, name, WIDTH, width);
    snprintf(name, sizeof name, "%s_ape.weight", stem);
    add_tensor(m, name, QUANT_F32, width, stride, 1);
    snprintf(name, sizeof name, "%s_norm.weight", stem);
    add_vector(m, name, HEAD_SIZE);
}

static void add_deepseek4_layer(maker *m)
{
    int stride = (int)deepseek4_strides[m->layer];
    add_stream_mix(m, "hc_attn");
    add_vector(m, "attn_norm.weight", WIDTH);
    add_vector(m, "attn_sinks.weight", HEADS);
    add_matrix(m, "attn_q_a.weight", WIDTH, HEAD_SIZE);
    add_vector(m, "attn_q_a_norm.weight", HEAD_SIZE);
    add_matrix(m, "attn_q_b.weight", HEAD_SIZE, WIDTH);
    add_matrix(m, "attn_kv.weight", WIDTH, HEAD_SIZE);
    add_vector(m, "attn_kv_a_norm.weight", HEAD_SIZE);
    add_tensor(m, "attn_output_a.weight", m->matrix_type, HEAD_SIZE, HEAD_SIZE, HEADS);
    add_matrix(m, "attn_output_b.weight", WIDTH, WIDTH);
    if (stride)
        add_compressor(m, "attn_compressor", stride);
    if (stride == 4) {
        add_compressor(m, "indexer_compressor", stride);
        add_matrix(m, "indexer.attn_q_b.weight", HEAD_SIZE, WIDTH);
        add_matrix(m, "indexer.proj.weight", WIDTH, HEADS);
    }
    add_stream_mix(m, "hc_ffn");
    add_vector(m, "ffn_norm.weight", WIDTH);
    add_feed_forward(m, EXPERTS);
    if (m->layer == 0)
        add_tensor(m, "ffn_gate_tid2eid.weight", QUANT_I32, 2, TINY_VOCABULARY, 1);
}

static void add_layer(maker *m, tiny_kind kind)
{
    if (kind == TINY_DEEPSEEK4) {
        add_deepseek4_layer(m);
        return;
    }
    bool qwen = is_qwen(kind);
    if (kind == TINY_QWEN4EXP)
        add_qwen4exp_parts(m);
    else
        add_vector(m, "attn_norm.weight", WIDTH);
    if (kind == TINY_GLM5)
        add_glm5_mixer(m);
    else if (qwen && m->layer % 2 == 0)
        add_delta(m);
    else
        add_attention(m, qwen, kind != TINY_LLAMA);
    add_feed_forward(m, has_experts(kind) ? EXPERTS : 1);
    if (kind != TINY_LLAMA && kind != TINY_QWEN4EXP && kind != TINY_GLM5)
        add_vector(m, "post_attention_norm.weight", WIDTH);
    if (!qwen)
        add_vector(m, "ffn_norm.weight", WIDTH);
    if (kind >= TINY_GEMMA4)
        add_vector(m, "post_ffw_norm.weight", WIDTH);
    if (kind == TINY_GEMMA4_SHARED) {
        add_matrix(m, "inp_gate.weight", WIDTH, PER_LAYER);
        add_matrix(m, "proj.weight", PER_LAYER, WIDTH);
        add_vector(m, "post_norm.weight", WIDTH);
    }
}

static source *make_source(tiny_kind kind, quant_type matrix_type, int layers)
{
    static const char *const architectures[TINY_KINDS] = {"llama",     "qwen35",    "qwen35moe", "qwen4exp",
                                                          "glm5-next", "deepseek4", "gemma4",    "gemma4"};
    maker m = {.file = source_new(NULL), .architecture = architectures[kind], .matrix_type = matrix_type, .layer = -1};
    assert_non_null(m.file);
    add_keys(&m, kind);
    set_count(&m, "block_count", layers);
    add_vocabulary(&m);
    add_tensor(&m, "token_embd.weight", QUANT_F32, WIDTH, TINY_VOCABULARY, 1);
    if (kind == TINY_QWEN4EXP) {
        add_stream_gates(&m, "output_hc");
        add_matrix(&m, "per_layer_token_embd.weight", PER_LAYER, TABLE_LINES);
    } else {
        add_vector(&m, "output_norm.weight", WIDTH);
    }
    if (kind == TINY_DEEPSEEK4)
        add_stream_mix(&m, "output_hc");
    add_matrix(&m, "output.weight", WIDTH, TINY_VOCABULARY);
    if (kind == TINY_GEMMA4_SHARED) {
        add_matrix(&m, "per_layer_model_proj.weight", WIDTH, PER_LAYER * TINY_LAYERS);
        add_matrix(&m, "per_layer_token_embd.weight", PER_LAYER * TINY_LAYERS, TINY_VOCABULARY);
        add_vector(&m, "per_layer_proj_norm.weight", PER_LAYER);
    }
    for (m.layer = 0; m.layer < layers; m.layer++)
        add_layer(&m, kind);
    return m.file;
}

source *tiny_source(tiny_kind kind, quant_type matrix_type)
{
    return make_source(kind, matrix_type, TINY_LAYERS);
}

static hearth_model *open_source(source *file, hearth_options options)
{
    options.device = options.device ? options.device : "CPU";
    options.threads = MAX(options.threads, 1);
    options.context = options.context ? options.context : 512;
    error err;
    hearth_model *m = engine_open(file, &options, &err);
    assert_succeeds(m, err);
    return m;
}

hearth_model *tiny_open(tiny_kind kind, hearth_options options)
{
    return open_source(tiny_source(kind, QUANT_Q8_0), options);
}

hearth_model *tiny_open_floats(tiny_kind kind, hearth_options options)
{
    return open_source(tiny_source(kind, QUANT_F32), options);
}

hearth_model *tiny_open_one_layer(hearth_options options)
{
    return open_source(make_source(TINY_LLAMA, QUANT_F32, 1), options);
}

void tiny_tokens(uint64_t seed, int32_t *tokens, int count)
{
    for (int i = 0; i < count; i++)
        tokens[i] = TINY_FIRST_BYTE + (int32_t)(random_bits(&seed) % 256);
}

hearth_sampling tiny_sampling(uint32_t seed)
{
    static const hearth_bias no_nan = {TINY_NAN_TOKEN, -INFINITY};
    hearth_sampling s = {.size = sizeof s};
    hearth_default_sampling(&s);
    s.biases = &no_nan;
    s.bias_count = 1;
    s.ignore_end = true;
    s.seed = seed;
    return s;
}
