#include "grammar/grammar.h"

#include "base/bytes.h"
#include "grammar/walk.h"

enum { DEFAULT_CACHE_BYTES = 32 << 20, WORK_PER_BYTE = 1024, BYTES_STEP = -1 };

typedef struct step {
    int32_t token;   /* or BYTES_STEP */
    state_id before; /* the state in which it was taken */
    size_t first_byte, length;
} step;

struct grammar {
    const lexicon *words;
    program program;
    automaton automaton;
    state_id now;
    uint64_t *as_text, *as_token; /* the tokens that characters may take, and those that a NODE_TOKEN may */
    LIST(int32_t) special;        /* spelt and end tokens, which masks look at one by one */
    uint64_t *draft;              /* of a mask */
    state_id *path;
    LIST(step) steps;
    size_t stale_steps; /* the first so many have states from before a trim */
    bytes taken;        /* by grammar_take_bytes */
    arena memory;
};

static bool is_sound(const grammar *g, error *err)
{
    if (g->automaton.fault == FAULT_AMBIGUITY)
        return FAIL(err, HEARTH_INVALID, "grammar: too ambiguous; the text can be read in too many ways");
    return !g->automaton.fault || FAIL_NO_MEMORY(err);
}

static void add_range(uint64_t *mask, range tokens, const uint64_t *among)
{
    for (uint32_t word = tokens.first / 64; word <= tokens.last / 64; word++) {
        uint64_t bits = among ? among[word] : UINT64_MAX;
        if (word == tokens.first / 64)
            bits &= UINT64_MAX << tokens.first % 64;
        if (word == tokens.last / 64)
            bits &= UINT64_MAX >> (63 - tokens.last % 64);
        mask[word] |= bits;
    }
}

static bool sort_out_tokens(grammar *g, const grammar_options *options, error *err)
{
    const lexicon *words = g->words;
    for (size_t i = 0; i < g->program.named_tokens.list.count; i++)
        add_range(g->as_token, g->program.named_tokens.list.at[i], NULL);
    for (size_t i = 0; i < words->mask_words; i++) {
        g->as_text[i] = words->ordinary[i] & ~g->as_token[i];
        g->as_token[i] |= words->ordinary[i];
    }
    if (!LIST_RESERVE(g->special, words->ends.count + (size_t)MAX(options->spelt_count, 0)))
        return FAIL_NO_MEMORY(err);
    for (size_t i = 0; i < words->ends.count; i++)
        g->special.at[g->special.count++] = words->ends.at[i];
    for (int i = 0; i < options->spelt_count; i++) {
        int32_t token = options->spelt[i];
        if (token < 0 || token >= words->count)
            return FAIL(err, HEARTH_INVALID, "grammar: the spelt token %d is not in the vocabulary", token);
        if (!words->tokens[token].length || mask_has(g->as_text, token))
            continue;
        mask_add(g->as_text, token);
        mask_add(g->as_token, token);
        g->special.at[g->special.count++] = token;
    }
    return true;
}

static bool start(grammar *g, const grammar_options *options, error *err)
{
    g->words = options->words;
    if (!gbnf_read(&g->program, options->text, g->words, err))
        return false;
    g->as_text = arena_alloc(&g->memory, g->words->mask_words, sizeof(uint64_t));
    g->as_token = arena_alloc(&g->memory, g->words->mask_words, sizeof(uint64_t));
    g->draft = arena_alloc(&g->memory, g->words->mask_words + 1, sizeof(uint64_t));
    g->path = arena_alloc(&g->memory, g->words->longest_bytes + 1, sizeof *g->path);
    size_t cache_bytes = options->cache_bytes ? options->cache_bytes : DEFAULT_CACHE_BYTES;
    if (!g->as_text || !g->as_token || !g->draft || !g->path ||
        !automaton_start(&g->automaton, &g->program, cache_bytes))
        return FAIL_NO_MEMORY(err);
    g->now = automaton_first(&g->automaton);
    return is_sound(g, err) && sort_out_tokens(g, options, err);
}

grammar *grammar_open(const grammar_options *options, error *err)
{
    grammar *g = calloc(1, sizeof *g);
    if (g ? start(g, options, err) : FAIL_NO_MEMORY(err))
        return g;
    grammar_close(g);
    return NULL;
}

void grammar_close(grammar *g)
{
    if (!g)
        return;
    automaton_free(&g->automaton);
    program_free(&g->program);
    free(g->special.at);
    free(g->steps.at);
    bytes_free(&g->taken);
    arena_free(&g->memory);
    free(g);
}

/* Trims the automaton if need be. Returns the new number of `also`, which is kept as well as the present state. */
static state_id make_room(grammar *g, state_id also)
{
    if (!automaton_is_full(&g->automaton))
        return also;
    state_id kept[] = {g->now, also};
    automaton_trim(&g->automaton, kept, COUNT_OF(kept));
    g->now = kept[0];
    g->stale_steps = g->steps.count;
    return kept[1];
}

