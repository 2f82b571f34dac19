/* LoRA adapters, against the same models with the updates added into their weights. */
#include "support/scratch.h"

#include "tiny.h"

#include "format/gguf.h"

#include <math.h>

enum { COUNT = 20, LOGITS = COUNT * TINY_VOCABULARY };

typedef struct recipe {
    const char *path;
    const char *part; /* of the names of the weights that it changes */
    int rank;
    float alpha;
    quant_type type;
    uint64_t seed;
    void (*spoil)(source *layout);
} recipe;

static void set_key(source *s, const char *name, key_type type, const void *item)
{
    assert_true(source_set_key(s, &(source_key){name, type, .count = 1, .items = item}, NULL));
}

static void set_text(source *s, const char *name, const char *text)
{
    set_key(s, name, KEY_TEXT, &(key_text){text, strlen(text)});
}

static void add_tensor(source *s, const char *target, const char *ending, quant_type type, int64_t inputs,
                       int64_t outputs)
{
    char name[128];
    snprintf(name, sizeof name, "%s%s", target, ending);
    assert_true(source_add_tensor(s, &(source_tensor){name, type, 2, {inputs, outputs, 1, 1}}, NULL, NULL));
}

static bool is_table(const char *name)
{
    return strstr(name, "token_embd") != NULL;
}

static bool takes_an_adapter(const source *base, const source_tensor *w)
{
    bool is_of_ngrams = strstr(w->name, "per_layer_token_embd") && source_find_key(base, "qwen4exp.ple.layers");
    bool gates_streams = strstr(w->name, "hc_") && (strstr(w->name, "_up.") || strstr(w->name, "_fn."));
    return w->rank == 2 && w->type != QUANT_I32 && !is_of_ngrams && !gates_streams && !strstr(w->name, "conv1d") &&
           !strstr(w->name, "gate_inp") && !strstr(w->name, "_ape.");
}

static source *lay_out(const source *base, const recipe *r)
{
    source *s = source_new(NULL);
    assert_true(source_set_key(s, source_find_key(base, "general.architecture"), NULL));
    set_text(s, "general.type", "adapter");
    set_text(s, "adapter.type", "lora");
    set_key(s, "adapter.lora.alpha", KEY_F32, &r->alpha);
    for (size_t i = 0; i < source_tensor_count(base); i++) {
        const source_tensor *w = source_tensor_at(base, i);
        if (!takes_an_adapter(base, w) || !strstr(w->name, r->part))
            continue;
        bool table = is_table(w->name);
        add_tensor(s, w->name, ".lora_a", r->type, table ? r->rank : w->shape[0], table ? w->shape[1] : r->rank);
        add_tensor(s, w->name, ".lora_b", r->type, r->rank, w->shape[!table]);
    }
    if (r->spoil)
        r->spoil(s);
    return s;
}

/* A seed of 0 gives NaNs. */
static void write_adapter(tiny_kind kind, recipe r)
{
    error err;
    source *base = tiny_source(kind, QUANT_F32), *layout = lay_out(base, &r);
    gguf_writer *writer = gguf_writer_open(r.path, layout, &err);
    assert_succeeds(writer, err);
    for (size_t i = 0; i < source_tensor_count(layout); i++) {
        const source_tensor *t = source_tensor_at(layout, i);
        void *data = malloc(t->bytes);
        if (r.seed)
            quant_random(t->type, data, (size_t)(t->shape[0] * t->shape[1]), 0.5f / sqrtf((float)t->shape[0]), &r.seed);
        else
            memset(data, 0xff, t->bytes);
        assert_succeeds(gguf_writer_append(writer, data, t->bytes, &err), err);
        free(data);
    }
    assert_succeeds(gguf_writer_commit(writer, &err), err);
    gguf_writer_close(writer);
    source_close(layout), source_close(base);
}

/* NULL if the file lacks it. */
static float *read_floats(source *file, const char *target, const char *ending)
{
    char name[128];
    snprintf(name, sizeof name, "%s%s", target, ending);
    const source_tensor *t = source_find_tensor(file, name);
    if (!t)
        return NULL;
    size_t count = (size_t)(t->shape[0] * t->shape[1]);
    float *values = malloc(count * sizeof *values);
    quant_describe(t->type)->decode(source_tensor_data(file, t, NULL), values, count);
    return values;
}

