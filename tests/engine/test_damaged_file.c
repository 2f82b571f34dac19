/* Every truncation of a tiny model, and many wrong values in every field of its header, are served or refused with a
 * message. Given the path of a GGUF file, it changes that file's header instead, and puts it back. */
#include "support/scratch.h"

#include "base/file.h"
#include "format/gguf.h"
#include "hearth.h"
#include "support/unit.h"

#include <inttypes.h>
#include <signal.h>

enum { WIDTH = 32, VOCABULARY = 259, MEMORY_LIMIT_BYTES = 256 << 20, HANG_SECONDS = 60 };

static error err;
static const char *path = "tiny.gguf";
static char trial[128]; /* what was done to the file */
static int served, refused;

/* Makes a huge allocation fatal under AddressSanitizer, even if the program would have survived it. */
__attribute__((visibility("default"))) const char *__asan_default_options(void); // NOLINT(bugprone-reserved-identifier)
const char *__asan_default_options(void)                                         // NOLINT(bugprone-reserved-identifier)
{
    return "max_allocation_size_mb=256:abort_on_error=1";
}

static void name_the_trial(int number)
{
    _exit(write(STDERR_FILENO, trial, strlen(trial)) < 0 ? 1 : number);
}

/* ---- The tiny model ---- */

static void set_key(source *s, const char *name, key_type type, size_t count, const void *items)
{
    assert_true(source_set_key(s, &(source_key){name, type, count != 1, count, items}, &err));
}

static void set_text(source *s, const char *name, const char *text)
{
    set_key(s, name, KEY_TEXT, 1, &(key_text){text, strlen(text)});
}

static void describe_vocabulary(source *s)
{
    static char byte_names[256][8];
    key_text tokens[VOCABULARY] = {{"<unk>", 5}, {"<s>", 3}, {"</s>", 4}};
    int32_t kinds[VOCABULARY] = {2, 3, 3};
    for (int byte = 0; byte < 256; byte++) {
        tokens[3 + byte] = (key_text){byte_names[byte], (size_t)snprintf(byte_names[byte], 8, "<0x%02X>", byte)};
        kinds[3 + byte] = 6;
    }
    set_text(s, "tokenizer.ggml.model", "llama");
    set_text(s, "tokenizer.chat_template", "{% for m in messages %}{{ m.content + eos_token }}{% endfor %}");
    set_key(s, "tokenizer.ggml.tokens", KEY_TEXT, VOCABULARY, tokens);
    set_key(s, "tokenizer.ggml.token_type", KEY_I32, VOCABULARY, kinds);
    set_key(s, "tokenizer.ggml.scores", KEY_F32, VOCABULARY, (float[VOCABULARY]){0});
    set_key(s, "tokenizer.ggml.bos_token_id", KEY_U32, 1, &(uint32_t){1});
    set_key(s, "tokenizer.ggml.eos_token_id", KEY_U32, 1, &(uint32_t){2});
    set_key(s, "tokenizer.ggml.add_bos_token", KEY_BOOL, 1, &(bool){true});
}

static void describe_model(source *s)
{
    static const struct {
        const char *name;
        uint32_t value;
    } counts[] = {
        {"llama.block_count", 1},           {"llama.context_length", 128},
        {"llama.embedding_length", WIDTH},  {"llama.feed_forward_length", 64},
        {"llama.attention.head_count", 2},  {"llama.attention.head_count_kv", 1},
        {"llama.attention.key_length", 32}, {"llama.attention.value_length", 32},
        {"llama.rope.dimension_count", 32}, {"llama.expert_count", 3},
        {"llama.expert_used_count", 2},     {"llama.rope.scaling.original_context_length", 64},
    };
    static const source_tensor tensors[] = {
        {"token_embd.weight", QUANT_Q8_0, 2, {WIDTH, VOCABULARY}},
        {"output_norm.weight", QUANT_F32, 1, {WIDTH}},
        {"blk.0.attn_norm.weight", QUANT_F32, 1, {WIDTH}},
        {"blk.0.attn_q.weight", QUANT_F16, 2, {WIDTH, 64}},
        {"blk.0.attn_k.weight", QUANT_Q8_0, 2, {WIDTH, 32}},
        {"blk.0.attn_v.weight", QUANT_Q5_0, 2, {WIDTH, 32}},
        {"blk.0.attn_output.weight", QUANT_Q4_0, 2, {64, WIDTH}},
        {"blk.0.ffn_norm.weight", QUANT_F32, 1, {WIDTH}},
        {"blk.0.ffn_gate_inp.weight", QUANT_F32, 2, {WIDTH, 3}},
        {"blk.0.ffn_gate_exps.weight", QUANT_Q4_0, 3, {WIDTH, 64, 3}},
        {"blk.0.ffn_up_exps.weight", QUANT_Q4_0, 3, {WIDTH, 64, 3}},
        {"blk.0.ffn_down_exps.weight", QUANT_Q8_0, 3, {64, WIDTH, 3}},
    };
    set_text(s, "general.architecture", "llama");
    set_text(s, "llama.rope.scaling.type", "yarn");
    set_key(s, "llama.rope.scaling.factor", KEY_F32, 1, &(float){2});
    set_key(s, "llama.rope.freq_base", KEY_F32, 1, &(float){10000});
    set_key(s, "llama.attention.layer_norm_rms_epsilon", KEY_F32, 1, &(float){1e-5f});
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        set_key(s, counts[i].name, KEY_U32, 1, &counts[i].value);
    for (size_t i = 0; i < COUNT_OF(tensors); i++)
        assert_true(source_add_tensor(s, &tensors[i], NULL, &err));
}

