/* Reads Hugging Face's tokenizer.json. A step that the `tokenizer.*` keys cannot express is refused. */
#include "format/checkpoint_tokens.h"

#include "base/common.h"

#include <string.h>

/* Gemma 4's marks for thoughts and tool calls. Published GGUF files type them as added, so that they show in replies.
 */
static const char *const shown_names[] = {"<|channel>",       "<channel|>",       "<|tool_call>", "<tool_call|>",
                                          "<|tool_response>", "<tool_response|>", "<|\"|>"};

/* What the normalizer and the pre-tokenizer add up to. */
typedef struct steps {
    bytes patterns; /* each followed by a line break, spelled as in word_rule */
    bool byte_level, marks_spaces;
} steps;

static const char *text_of(const json_t *object, const char *field)
{
    const char *text = json_string_value(json_object_get(object, field));
    return text ? text : "";
}

static bool field_is(const json_t *object, const char *field, const char *text)
{
    return strcmp(text_of(object, field), text) == 0;
}

static bool flag_of(const json_t *object, const char *field)
{
    return json_is_true(json_object_get(object, field));
}

static bool read_normalizer(token_list *list, steps *found, const json_t *step, error *err)
{
    const json_t *parts = json_object_get(step, "normalizers");
    for (size_t i = 0; i < json_array_size(parts); i++)
        if (!read_normalizer(list, found, json_array_get(parts, i), err))
            return false;
    if (field_is(step, "type", "NFC"))
        list->nfc = true;
    else if (field_is(step, "type", "Prepend") && field_is(step, "prepend", SPACE_MARK))
        list->adds_space = true;
    else if (field_is(json_object_get(step, "pattern"), "String", " ") && field_is(step, "content", SPACE_MARK))
        found->marks_spaces = true;
    else if (json_is_object(step) && !parts)
        return FAIL(err, HEARTH_UNSUPPORTED, "the normalizer '%s' is not supported", text_of(step, "type"));
    return true;
}

/* Jansson has checked that `pattern` is UTF-8. */
static void add_pattern(steps *found, const char *pattern)
{
    for (const uint8_t *at = (const uint8_t *)pattern; *at; at++) {
        if (*at == '\r' || *at == '\n') {
            bytes_append_text(&found->patterns, *at == '\r' ? "\\r" : "\\n");
        } else if (*at < 0x80) {
            bytes_append(&found->patterns, at, 1);
        } else {
            unsigned code = *at & (*at < 0xe0 ? 0x1fu : *at < 0xf0 ? 0x0fu : 0x07u);
            while ((at[1] & 0xc0) == 0x80)
                code = code << 6 | (*++at & 0x3fu);
            bytes_format(&found->patterns, "\\x{%X}", code);
        }
    }
    bytes_append_text(&found->patterns, "\n");
}

static bool read_split(steps *found, const json_t *step)
{
    const json_t *pattern = json_object_get(step, "pattern");
    if (field_is(pattern, "String", " "))
        return found->marks_spaces; /* then no space is left to cut at */
    add_pattern(found, text_of(pattern, "Regex"));
    /* Keeping only the matches comes to the same, for the patterns that are used so: they leave no gaps. */
    return field_is(step, "behavior", flag_of(step, "invert") ? "Removed" : "Isolated");
}

static bool read_metaspace(token_list *list, steps *found, const json_t *step)
{
    found->marks_spaces = true;
    if (!field_is(step, "prepend_scheme", "never")) {
        list->adds_space = true;
        list->prepend_scheme = field_is(step, "prepend_scheme", "first") ? "first" : "always";
    }
    return field_is(step, "replacement", SPACE_MARK) && json_is_false(json_object_get(step, "split"));
}

static bool read_pre_tokenizer(token_list *list, steps *found, const json_t *step, error *err)
{
    const json_t *parts = json_object_get(step, "pretokenizers");
    for (size_t i = 0; i < json_array_size(parts); i++)
        if (!read_pre_tokenizer(list, found, json_array_get(parts, i), err))
            return false;
    bool known = parts || !json_is_object(step);
    if (field_is(step, "type", "Split")) {
        known = read_split(found, step);
    } else if (field_is(step, "type", "Metaspace")) {
        known = read_metaspace(list, found, step);
    } else if (field_is(step, "type", "Digits")) {
        add_pattern(found, word_pattern_digit);
        known = flag_of(step, "individual_digits");
    } else if (field_is(step, "type", "ByteLevel")) {
        found->byte_level = true;
        if (!json_is_false(json_object_get(step, "use_regex")))
            add_pattern(found, word_pattern_gpt2);
        known = !flag_of(step, "add_prefix_space");
    }
    return known || FAIL(err, HEARTH_UNSUPPORTED, "the pre-tokenizer '%s' is not supported with these settings",
                         text_of(step, "type"));
}