static void merge(source *base, const recipe *r, float scale)
{
    source *file = gguf_open(r->path, NULL);
    scale *= r->alpha != 0 ? r->alpha / (float)r->rank : 1;
    for (size_t t = 0; t < source_tensor_count(base); t++) {
        const source_tensor *w = source_tensor_at(base, t);
        float *a = read_floats(file, w->name, ".lora_a"), *b = read_floats(file, w->name, ".lora_b");
        float *values = (float *)source_tensor_data(base, w, NULL);
        bool table = is_table(w->name);
        for (int64_t line = 0, width = w->shape[0], rank = r->rank; a && b && line < w->shape[1]; line++)
            for (int64_t i = 0; i < width; i++)
                for (int64_t k = 0; k < rank; k++)
                    values[line * width + i] +=
                        scale * (table ? a[line * rank + k] * b[i * rank + k] : b[line * rank + k] * a[k * width + i]);
        free(a), free(b);
    }
    source_close(file);
}

/* Of COUNT tokens from an empty cache, `chunk` at a time. */
static void run(hearth_model *m, const float *scales, int chunk, float logits[LOGITS])
{
    error err;
    int32_t tokens[COUNT];
    tiny_tokens(1, tokens, COUNT);
    assert_succeeds(hearth_rollback(m, 0, 0, &err), err);
    for (int done = 0; done < COUNT; done += chunk) {
        hearth_span s = {.tokens = tokens + done, .count = chunk, .wanted = chunk};
        hearth_batch rows = {sizeof rows, &s, 1, .adapter_scales = scales};
        hearth_output out;
        assert_succeeds(hearth_evaluate(m, &rows, &out, &err), err);
        memcpy(logits + done * TINY_VOCABULARY, out.logits, (size_t)chunk * TINY_VOCABULARY * sizeof *logits);
    }
}

/* Normalized and squared. */
static double difference(const float *expected, const float *found)
{
    double apart = 0, size = 0;
    for (int i = 0; i < LOGITS; i++) {
        apart += (expected[i] - found[i]) * (expected[i] - found[i]);
        size += expected[i] * expected[i];
    }
    return apart / size;
}

static const recipe everything = {"all é.gguf", "", 5, 7.5f, QUANT_F32, 1};
static const recipe attention_only = {"attention.gguf", "attn_", 32, 0, QUANT_Q8_0, 2};
static const hearth_adapter both[] = {{"all é.gguf", 0.75f}, {"attention.gguf", -0.5f}};

/* Every expert takes part, so that rounding cannot tip a router. */
static hearth_options with_adapters(const char *device, int count)
{
    static const char *const all_experts[] = {"qwen35moe.expert_used_count=int:4"};
    return (hearth_options){
        .device = device, .context = 64, .all_logits = true, .overrides = all_experts, 1, .adapters = both, count};
}

static void run_merged(tiny_kind kind, const float scales[2], float logits[LOGITS])
{
    error err;
    source *file = tiny_source(kind, QUANT_F32);
    merge(file, &everything, scales[0]);
    merge(file, &attention_only, scales[1]);
    hearth_options options = with_adapters("reference", 0);
    hearth_model *m = engine_open(file, &options, &err);
    assert_succeeds(m, err);
    run(m, NULL, COUNT, logits);
    hearth_close(m);
}

static void two_adapters_equal_the_merged_weights(void **state)
{
    (void)state;
    static float opened[LOGITS], changed[LOGITS], found[LOGITS];
    const float others[] = {0, 1.25f};
    hearth_device devices[8];
    int device_count = hearth_devices(devices, COUNT_OF(devices));
    for (tiny_kind kind = 0; kind < TINY_KINDS; kind++) {
        write_adapter(kind, everything), write_adapter(kind, attention_only);
        run_merged(kind, (float[]){both[0].scale, both[1].scale}, opened);
        run_merged(kind, others, changed);
        assert_true(difference(opened, changed) > 0.1);

        /* Each device with all the layers, and with the last two. */
        for (int i = 0; i < 2 * device_count; i++) {
            hearth_options options = with_adapters(devices[i / 2].name, 2);
            options.gpu_layers = i % 2 * 2;
            hearth_model *m = tiny_open_floats(kind, options);
            assert_int_equal(hearth_describe(m)->adapters, 2);
            run(m, others, COUNT, found);
            assert_true(difference(changed, found) < 1e-4);
            run(m, NULL, 1, found);
            assert_true(difference(opened, found) < 1e-4);
            hearth_close(m);
        }
    }
}