static void write_tiny_model(void)
{
    source *s = source_new(&err);
    describe_model(s);
    describe_vocabulary(s);
    gguf_writer *w = gguf_writer_open(path, s, &err);
    uint64_t seed = 1;
    for (size_t i = 0; i < source_tensor_count(s); i++) {
        static uint8_t data[2 * WIDTH * VOCABULARY];
        const source_tensor *t = source_tensor_at(s, i);
        quant_random(t->type, data, (size_t)(t->shape[0] * t->shape[1] * t->shape[2]), 0.3f, &seed);
        assert_true(gguf_writer_append(w, data, t->bytes, &err));
    }
    assert_true(gguf_writer_commit(w, &err));
    gguf_writer_close(w);
    source_close(s);
}

/* ---- Using it ---- */

static bool answer(hearth_model *model)
{
    const hearth_memory *memory = hearth_memory_at(model, 0);
    if (memory->weight_bytes + memory->cache_bytes + memory->buffer_bytes > MEMORY_LIMIT_BYTES)
        fail_msg("a huge allocation with %s", trial);
    hearth_chat chat = {.size = sizeof chat, .messages = "[{\"role\": \"user\", \"content\": \"a \\u00e9\"}]"};
    hearth_prompt *prompt = hearth_chat_prompt(model, &chat, &err);
    bool ok = prompt != NULL;
    for (int count = 3; ok && count > 0; count -= 2) {
        hearth_span span = {
            .tokens = prompt->tokens, .count = (int)MIN(prompt->token_count, (size_t)count), .wanted = 1};
        hearth_batch batch = {.size = sizeof batch, .spans = &span, .span_count = 1, .best_only = true};
        hearth_output output;
        ok = hearth_evaluate(model, &batch, &output, &err);
        if (ok && !hearth_piece(model, output.best[0], &(size_t){0}))
            fail_msg("a token outside the vocabulary with %s", trial);
    }
    hearth_free(prompt);
    return ok;
}

static bool serve(void)
{
#ifndef _WIN32
    signal(SIGALRM, name_the_trial);
    alarm(HANG_SECONDS);
#endif
    err = (error){0};
    hearth_options options = {.size = sizeof options,
                              .path = path,
                              .device = "none",
                              .threads = 1,
                              .prompt_threads = 1,
                              .context = 64,
                              .batch_rows = 4};
    hearth_model *model = hearth_open(&options, &err);
    bool ok = model && answer(model);
    hearth_close(model);
    if (!ok && (err.status == HEARTH_OK || err.status == HEARTH_NO_MEMORY || !err.message[0]))
        fail_msg("\"%s\" is no reason to refuse %s", err.message, trial);
    ++*(ok ? &served : &refused);
    return ok;
}

/* ---- Damaging it: a walk through the header, which it tries with each field changed in turn ---- */

typedef struct walk {
    FILE *file;
    long at;
    char roles[8192]; /* the tensors' names so far, each without its layer and between spaces */
} walk;

static size_t peek(const walk *w, void *to, size_t size, long at)
{
    return fseek(w->file, at, SEEK_SET) ? 0 : fread(to, 1, size, w->file);
}

static void poke(const walk *w, uint64_t value, size_t size)
{
    assert_true(!fseek(w->file, w->at, SEEK_SET) && fwrite(&value, size, 1, w->file) && !fflush(w->file));
}

static void try_value(const walk *w, size_t size, uint64_t value)
{
    snprintf(trial, sizeof trial, "%#" PRIx64 " in the %zu bytes at %lld\n", value, size, (long long)w->at);
    poke(w, value, size);
    serve();
}