static bool has_patterns(const word_rule *rule, const char *lines)
{
    for (const char *const *pattern = rule->patterns; *pattern; pattern++) {
        size_t length = strlen(*pattern);
        if (strncmp(lines, *pattern, length) != 0 || lines[length] != '\n')
            return false;
        lines += length + 1;
    }
    return !*lines;
}

/* Other engines take a rule's flags from its name, so those should match too where a name allows it. */
static bool choose_rule(token_list *list, const char *lines, error *err)
{
    int best = -1;
    for (size_t i = 0; word_rule_at(i); i++) {
        const word_rule *rule = word_rule_at(i);
        int fit = 2 * (rule->whole_words == list->whole_words) + (rule->nfc == list->nfc);
        if (fit > best && has_patterns(rule, lines)) {
            best = fit;
            list->rule = rule;
        }
    }
    return list->rule || FAIL(err, HEARTH_UNSUPPORTED, "its rule for cutting words is not a known one: %s", lines);
}

static bool read_steps(token_list *list, const json_t *tokenizer, error *err)
{
    steps found = {0};
    bytes_append_text(&found.patterns, "");
    bool ok = read_normalizer(list, &found, json_object_get(tokenizer, "normalizer"), err) &&
              read_pre_tokenizer(list, &found, json_object_get(tokenizer, "pre_tokenizer"), err) &&
              (!found.patterns.failed || FAIL_NO_MEMORY(err));
    if (ok && found.byte_level && !found.marks_spaces && !list->adds_space)
        ok = choose_rule(list, found.patterns.data, err);
    else if (ok && (found.byte_level || !found.marks_spaces || found.patterns.length))
        ok = FAIL(err, HEARTH_UNSUPPORTED, "it is neither a byte-level nor a SentencePiece tokenizer");
    bytes_free(&found.patterns);
    return ok;
}

static bool read_vocabulary(token_list *list, json_t *vocabulary, error *err)
{
    if (!json_object_size(vocabulary))
        return FAIL(err, HEARTH_INVALID, "model.vocab must be an object of tokens and their ids");
    for (void *at = json_object_iter(vocabulary); at; at = json_object_iter_next(vocabulary, at)) {
        const char *text = json_object_iter_key(at);
        const json_t *value = json_object_iter_value(at);
        json_int_t id = json_is_integer(value) ? json_integer_value(value) : -1;
        if (id < 0 || id >= list->size || list->texts[id].data)
            return FAIL(err, HEARTH_INVALID, "the token '%.40s' needs an id of its own below the model's %d", text,
                        list->size);
        size_t length = strlen(text);
        bool is_byte = !list->rule && length == 6 && strncmp(text, "<0x", 3) == 0 && text[5] == '>';
        list->texts[id] = (key_text){text, length};
        list->kinds[id] = is_byte ? TOKEN_BYTE : TOKEN_NORMAL;
        list->scores[id] = -1e9f;
    }
    return true;
}

/* Engines that merge by score get the same order if each token scores as its best merge. */
static void score_merge(token_list *list, const json_t *vocabulary, const char *joined, size_t rank)
{
    const json_t *id = json_object_get(vocabulary, joined);
    if (id)
        list->scores[json_integer_value(id)] = MAX(list->scores[json_integer_value(id)], -(float)rank);
}

/* A merge is "left right" or ["left", "right"]. */
static bool read_merge(token_list *list, const json_t *vocabulary, const json_t *merge, error *err)
{
    const char *left = json_string_value(json_is_array(merge) ? json_array_get(merge, 0) : merge);
    const char *space = left ? strchr(left, ' ') : NULL;
    const char *right = json_is_array(merge) ? json_string_value(json_array_get(merge, 1)) : space ? space + 1 : NULL;
    if (!left || !right)
        return FAIL(err, HEARTH_INVALID, "merge %zu is not a pair of tokens", list->merge_count);
    if (json_is_array(merge) && (space || strchr(right, ' ')))
        return true; /* it can never apply, since spaces are spelled otherwise by then */

    size_t left_bytes = strcspn(left, " "), right_bytes = strlen(right);
    char *text = arena_alloc(&list->memory, left_bytes + right_bytes + 2, 1);
    if (!text)
        return FAIL_NO_MEMORY(err);
    memcpy(text, left, left_bytes);
    if (!list->rule) {
        memcpy(text + left_bytes, right, right_bytes + 1);
        score_merge(list, vocabulary, text, list->merge_count);
    }
    text[left_bytes] = ' ';
    memcpy(text + left_bytes + 1, right, right_bytes + 1);
    list->merges[list->merge_count++] = (key_text){text, left_bytes + 1 + right_bytes};
    return true;
}