static void scales_of_zero_give_the_bits_of_a_quantized_model(void **state)
{
    (void)state;
    static float plain[LOGITS], found[LOGITS];
    for (tiny_kind kind = 0; kind < TINY_KINDS; kind++) {
        write_adapter(kind, everything), write_adapter(kind, attention_only);
        hearth_model *base = tiny_open(kind, with_adapters("CPU", 0)), *m = tiny_open(kind, with_adapters("CPU", 2));
        assert_int_equal(base->network->plan->input_count, 0);
        run(base, NULL, COUNT, plain);
        run(m, (float[]){0, 0}, COUNT, found);
        assert_memory_equal(plain, found, sizeof plain);
        run(m, NULL, COUNT, found);
        assert_true(difference(plain, found) > 0.1);
        hearth_close(base), hearth_close(m);
    }
}

enum { PROMPT = 70, REPLY = 8 };

static hearth_request *ask(hearth_model *m, const float *scales)
{
    error err;
    int32_t prompt[PROMPT];
    tiny_tokens(2, prompt, PROMPT);
    hearth_sampling greedy = tiny_sampling(1);
    greedy.temperature = 0;
    hearth_generate_options options = {sizeof options, prompt, PROMPT, REPLY, .sampling = &greedy};
    options.adapter_scales = scales;
    hearth_request *request = hearth_generate(m, &options, &err);
    assert_succeeds(request, err);
    return request;
}

static void read_reply(hearth_request *request, int32_t reply[REPLY])
{
    for (int i = 0; i < REPLY; i++)
        reply[i] = hearth_wait(request, -1)->token;
    hearth_request_close(request);
}

/* The prompts are equal, so sharing a step or a cache across scales would show. */
static void each_request_has_its_own_scales(void **state)
{
    (void)state;
    enum { SETS = 3, REQUESTS = 2 * SETS };
    const float sets[SETS][2] = {{both[0].scale, both[1].scale}, {0, 0}, {-1, 1}};
    write_adapter(TINY_LLAMA, everything), write_adapter(TINY_LLAMA, attention_only);
    hearth_options options = {.batch_rows = 16, .sequences = SETS, .adapter_count = 2};
    int32_t expected[SETS][REPLY], found[REPLY];
    for (int i = 0; i < SETS; i++) {
        options.adapters = (hearth_adapter[]){{both[0].path, sets[i][0]}, {both[1].path, sets[i][1]}};
        hearth_model *alone = tiny_open(TINY_LLAMA, options);
        read_reply(ask(alone, NULL), expected[i]);
        assert_true(i == 0 || memcmp(expected[i], expected[i - 1], sizeof found) != 0);
        hearth_close(alone);
    }

    options.adapters = both;
    hearth_model *m = tiny_open(TINY_LLAMA, options);
    hearth_request *requests[REQUESTS];
    for (int i = 0; i < REQUESTS; i++)
        requests[i] = ask(m, i ? sets[i % SETS] : NULL);
    for (int i = 0; i < REQUESTS; i++) {
        read_reply(requests[i], found);
        assert_memory_equal(found, expected[i % SETS], sizeof found);
    }
    hearth_close(m);
}

static void embeddings_take_the_default_scales(void **state)
{
    (void)state;
    write_adapter(TINY_LLAMA, everything);
    source *merged = tiny_source(TINY_LLAMA, QUANT_F32);
    merge(merged, &everything, both[0].scale);
    hearth_options options = {.device = "reference", .context = 64, .embeddings = true};
    hearth_model *models[2] = {engine_open(merged, &options, NULL)};
    options.adapters = both;
    options.adapter_count = 1;
    models[1] = tiny_open_floats(TINY_LLAMA, options);
    hearth_embed_options input = {sizeof input, (int32_t[]){5, 6, 7}, 3};
    float *expected = hearth_embed(models[0], &input, NULL), *found = hearth_embed(models[1], &input, NULL);
    for (int i = 0; i < hearth_describe(models[0])->width; i++)
        assert_true(fabsf(expected[i] - found[i]) < 0.02f);
    hearth_free(expected), hearth_free(found);
    hearth_close(models[0]), hearth_close(models[1]);
}

