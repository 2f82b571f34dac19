#include "sample/guide.h"

#include "base/bytes.h"
#include "base/common.h"

#include <stdlib.h>
#include <string.h>

struct guide {
    const word_list *words;
    grammar *grammar;  /* or NULL */
    matcher *triggers; /* NULL unless the grammar starts asleep */
    matcher *tags[2];  /* that start and end the reasoning; NULL if there is none */
    bool starts_reasoning;
    bool wakes_at_once; /* a trigger is empty */
    int budget, grace;  /* in tokens */
    bytes closing;      /* tokens; none without a budget */
};

static bool open_grammar(guide *g, const hearth_rules *rules, error *err)
{
    if (!rules->grammar || !*rules->grammar)
        return true;
    if (!g->words->tokenizer)
        return FAIL(err, HEARTH_UNSUPPORTED, "the model's file has no tokenizer, which a grammar needs");
    grammar_options options = {words_lexicon(g->words, err), rules->grammar, rules->spelt_tokens, rules->spelt_count};
    g->grammar = options.words ? grammar_open(&options, err) : NULL;
    if (!g->grammar || !rules->trigger_count)
        return g->grammar != NULL;
    g->triggers = matcher_open((matcher_texts){"grammar triggers", rules->triggers, rules->trigger_count}, err);
    for (int i = 0; g->triggers && i < rules->trigger_count; i++)
        g->wakes_at_once |= !*rules->triggers[i];
    return g->triggers != NULL;
}

static bool add_closing(guide *g, const char *text, bool parse_special, error *err)
{
    int32_t *tokens;
    size_t count;
    if (!text || !*text)
        return true;
    if (!tokenizer_encode(g->words->tokenizer, (key_text){text, strlen(text)},
                          (encode_options){.parse_special = parse_special}, &tokens, &count, err))
        return false;
    bool fits = true;
    for (size_t i = 0; i < count; i++)
        fits &= tokens[i] < g->words->count;
    bytes_append(&g->closing, tokens, count * sizeof *tokens);
    free(tokens);
    if (!fits)
        return FAIL(err, HEARTH_INVALID, "closing the reasoning takes a token that the model lacks");
    return !g->closing.failed || FAIL_NO_MEMORY(err);
}

static bool open_reasoning(guide *g, const guide_setup *setup, error *err)
{
    enum { LONGEST_CHARACTER = 4 };
    const hearth_rules *rules = setup->rules;
    if (!rules->reasoning_end || !*rules->reasoning_end || !g->words->tokenizer)
        return true;
    g->starts_reasoning = rules->reasoning_is_open;
    g->budget = MAX(setup->reasoning_tokens, 0);
    const char *const texts[] = {rules->reasoning_start ? rules->reasoning_start : "", rules->reasoning_end};
    for (int i = 0; i < 2; i++) {
        g->tags[i] = matcher_open((matcher_texts){"reasoning tags", &texts[i], 1}, err);
        if (!g->tags[i])
            return false;
    }
    g->grace = (int)strlen(rules->reasoning_end) + LONGEST_CHARACTER;
    return !setup->reasoning_tokens ||
           (add_closing(g, setup->reasoning_message, false, err) && add_closing(g, rules->reasoning_end, true, err));
}

guide *guide_open(const guide_setup *setup, error *err)
{
    guide *g = malloc(sizeof *g);
    if (g)
        *g = (guide){.words = setup->words};
    if (g ? open_grammar(g, setup->rules, err) && open_reasoning(g, setup, err) : FAIL_NO_MEMORY(err))
        return g;
    guide_close(g);
    return NULL;
}

void guide_close(guide *g)
{
    if (!g)
        return;
    grammar_close(g->grammar);
    matcher_close(g->triggers);
    matcher_close(g->tags[0]);
    matcher_close(g->tags[1]);
    bytes_free(&g->closing);
    free(g);
}