static bool read_model(token_list *list, const json_t *model, error *err)
{
    json_t *vocabulary = json_object_get(model, "vocab");
    const json_t *merges = json_object_get(model, "merges");
    if (!read_vocabulary(list, vocabulary, err))
        return false;
    list->merges = arena_alloc(&list->memory, json_array_size(merges) + 1, sizeof *list->merges);
    if (!list->merges)
        return FAIL_NO_MEMORY(err);
    for (size_t i = 0; i < json_array_size(merges); i++)
        if (!read_merge(list, vocabulary, json_array_get(merges, i), err))
            return false;
    return true;
}

static void read_post_processor(token_list *list, const json_t *step)
{
    const json_t *parts = json_object_get(step, "processors"), *layout = json_object_get(step, "single");
    for (size_t i = 0; i < json_array_size(parts); i++)
        read_post_processor(list, json_array_get(parts, i));
    if (json_array_size(layout) < 2)
        return;
    const json_t *first = json_array_get(layout, 0), *last = json_array_get(layout, json_array_size(layout) - 1);
    list->added_begin = json_string_value(json_object_get(json_object_get(first, "SpecialToken"), "id"));
    list->added_end = json_string_value(json_object_get(json_object_get(last, "SpecialToken"), "id"));
}

static token_kind added_kind(const token_list *list, key_text text, bool special)
{
    for (size_t i = 0; i < COUNT_OF(shown_names); i++)
        if (strcmp(text.data, shown_names[i]) == 0)
            return TOKEN_ADDED;
    bool bracketed =
        text.length > 4 && strncmp(text.data, "<|", 2) == 0 && strcmp(text.data + text.length - 2, "|>") == 0;
    if (special || bracketed)
        return TOKEN_CONTROL;
    /* Gemma lists its runs of spaces as added tokens, but it is merging that makes them. */
    return !list->rule && strstr(text.data, SPACE_MARK) ? TOKEN_NORMAL : TOKEN_ADDED;
}

bool tokens_add(token_list *list, json_int_t id, const json_t *entry, error *err)
{
    const json_t *content = json_object_get(entry, "content");
    if (id < 0 || !json_string_length(content))
        return FAIL(err, HEARTH_INVALID, "an added token lacks its id or its content");
    if (id >= list->size)
        return true;
    int32_t token = (int32_t)id;
    list->texts[token] = (key_text){json_string_value(content), json_string_length(content)};
    list->kinds[token] = (int32_t)added_kind(list, list->texts[token], flag_of(entry, "special"));
    if (flag_of(entry, "lstrip"))
        bytes_append(&list->strip_before, &token, sizeof token);
    if (flag_of(entry, "rstrip"))
        bytes_append(&list->strip_after, &token, sizeof token);
    return true;
}

bool tokens_read_json(token_list *list, const json_t *tokenizer, error *err)
{
    const json_t *model = json_object_get(tokenizer, "model"), *added = json_object_get(tokenizer, "added_tokens");
    if (!json_is_array(json_object_get(model, "merges")) || *text_of(model, "continuing_subword_prefix") ||
        *text_of(model, "end_of_word_suffix"))
        return FAIL(err, HEARTH_UNSUPPORTED, "its model '%s' is not plain BPE", text_of(model, "type"));
    list->whole_words = flag_of(model, "ignore_merges");
    if (!read_steps(list, tokenizer, err) || !read_model(list, model, err))
        return false;
    for (size_t i = 0; i < json_array_size(added); i++) {
        const json_t *entry = json_array_get(added, i), *id = json_object_get(entry, "id");
        if (!tokens_add(list, json_is_integer(id) ? json_integer_value(id) : -1, entry, err))
            return false;
    }
    read_post_processor(list, json_object_get(tokenizer, "post_processor"));
    return true;
}