static uint64_t identity_of(recipe r)
{
    write_adapter(TINY_LLAMA, r);
    hearth_model *m = tiny_open(TINY_LLAMA, (hearth_options){.adapters = &(hearth_adapter){r.path}, 1});
    uint64_t identity = m->adapter_identities[0];
    hearth_close(m);
    return identity;
}

static void the_identity_follows_the_content(void **state)
{
    (void)state;
    uint64_t first = identity_of((recipe){"a", "0.attn_k", 4, 8, QUANT_F16, 1});
    assert_true(first == identity_of((recipe){"b", "0.attn_k", 4, 8, QUANT_F16, 1}));
    assert_true(first != identity_of((recipe){"a", "0.attn_v", 4, 8, QUANT_F16, 1}));
    assert_true(first != identity_of((recipe){"a", "0.attn_k", 4, 9, QUANT_F16, 1}));
    assert_true(first != identity_of((recipe){"a", "0.attn_k", 4, 8, QUANT_F16, 2}));
}

static void the_memory_sums_count_adapters(void **state)
{
    (void)state;
    write_adapter(TINY_LLAMA, (recipe){"a", "attn_output", 32, 8, QUANT_F16, 1});
    hearth_options options = {.load = HEARTH_LOAD_HEADER};
    hearth_model *base = tiny_open(TINY_LLAMA, options);
    options.adapters = &(hearth_adapter){"a"};
    options.adapter_count = 1;
    hearth_model *m = tiny_open(TINY_LLAMA, options);
    assert_int_equal(hearth_memory_at(m, 0)->weight_bytes - hearth_memory_at(base, 0)->weight_bytes,
                     TINY_LAYERS * 2 * 32 * 64 * sizeof(uint16_t));
    assert_int_equal(m->network->plan->inputs[0].width, 32); /* the layers share their scales */
    hearth_close(base), hearth_close(m);
}

static void add_pair(source *s, const char *target, int inputs, int rank, int outputs)
{
    add_tensor(s, target, ".lora_a", QUANT_F32, inputs, rank);
    add_tensor(s, target, ".lora_b", QUANT_F32, rank, outputs);
}

#define SPOILER(name, statement)                                                                                       \
    static void name(source *s)                                                                                        \
    {                                                                                                                  \
        statement;                                                                                                     \
    }

SPOILER(as_a_model, set_text(s, "general.type", "model"))
SPOILER(as_a_control_vector, set_text(s, "adapter.type", "control_vector"))
SPOILER(for_llama, set_text(s, "general.architecture", "llama"))
SPOILER(activated, set_key(s, "adapter.alora.invocation_tokens", KEY_U32, &(uint32_t){7}))
SPOILER(with_a_bad_alpha, set_key(s, "adapter.lora.alpha", KEY_F32, &(float){NAN}))
SPOILER(with_a_norm, add_tensor(s, "blk.0.attn_norm.weight", "", QUANT_F32, 64, 1))
SPOILER(with_a_lone_a, add_tensor(s, "output.weight", ".lora_a", QUANT_F32, 64, 2))
SPOILER(with_a_lone_b, add_tensor(s, "output.weight", ".lora_b", QUANT_F32, 2, 288))
SPOILER(with_experts, add_pair(s, "blk.0.ffn_up_exps.weight", 64, 2, 96))
SPOILER(with_a_router, add_pair(s, "blk.1.ffn_gate_inp.weight", 64, 2, 4))
SPOILER(with_another_layer, add_pair(s, "blk.4.attn_q.weight", 64, 2, 128))
SPOILER(with_other_inputs, add_pair(s, "output.weight", 32, 2, 288))
SPOILER(with_other_outputs, add_pair(s, "output.weight", 64, 2, 289))
SPOILER(with_a_huge_rank, add_pair(s, "output.weight", 1, 4097, 1))

static void assert_refused(tiny_kind kind, hearth_options options, const char *message)
{
    error err;
    options.device = "CPU";
    options.threads = 1;
    options.context = 64;
    assert_null(engine_open(tiny_source(kind, QUANT_F32), &options, &err));
    assert_contains(err.message, message);
}