guide_place guide_first_place(const guide *g)
{
    return (guide_place){.is_reasoning = g->starts_reasoning,
                         .grammar_is_awake =
                             g->grammar && (!g->triggers || (g->wakes_at_once && !g->starts_reasoning))};
}

grammar *guide_grammar(const guide *g, const guide_place *place)
{
    return place->grammar_is_awake ? g->grammar : NULL;
}

static void set_reasoning(guide_place *place, bool is_reasoning)
{
    place->is_reasoning = is_reasoning;
    place->reasoned_tokens = place->tag = place->trigger = 0;
}

void guide_leave_reasoning(guide_place *place)
{
    if (place->is_reasoning)
        set_reasoning(place, false);
}

/* Returns the trigger that the byte completes, or NULL. */
static const char *watch_byte(const guide *g, guide_place *place, char byte)
{
    uint8_t bits = (uint8_t)byte;
    place->owed_bytes = bits >= 0xc0 ? 1 + (bits >= 0xe0) + (bits >= 0xf0) : bits >= 0x80 ? place->owed_bytes - 1 : 0;
    if (g->triggers && !place->is_reasoning) {
        place->trigger = matcher_step(g->triggers, place->trigger, byte);
        if (matcher_found(g->triggers, place->trigger))
            return matcher_found(g->triggers, place->trigger);
    }
    const matcher *tag = g->tags[place->is_reasoning];
    if (tag && matcher_found(tag, place->tag = matcher_step(tag, place->tag, byte)))
        set_reasoning(place, !place->is_reasoning);
    return g->wakes_at_once && !place->is_reasoning ? "" : NULL;
}

/* The trigger ends after `used` bytes of the token. If it begins with the token, the grammar may name that token. */
static bool wake_grammar(guide *g, const char *trigger, int32_t token, size_t used, error *err)
{
    key_text piece = words_piece(g->words, token);
    if (strlen(trigger) == used && grammar_allows(g->grammar, token))
        return grammar_take(g->grammar, token, err);
    return grammar_take_bytes(g->grammar, trigger, strlen(trigger), err) &&
           (used == piece.length || grammar_take_bytes(g->grammar, piece.data + used, piece.length - used, err));
}

bool guide_step(guide *g, guide_place *place, int32_t token, error *err)
{
    key_text piece = words_piece(g->words, token);
    bool watches = !(g->triggers && place->grammar_is_awake); /* a tag inside a tool call is only text */
    const char *trigger = NULL;
    size_t used = 0;
    place->reasoned_tokens += place->is_reasoning;
    while (watches && !trigger && used < piece.length)
        trigger = watch_byte(g, place, piece.data[used++]);
    if (!trigger && !place->grammar_is_awake)
        return true;
    bool taken = trigger ? wake_grammar(g, trigger, token, used, err) : grammar_take(g->grammar, token, err);
    place->grammar_is_awake = true;
    place->grammar_steps = grammar_steps(g->grammar);
    return taken;
}

bool guide_return(guide *g, const guide_place *place, error *err)
{
    return !g->grammar || grammar_steps(g->grammar) == place->grammar_steps ||
           grammar_rewind(g->grammar, place->grammar_steps, err);
}

/* A character or an end tag that has begun gets a few tokens in which to finish. */
static bool is_over_budget(const guide *g, const guide_place *place)
{
    bool is_midway = place->owed_bytes > 0 || place->tag != 0;
    return g->closing.length && place->is_reasoning && place->reasoned_tokens - g->budget >= (is_midway ? g->grace : 0);
}

bool guide_closing(guide *g, const guide_place *place, const int32_t **tokens, int *count, error *err)
{
    *tokens = (const int32_t *)(const void *)g->closing.data;
    *count = is_over_budget(g, place) ? (int)(g->closing.length / sizeof **tokens) : 0;
    guide_place trial = *place;
    for (int i = 0; i < *count; i++)
        if (!guide_step(g, &trial, (*tokens)[i], NULL))
            *count = 0; /* the grammar comes first */
    return guide_return(g, place, err);
}
