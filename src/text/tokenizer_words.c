#include "text/tokenizer_words.h"

#include "base/bytes.h"
#include "text/unicode.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdlib.h>
#include <string.h>

/* Unicode's White_Space. PCRE2's own \s also takes U+180E, which the models' tokenizers do not. */
#define WHITE_SPACE "\\t-\\r\\x{85}\\p{Z}"

struct word_cutter {
    pcre2_code *patterns[WORD_RULE_PATTERNS];
    int count;
    pcre2_match_context *limits;
};

typedef struct cutting {
    const word_cutter *cutter;
    const char *text;
    const char *subject; /* `text` as valid UTF-8 of the same length */
    pcre2_match_data *match;
    word_sink *sink;
    void *context;
} cutting;

static void translate_pattern(bytes *out, const char *pattern)
{
    bool in_class = false;
    for (const char *at = pattern; *at; at++) {
        if (at[0] == '\\' && at[1] == 's')
            bytes_append_text(out, in_class ? WHITE_SPACE : "[" WHITE_SPACE "]");
        else if (at[0] == '\\' && at[1] == 'S')
            bytes_append_text(out, "[^" WHITE_SPACE "]");
        else if (at[0] == '$' && !in_class) /* or a run that stops short of the end is tried from each of its bytes */
            bytes_append_text(out, "(*SKIP)\\z");
        else
            bytes_append(out, at, at[0] == '\\' ? 2 : 1);
        if (at[0] == '\\')
            at++;
        else if (at[0] == '[' || at[0] == ']')
            in_class = at[0] == '[';
    }
}

static bool fail_with_code(error *err, int code)
{
    if (code == PCRE2_ERROR_HEAP_FAILED || code == PCRE2_ERROR_NOMEMORY)
        return FAIL_NO_MEMORY(err);
    PCRE2_UCHAR message[128];
    pcre2_get_error_message(code, message, sizeof message);
    return FAIL(err, HEARTH_UNSUPPORTED, "PCRE2 cannot cut text into words: %s", (const char *)message);
}

static bool add_pattern(word_cutter *cutter, const char *pattern, error *err)
{
    bytes translated = {0};
    translate_pattern(&translated, pattern);
    if (translated.failed) {
        bytes_free(&translated);
        return FAIL_NO_MEMORY(err);
    }
    int code = 0;
    PCRE2_SIZE offset = 0;
    pcre2_code *compiled =
        pcre2_compile((PCRE2_SPTR)translated.data, translated.length, PCRE2_UTF, &code, &offset, NULL);
    bytes_free(&translated);
    if (!compiled)
        return fail_with_code(err, code);
    pcre2_jit_compile(compiled, PCRE2_JIT_COMPLETE); /* where the system forbids this, the interpreter runs */
    cutter->patterns[cutter->count++] = compiled;
    return true;
}

word_cutter *word_cutter_open(const word_rule *rule, error *err)
{
    word_cutter *cutter = calloc(1, sizeof *cutter);
    if (cutter)
        cutter->limits = pcre2_match_context_create(NULL);
    bool ok = (cutter && cutter->limits) || FAIL_NO_MEMORY(err);
    for (const char *const *pattern = rule->patterns; ok && *pattern; pattern++)
        ok = add_pattern(cutter, *pattern, err);
    if (!ok) {
        word_cutter_close(cutter);
        return NULL;
    }
    pcre2_set_match_limit(cutter->limits, UINT32_MAX); /* the patterns are linear, and a word may be long */
    return cutter;
}

void word_cutter_close(word_cutter *cutter)
{
    if (!cutter)
        return;
    for (int i = 0; i < cutter->count; i++)
        pcre2_code_free(cutter->patterns[i]);
    pcre2_match_context_free(cutter->limits);
    free(cutter);
}

/* Cuts [start, end) with the pattern at `depth` and those after it. None of them matches the empty text. */
static bool cut(const cutting *c, int depth, size_t start, size_t end, error *err)
{
    if (depth == c->cutter->count) {
        if (start < end)
            c->sink(c->context, c->text + start, end - start);
        return true;
    }
    while (start < end) {
        int found = pcre2_match(c->cutter->patterns[depth], (PCRE2_SPTR)c->subject + start, end - start, 0,
                                PCRE2_NO_UTF_CHECK, c->match, c->cutter->limits);
        if (found == PCRE2_ERROR_NOMATCH)
            return cut(c, depth + 1, start, end, err);
        if (found < 0)
            return fail_with_code(err, found);
        const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(c->match);
        size_t first = start + bounds[0], last = start + bounds[1];
        if (!cut(c, depth + 1, start, first, err) || !cut(c, depth + 1, first, last, err))
            return false;
        start = last;
    }
    return true;
}

bool word_cutter_run(const word_cutter *cutter, const char *text, size_t length, word_sink *sink, void *context,
                     error *err)
{
    char *subject = malloc(length + 1);
    cutting c = {cutter, text, subject, pcre2_match_data_create(1, NULL), sink, context};
    bool ok = (subject && c.match) || FAIL_NO_MEMORY(err);
    if (ok)
        memcpy(subject, text, length);
    for (size_t at = 0; ok && at < length;) {
        character next = unicode_read(text + at, length - at);
        if (next.code < 0)
            subject[at] = '\x1a';
        at += next.width;
    }
    ok = ok && cut(&c, 0, 0, length, err);
    pcre2_match_data_free(c.match);
    free(subject);
    return ok;
}