static void what_cannot_be_applied_is_named(void **state)
{
    (void)state;
    const struct {
        void (*spoil)(source *s);
        const char *message;
    } cases[] = {
        {as_a_model, "adapter a: key general.type"},
        {as_a_control_vector, "adapter a: key adapter.type"},
        {for_llama, "adapter a: it is for the architecture 'llama'"},
        {activated, "aLoRA"},
        {with_a_bad_alpha, "adapter.lora.alpha"},
        {with_a_norm, "blk.0.attn_norm.weight is neither"},
        {with_a_lone_a, "output.weight.lora_b is missing"},
        {with_a_lone_b, "output.weight.lora_a is missing"},
        {with_experts, "blk.0.ffn_up_exps.weight.lora_a cannot be applied"},
        {with_a_router, "blk.1.ffn_gate_inp.weight.lora_a cannot be applied"},
        {with_another_layer, "blk.4.attn_q.weight.lora_a is for a weight that this model lacks"},
        {with_other_inputs, "output.weight.lora_a is 32 x 2 x 1, but this model calls for 64 x 2"},
        {with_other_outputs, "output.weight.lora_b is 2 x 289 x 1, but this model calls for 2 x 288"},
        {with_a_huge_rank, "the rank 4097"},
    };
    hearth_options options = {.adapters = &(hearth_adapter){"a"}, 1};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_adapter(TINY_QWEN35MOE, (recipe){"a", "attn_k", 2, 1, QUANT_F32, 1, cases[i].spoil});
        assert_refused(TINY_QWEN35MOE, options, cases[i].message);
    }
    write_adapter(TINY_LLAMA, (recipe){"a", "no such weight"});
    assert_refused(TINY_LLAMA, options, "no tensors");
    write_adapter(TINY_LLAMA, (recipe){"a", "2.ffn_up", 2, 1, QUANT_F16, 0});
    assert_refused(TINY_LLAMA, options, "blk.2.ffn_up.weight.lora_a holds a value that is not finite");
    assert_int_equal(truncate("a", 500), 0);
    assert_refused(TINY_LLAMA, options, "adapter: a: the file is truncated");

    write_adapter(TINY_GEMMA4, (recipe){"a", "output.weight", 2, 1, QUANT_F16, 1});
    options.overrides = (const char *[]){"gemma4.final_logit_softcapping=float:30"};
    options.override_count = 1;
    assert_refused(TINY_GEMMA4, options, "output.weight.lora_a cannot be applied, since this model caps");
}

static void bad_options_are_refused(void **state)
{
    (void)state;
    write_adapter(TINY_LLAMA, (recipe){"a", "attn_k", 2, 1, QUANT_F32, 1});
    assert_refused(TINY_LLAMA, (hearth_options){.adapter_count = 1}, "`adapters` is NULL");
    assert_refused(TINY_LLAMA, (hearth_options){.adapter_count = 65}, "from 0 to 64");
    assert_refused(TINY_LLAMA, (hearth_options){.adapters = &(hearth_adapter){0}, 1}, "no path");
    assert_refused(TINY_LLAMA, (hearth_options){.adapters = &(hearth_adapter){"absent"}, 1}, "absent");
    assert_refused(TINY_LLAMA, (hearth_options){.adapters = &(hearth_adapter){"a", NAN}, 1}, "not a finite number");

    error err;
    hearth_model *m = tiny_open(TINY_LLAMA, (hearth_options){.adapters = &(hearth_adapter){"a"}, 1});
    hearth_span s = {.tokens = (int32_t[]){5}, .count = 1};
    hearth_batch rows = {sizeof rows, &s, 1, .adapter_scales = &(float){INFINITY}};
    assert_false(hearth_evaluate(m, &rows, NULL, &err));
    assert_contains(err.message, "not a finite number");
    hearth_close(m);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(two_adapters_equal_the_merged_weights),
        scratch_test(scales_of_zero_give_the_bits_of_a_quantized_model),
        scratch_test(each_request_has_its_own_scales),
        scratch_test(embeddings_take_the_default_scales),
        scratch_test(the_identity_follows_the_content),
        scratch_test(the_memory_sums_count_adapters),
        scratch_test(what_cannot_be_applied_is_named),
        scratch_test(bad_options_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