/* Steps over a field and returns its value. If `damage`, first tries wrong ones, and all those below `every_below`. */
static uint64_t visit(walk *w, size_t size, bool damage, uint64_t every_below)
{
    uint64_t right = 0, top = (uint64_t)1 << (8 * size - 1);
    assert_int_equal(peek(w, &right, size, w->at), size);
    const uint64_t wrong[] = {0,       1,       right - 1,  right + 1, right / 2, right * 2,       right + 32,
                              1 << 16, 1 << 24, 0x7f800000, top - 1,   top,       right | top / 2, UINT64_MAX};
    for (size_t i = 0; damage && i < COUNT_OF(wrong) + every_below; i++) {
        uint64_t value = (i < COUNT_OF(wrong) ? wrong[i] : i - COUNT_OF(wrong)) & (2 * top - 1);
        if (value != right)
            try_value(w, size, value);
    }
    if (damage)
        poke(w, right, size);
    w->at += (long)size;
    return right;
}

static void visit_text(walk *w, bool damage)
{
    uint64_t length = visit(w, 8, damage, 0);
    for (uint64_t i = 0; i < length; i++)
        visit(w, 1, damage && (i == 0 || i == length - 1), 0);
}

static void visit_key(walk *w)
{
    visit_text(w, true);
    uint64_t type = visit(w, 4, true, 14), count = 1;
    if (type == GGUF_ARRAY) {
        type = visit(w, 4, true, 14);
        count = visit(w, 8, true, 0);
    }
    for (uint64_t i = 0; i < count; i++) {
        bool damage = i < 4 || i == count - 1; /* the items between are more of the same */
        if (type == KEY_TEXT)
            visit_text(w, damage);
        else
            visit(w, key_item_bytes((uint32_t)type), damage, 0);
    }
}

/* Whether no earlier layer had the tensor that comes next. */
static bool has_new_role(walk *w)
{
    char name[128] = {0}, role[sizeof name + 2];
    uint64_t length = 0;
    assert_int_equal(peek(w, &length, sizeof length, w->at), sizeof length);
    assert_true(peek(w, name, MIN(length, sizeof name - 1), w->at + (long)sizeof length) > 0);
    snprintf(role, sizeof role, " %s ", strncmp(name, "blk.", 4) ? name : name + 4 + strspn(name + 4, "0123456789"));
    if (strstr(w->roles, role))
        return false;
    size_t used = strlen(w->roles);
    snprintf(w->roles + used, sizeof w->roles - used, "%s", role);
    return true;
}

static void visit_tensor(walk *w)
{
    bool damage = has_new_role(w);
    visit_text(w, damage);
    for (uint64_t axes = visit(w, 4, damage, 6); axes > 0; axes--)
        visit(w, 8, damage, 0);
    visit(w, 4, damage, QUANT_F8_E4M3 + 2);
    visit(w, 8, damage, 0);
}

static void damage_each_field(void **state)
{
    (void)state;
    if (!serve())
        fail_msg("the whole file is refused: %s", err.message);
    served = refused = 0;
    walk w = {.file = fopen(path, "r+b")};
    visit(&w, 4, true, 0);
    visit(&w, 4, true, 0);
    uint64_t tensors = visit(&w, 8, true, 0), keys = visit(&w, 8, true, 0);
    while (keys--)
        visit_key(&w);
    while (tensors--)
        visit_tensor(&w);
    fclose(w.file);
    print_message("%d changed headers served, %d refused\n", served, refused);
    assert_true(served > 100 && refused > 1000 && serve());
}

static void every_changed_field_is_served_or_refused(void **state)
{
    write_tiny_model();
    damage_each_field(state);
}

static void every_truncation_is_refused(void **state)
{
    (void)state;
    write_tiny_model();
    for (size_t length = (size_t)shared_file_size(path); length-- > 0;) {
        snprintf(trial, sizeof trial, "the first %zu bytes\n", length);
        assert_int_equal(truncate(path, (off_t)length), 0);
        assert_false(serve());
        assert_contains(err.message, length ? "truncated" : "empty");
    }
}

static void discard_line(int level, const char *line, void *context)
{
    (void)level, (void)line, (void)context;
}

int main(int count, char **arguments)
{
    hearth_log(HEARTH_LOG_NOTICE, discard_line, NULL);
    signal(SIGABRT, name_the_trial);
    const struct CMUnitTest given[] = {cmocka_unit_test(damage_each_field)};
    const struct CMUnitTest own[] = {
        scratch_test(every_truncation_is_refused),
        scratch_test(every_changed_field_is_served_or_refused),
    };
    if (count == 1)
        return cmocka_run_group_tests(own, NULL, NULL);
    path = arguments[1];
    return cmocka_run_group_tests(given, NULL, NULL);
}
