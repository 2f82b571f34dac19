#include "text/tokenizer_state.h"

#include "base/common.h"
#include "base/log.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* Files name one or two of the tokens that end a reply; the others are known by their text. */
static const char *const ending_names[] = {
    "<|endoftext|>", "<|end_of_text|>", "<|im_end|>",       "<|eot_id|>", "<|eom_id|>", "<|eot|>",
    "<end_of_turn>", "<turn|>",         "<|tool_response>", "<|return|>", "<|call|>",   "<｜end▁of▁sentence｜>",
};

/* These are ordinary text in some vocabularies, and end a reply only as control tokens. */
static const char *const control_ending_names[] = {"</s>",        "<eos>",         "<EOT>",
                                                   "<|fim_pad|>", "<|repo_name|>", "<|file_sep|>"};

/* The read_ functions leave `*value` alone if the key is absent. */
static bool read_text(const source *file, const char *name, const char **value, error *err)
{
    const source_key *key = source_find_key(file, name);
    key_text text = {*value, 0};
    if (key && !key_string(key, 0, &text))
        return FAIL(err, HEARTH_INVALID, "%s must be a text", name);
    *value = text.data;
    return true;
}

static bool read_flag(const source *file, const char *name, bool *value, error *err)
{
    const source_key *key = source_find_key(file, name);
    int64_t number = *value;
    if (key && !key_integer(key, 0, &number))
        return FAIL(err, HEARTH_INVALID, "%s must be true or false", name);
    *value = number != 0;
    return true;
}

static bool read_token_at(const tokenizer *t, const source_key *key, size_t index, int32_t *value, error *err)
{
    int64_t id = 0;
    bool is_integer = key_integer(key, index, &id), is_none = id == -1 || id == UINT32_MAX;
    if (!is_integer || (!is_none && (id < 0 || id >= t->vocab.size)))
        return FAIL(err, HEARTH_INVALID, "%s must name one of the %d tokens", key->name, t->vocab.size);
    *value = is_none ? -1 : (int32_t)id;
    return true;
}

static bool read_token(const tokenizer *t, const source *file, const char *name, int32_t *value, error *err)
{
    const source_key *key = source_find_key(file, name);
    return !key || read_token_at(t, key, 0, value, err);
}

static bool read_trait(tokenizer *t, const source *file, const char *name, enum token_trait trait, error *err)
{
    const source_key *key = source_find_key(file, name);
    for (size_t i = 0; key && i < key->count; i++) {
        int32_t token = -1;
        if (!read_token_at(t, key, i, &token, err))
            return false;
        if (token >= 0)
            t->traits[token] |= trait;
    }
    return true;
}

int32_t tokenizer_find(const tokenizer *t, const char *spelling)
{
    return vocab_find(&t->vocab, spelling, strlen(spelling));
}

static bool open_byte_level(tokenizer *t, const source *file, error *err)
{
    const char *name = NULL;
    if (!read_text(file, "tokenizer.ggml.pre", &name, err))
        return false;
    if (!name)
        log_line(LOG_NOTICE, "this file does not say how to cut text into words, so its tokens may be wrong; "
                             "get a newer conversion of the model");
    const word_rule *rule = word_rule_find(name ? name : "default");
    if (!rule)
        return FAIL(err, HEARTH_UNSUPPORTED, "the pre-tokenizer '%s' (tokenizer.ggml.pre) is not supported", name);
    t->whole_words = rule->whole_words;
    t->nfc = rule->nfc;
    t->info.adds_begin = rule->adds_begin;
    t->cutter = word_cutter_open(rule, err);
    return t->cutter && vocab_load(&t->vocab, file, true, err);
}

static bool open_sentencepiece(tokenizer *t, const source *file, bool is_gemma, error *err)
{
    bool adds_space = !is_gemma;
    const char *scheme = "";
    if (!vocab_load(&t->vocab, file, false, err) ||
        !read_flag(file, "tokenizer.ggml.add_space_prefix", &adds_space, err) ||
        !read_text(file, "tokenizer.ggml.metaspace.prepend_scheme", &scheme, err))
        return false;
    if (!adds_space || strcmp(scheme, "never") == 0)
        t->prefix = PREFIX_NEVER;
    else if (strcmp(scheme, "first") == 0)
        t->prefix = PREFIX_FIRST_IF_MISSING;
    else
        t->prefix = strcmp(scheme, "always") == 0 ? PREFIX_IF_MISSING : PREFIX_ALWAYS;
    t->unknown = tokenizer_find(t, "<unk>");
    t->info.begin = tokenizer_find(t, is_gemma ? "<bos>" : "<s>");
    t->info.end = tokenizer_find(t, is_gemma ? "<eos>" : "</s>");
    t->info.adds_begin = true;
    return read_token(t, file, "tokenizer.ggml.unknown_token_id", &t->unknown, err);
}

static bool open_model(tokenizer *t, const source *file, error *err)
{
    const char *model = NULL;
    if (!read_text(file, "tokenizer.ggml.model", &model, err))
        return false;
    if (!model)
        return FAIL(err, HEARTH_INVALID, "the file has no tokenizer (tokenizer.ggml.model is missing)");
    if (strcmp(model, "gpt2") == 0)
        return open_byte_level(t, file, err);
    if (strcmp(model, "llama") == 0 || strcmp(model, "gemma4") == 0)
        return open_sentencepiece(t, file, strcmp(model, "gemma4") == 0, err);
    return FAIL(err, HEARTH_UNSUPPORTED, "the tokenizer '%s' is not supported; gpt2, llama and gemma4 are", model);
}