static state_id after_bytes(grammar *g, const char *text, size_t length)
{
    state_id state = g->now;
    for (size_t i = 0; i < length && state != DEAD; i++) {
        if (g->automaton.moves.at[state].on[(uint8_t)text[i]] == NOT_KNOWN) {
            g->automaton.work -= MIN(g->automaton.work, WORK_PER_BYTE); /* a long text is no sign of ambiguity */
            state = make_room(g, state);
        }
        state = automaton_move(&g->automaton, state, (uint8_t)text[i]);
    }
    return state;
}

static state_id after_token(grammar *g, int32_t token)
{
    if (token < 0 || token >= g->words->count || g->automaton.fault)
        return DEAD;
    const lexicon_token *t = &g->words->tokens[token];
    state_id state = mask_has(g->as_text, token) ? after_bytes(g, t->text, t->length) : DEAD;
    if (g->automaton.states.at[g->now].takes_tokens && mask_has(g->as_token, token)) {
        state = make_room(g, state);
        state = automaton_move_token(&g->automaton, g->now, token, state);
    }
    if (t->ends_reply && !g->automaton.states.at[state].may_end)
        return grammar_may_end(g) ? g->now : DEAD;
    return state;
}

bool grammar_allows(grammar *g, int32_t token)
{
    g->automaton.work = 0;
    return after_token(g, token) != DEAD;
}

bool grammar_may_end(const grammar *g)
{
    return !g->automaton.fault && g->automaton.states.at[g->now].may_end;
}

static void draft_mask(grammar *g)
{
    g->automaton.work = 0;
    make_room(g, DEAD);
    g->path[0] = g->now;
    if (walk_lexicon(&g->automaton, g->words, g->path, g->draft))
        g->stale_steps = g->steps.count;
    g->now = g->path[0];
    for (size_t i = 0; g->program.named_tokens.list.count && i < g->words->mask_words; i++)
        g->draft[i] &= g->as_text[i];

    ranges tokens = {0};
    if (g->automaton.states.at[g->now].takes_tokens)
        automaton_list_tokens(&g->automaton, g->now, &tokens);
    ranges_sort(&tokens);
    for (size_t i = 0; i < tokens.list.count; i++)
        add_range(g->draft, tokens.list.at[i], g->as_token);
    if (tokens.failed)
        g->automaton.fault = FAULT_MEMORY;
    ranges_free(&tokens);

    for (size_t i = 0; i < g->special.count; i++) {
        if (after_token(g, g->special.at[i]) != DEAD)
            mask_add(g->draft, g->special.at[i]);
        else
            mask_remove(g->draft, g->special.at[i]);
    }
}

const uint64_t *grammar_mask(grammar *g, error *err)
{
    automaton *a = &g->automaton;
    if (!a->fault && !a->states.at[g->now].mask) {
        draft_mask(g);
        uint64_t *mask = arena_alloc(&a->masks, g->words->mask_words, sizeof *mask);
        if (mask)
            a->states.at[g->now].mask = memcpy(mask, g->draft, g->words->mask_words * sizeof *mask);
        else
            a->fault = FAULT_MEMORY;
    }
    return is_sound(g, err) ? a->states.at[g->now].mask : NULL;
}

/* The step's bytes are already in `taken`. */
static bool take_step(grammar *g, step s, error *err)
{
    g->automaton.work = 0;
    state_id state =
        s.token != BYTES_STEP ? after_token(g, s.token) : after_bytes(g, g->taken.data + s.first_byte, s.length);
    if (!is_sound(g, err))
        return false;
    if (state == DEAD)
        return FAIL(err, HEARTH_INVALID, "the grammar does not allow this %s",
                    s.token == BYTES_STEP ? "text" : "token");
    s.before = g->now;
    if (!LIST_ADD(g->steps, s))
        return FAIL_NO_MEMORY(err);
    g->now = state;
    return true;
}

bool grammar_take(grammar *g, int32_t token, error *err)
{
    if (token < 0)
        return FAIL(err, HEARTH_INVALID, "there is no token %d", token);
    return take_step(g, (step){token, .first_byte = g->taken.length}, err);
}

bool grammar_take_bytes(grammar *g, const char *text, size_t length, error *err)
{
    step s = {BYTES_STEP, .first_byte = g->taken.length, .length = length};
    bytes_append(&g->taken, text, length);
    if (g->taken.failed ? FAIL_NO_MEMORY(err) : take_step(g, s, err))
        return true;
    bytes_truncate(&g->taken, s.first_byte);
    return false;
}

size_t grammar_steps(const grammar *g)
{
    return g->steps.count;
}

bool grammar_rewind(grammar *g, size_t steps, error *err)
{
    if (steps > g->steps.count)
        return FAIL(err, HEARTH_INVALID, "the grammar has not taken %zu steps", steps);
    if (steps == g->steps.count)
        return true;
    bytes_truncate(&g->taken, g->steps.at[steps].first_byte);
    if (steps >= g->stale_steps) {
        g->now = g->steps.at[steps].before;
        g->steps.count = steps;
        return is_sound(g, err);
    }
    g->automaton.work = g->steps.count = g->stale_steps = 0;
    g->now = automaton_first(&g->automaton);
    while (g->steps.count < steps)
        if (!take_step(g, g->steps.at[g->steps.count], err))
            return false;
    return is_sound(g, err);
}
