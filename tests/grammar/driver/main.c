/* Runs grammars for the Python tests. Standard input is an array of jobs, and standard output an array of results.
 * A job has "grammar" or "schema", and may have "texts" to judge and a number of random "walks" through the masks.
 * A result has "error", or else "accepted", the "outputs" of the walks that ended, and the log's "notes". */
#include "base/log.h"
#include "grammar/schema.h"
#include "grammar/toy.h"
#include "text/json.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WALK_STEPS = 600 };

static void keep_note(int level, const char *line, void *notes)
{
    (void)level;
    json_array_append_new(notes, json_from_bytes(line, strlen(line)));
}

static bool walk(const toy *t, grammar *g, uint64_t *seed, json_t *outputs, error *err)
{
    bytes text = {0};
    bool ok = grammar_rewind(g, 0, err);
    for (int step = 0; ok && step < WALK_STEPS; step++) {
        const uint64_t *mask = grammar_mask(g, err);
        int32_t token = mask ? toy_pick(t, mask, step < 60 ? 0.15 : 0.6, seed) : -1;
        if (mask && token < 0)
            error_set(err, HEARTH_INVALID, "no token can follow %s", text.data ? text.data : "");
        ok = token >= 0 && grammar_take(g, token, err);
        if (ok && t->tokens[token].ends_reply) {
            json_t *output = json_stringn(text.data ? text.data : "", text.length);
            ok = json_array_append_new(outputs, output) == 0 || FAIL(err, HEARTH_INVALID, "not UTF-8");
            break;
        }
        if (ok)
            bytes_append(&text, t->tokens[token].text, t->tokens[token].length);
    }
    bytes_free(&text);
    return ok;
}

static grammar *open_grammar(const toy *t, const json_t *job, error *err)
{
    grammar_options options = {t->words, json_string_value(json_object_get(job, "grammar"))};
    if (options.text)
        return grammar_open(&options, err);
    schema_builder *b = schema_open(err);
    char root[64];
    snprintf(root, sizeof root, "root ::= %s", schema_rule(b, json_object_get(job, "schema"), "tool t"));
    char *text = schema_finish(b, root, err);
    options.text = text;
    grammar *g = text ? grammar_open(&options, err) : NULL;
    free(text);
    return g;
}

static json_t *answer(const toy *t, const json_t *job, uint64_t seed)
{
    json_t *notes = json_array(), *accepted = json_array(), *outputs = json_array();
    json_t *result = json_pack("{sososo}", "notes", notes, "accepted", accepted, "outputs", outputs);
    log_configure(LOG_INFO, keep_note, notes);
    error err;
    grammar *g = open_grammar(t, job, &err);
    bool ok = g != NULL;
    const json_t *texts = json_object_get(job, "texts");
    for (size_t i = 0; ok && i < json_array_size(texts); i++) {
        const json_t *text = json_array_get(texts, i);
        bool fits = grammar_take_bytes(g, json_string_value(text), json_string_length(text), NULL);
        json_array_append_new(accepted, json_boolean(fits && grammar_may_end(g)));
        ok = grammar_rewind(g, 0, &err);
    }
    for (json_int_t i = 0; ok && i < json_integer_value(json_object_get(job, "walks")); i++)
        ok = walk(t, g, &seed, outputs, &err);
    if (!ok)
        json_object_set_new(result, "error", json_from_bytes(err.message, strlen(err.message)));
    grammar_close(g);
    return result;
}

int main(void)
{
    toy t;
    toy_open(&t);
    json_t *jobs = json_loadf(stdin, JSON_ALLOW_NUL, NULL), *results = json_array();
    for (size_t i = 0; i < json_array_size(jobs); i++)
        json_array_append_new(results, answer(&t, json_array_get(jobs, i), i));
    bool ok = jobs && json_dumpf(results, stdout, 0) == 0;
    json_decref(jobs);
    json_decref(results);
    lexicon_close(t.words);
    return !ok;
}