static bool read_settings(tokenizer *t, const source *file, error *err)
{
    tokenizer_info *info = &t->info;
    bool ok = read_token(t, file, "tokenizer.ggml.bos_token_id", &info->begin, err) &&
              read_token(t, file, "tokenizer.ggml.eos_token_id", &info->end, err) &&
              read_flag(file, "tokenizer.ggml.add_bos_token", &info->adds_begin, err) &&
              read_flag(file, "tokenizer.ggml.add_eos_token", &info->adds_end, err) &&
              read_flag(file, "tokenizer.ggml.normalizer.nfc", &t->nfc, err) &&
              read_flag(file, WHOLE_WORDS_KEY, &t->whole_words, err);
    info->size = t->vocab.size;
    info->adds_begin &= info->begin >= 0;
    info->adds_end &= info->end >= 0;
    return ok;
}

/* Older conversions leave such a token unmarked, so it also becomes a control token. */
static void mark_ending(tokenizer *t, int32_t token)
{
    if (token < 0)
        return;
    t->traits[token] |= TRAIT_ENDS_REPLY;
    t->vocab.kinds[token] = TOKEN_CONTROL;
}

static void mark_endings(tokenizer *t)
{
    for (size_t i = 0; i < COUNT_OF(ending_names); i++)
        mark_ending(t, tokenizer_find(t, ending_names[i]));
    for (size_t i = 0; i < COUNT_OF(control_ending_names); i++)
        if (tokenizer_is_control(t, tokenizer_find(t, control_ending_names[i])))
            mark_ending(t, tokenizer_find(t, control_ending_names[i]));
    /* Phi's turns end with this. In gpt-oss it only ends one message of a reply. */
    if (tokenizer_find(t, "<|return|>") < 0)
        mark_ending(t, tokenizer_find(t, "<|end|>"));
    if (t->info.end >= 0)
        t->traits[t->info.end] |= TRAIT_ENDS_REPLY;
}

static bool is_phi3(const source *file)
{
    key_text name = {"", 0};
    key_string(source_find_key(file, "general.name"), 0, &name);
    char squeezed[128] = "";
    for (size_t at = 0, length = 0; at < name.length && length + 1 < sizeof squeezed; at++)
        if (isalnum((uint8_t)name.data[at]))
            squeezed[length++] = (char)tolower((uint8_t)name.data[at]);
    return strncmp(squeezed, "phi3", 4) == 0 || strstr(squeezed, "microsoftphi3");
}

/* Phi-3's turn markers swallow the white space after them, which other converters do not record. */
static void mark_phi3_strips(tokenizer *t)
{
    for (size_t i = 0; i < t->markers.count; i++) {
        const marker *m = &t->markers.sorted[i];
        const char *text = m->text.data;
        if (strcmp(text, "<unk>") != 0 && strcmp(text, "<s>") != 0 && strcmp(text, "<|endoftext|>") != 0)
            t->traits[m->token] |= TRAIT_STRIPS_AFTER;
    }
}

static bool read_traits(tokenizer *t, const source *file, error *err)
{
    t->traits = arena_alloc(&t->vocab.memory, (size_t)t->vocab.size, 1);
    if (!t->traits)
        return FAIL_NO_MEMORY(err);
    mark_endings(t);
    if (!markers_load(&t->markers, &t->vocab, err))
        return false;
    if (!t->vocab.byte_level && is_phi3(file) && !source_find_key(file, STRIP_AFTER_KEY))
        mark_phi3_strips(t);
    return read_trait(t, file, "tokenizer.ggml.eot_token_id", TRAIT_ENDS_REPLY, err) &&
           read_trait(t, file, "tokenizer.ggml.eom_token_id", TRAIT_ENDS_REPLY, err) &&
           read_trait(t, file, END_TOKENS_KEY, TRAIT_ENDS_REPLY, err) &&
           read_trait(t, file, STRIP_BEFORE_KEY, TRAIT_STRIPS_BEFORE, err) &&
           read_trait(t, file, STRIP_AFTER_KEY, TRAIT_STRIPS_AFTER, err);
}

tokenizer *tokenizer_open(const source *file, error *err)
{
    tokenizer *t = calloc(1, sizeof *t);
    if (!t) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    t->info.begin = t->info.end = t->unknown = -1;
    if (open_model(t, file, err) && read_settings(t, file, err) && read_traits(t, file, err))
        return t;
    tokenizer_close(t);
    return NULL;
}

void tokenizer_close(tokenizer *t)
{
    if (!t)
        return;
    word_cutter_close(t->cutter);
    vocab_free(&t->vocab);
    free(t);
}

tokenizer_info tokenizer_describe(const tokenizer *t)
{
    return t->info;
}

static bool is_token(const tokenizer *t, int32_t token)
{
    return token >= 0 && token < t->vocab.size;
}

key_text tokenizer_piece(const tokenizer *t, int32_t token)
{
    return is_token(t, token) ? t->vocab.pieces[token] : (key_text){"", 0};
}

int32_t tokenizer_find_special(const tokenizer *t, key_text text, size_t *at, size_t cut)
{
    size_t start = *at;
    const marker *found = markers_find(&t->markers, text, at, true);
    for (size_t i = MAX(start, cut - MIN(cut, MARKER_BYTES_LIMIT)); i <= *at && i < cut; i++) {
        if (markers_start_with(&t->markers, text.data + i, cut - i)) {
            *at = i;
            return -1;
        }
    }
    return found ? found->token : -1;
}

bool tokenizer_is_control(const tokenizer *t, int32_t token)
{
    return is_token(t, token) && (t->vocab.kinds[token] == TOKEN_CONTROL || t->vocab.kinds[token] == TOKEN_UNKNOWN);
}

bool tokenizer_ends_reply(const tokenizer *t, int32_t token)
{
    return is_token(t, token) && t->traits[token] & TRAIT_ENDS_REPLY;
}
