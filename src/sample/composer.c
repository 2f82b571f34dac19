#include "sample/composer.h"

#include "base/bytes.h"
#include "sample/guide.h"

#include <stdlib.h>
#include <string.h>

enum {
    SPARE_REWINDS = 64, /* and one more for each token that the reply has reached */
    FEW_REFUSALS = 8,   /* at one position; after these, the whole vocabulary is tried at once */
};

/* A token of the reply, and all that is needed to go on after it. */
typedef struct moment {
    int32_t token;
    float log_probability;
    int top_count;
    size_t text_bytes, clear_bytes;
    matcher_state stop_state, ban_state;
    size_t first_ban; /* where in `bans` those for the next token begin */
    guide_place place;
    sampler_memory memory;
} moment;

struct composer {
    const word_list *words;
    sampler *sampler;
    guide *guide;
    matcher *stops, *banned;
    uint8_t *spelt; /* for each token; NULL if none is */
    bool special;
    int prompt_count, max_tokens, most_count;

    bytes tokens;
    int count, unchanged, furthest, rewinds;
    const char *stop;
    bytes bans; /* a stack of tokens, each banned at one position */

    /* The moments after `base` tokens, after base + 1, and so on to `count`; and `top_chances` chances for each. */
    bytes moments, chances;
    int base, handed, settled;
    int top_chances;
    hearth_chance *top;
};

static const int32_t *tokens_of(const bytes *b)
{
    return (const int32_t *)(const void *)b->data;
}

static const moment *moment_after(const composer *c, int count)
{
    return (const moment *)(const void *)c->moments.data + (count - c->base);
}

static size_t chance_bytes(const composer *c)
{
    return (size_t)c->top_chances * sizeof(hearth_chance);
}

static bool has_memory(const composer *c, error *err)
{
    return !(c->tokens.failed || c->bans.failed || c->moments.failed || c->chances.failed) || FAIL_NO_MEMORY(err);
}

static void push_moment(composer *c, const moment *m)
{
    bytes_append(&c->moments, m, sizeof *m);
    if (c->top_chances)
        bytes_append(&c->chances, c->top, chance_bytes(c));
}

key_text composer_text(const composer *c, int32_t token)
{
    bool is_hidden = !c->special && (words_is_control(c->words, token) || words_ends_reply(c->words, token));
    return is_hidden && !(c->spelt && c->spelt[token]) ? (key_text){.data = ""} : words_piece(c->words, token);
}

/* ---- Opening ---- */

static bool open_spelt(composer *c, const hearth_rules *rules, error *err)
{
    if (rules->spelt_count < 0 || (rules->spelt_count && !rules->spelt_tokens))
        return FAIL(err, HEARTH_INVALID, "spelt_count does not match the spelt tokens");
    if (rules->spelt_count && !(c->spelt = calloc((size_t)c->words->count, 1)))
        return FAIL_NO_MEMORY(err);
    for (int i = 0; i < rules->spelt_count; i++) {
        int32_t token = rules->spelt_tokens[i];
        if (token < 0 || token >= c->words->count)
            return FAIL(err, HEARTH_INVALID, "token %d is to be spelt, but the model has %d", token, c->words->count);
        c->spelt[token] = 1;
    }
    return true;
}

static bool open_stops(composer *c, const hearth_generate_options *options, error *err)
{
    const matcher_texts lists[] = {{.texts = options->stops, .count = options->stop_count},
                                   {.texts = options->rules->stops, .count = options->rules->stop_count}};
    const char *texts[COUNT_OF(lists) * MAX_STOPS];
    int count = 0;
    for (const matcher_texts *list = lists; list < lists + COUNT_OF(lists); list++) {
        if (list->count < 0 || list->count > MAX_STOPS || (list->count && !list->texts))
            return FAIL(err, HEARTH_INVALID, "there are %d stop texts; the limit is %d", list->count, MAX_STOPS);
        for (int i = 0; i < list->count; i++)
            texts[count++] = list->texts[i];
    }
    c->stops = matcher_open((matcher_texts){"stop texts", texts, count}, err);
    return c->stops != NULL;
}

/* A token that holds a banned text by itself is never offered. */
static bool open_banned(composer *c, const hearth_sampling *settings, error *err)
{
    c->banned = matcher_open((matcher_texts){"banned strings", settings->banned, settings->banned_count, true}, err);
    if (!c->banned)
        return false;
    for (int i = 0; i < settings->banned_count; i++)
        if (strlen(settings->banned[i]) > MAX_BANNED_BYTES)
            return FAIL(err, HEARTH_INVALID, "a banned string passes the limit of %d bytes", MAX_BANNED_BYTES);
    for (int32_t token = 0; settings->banned_count && token < c->words->count; token++) {
        key_text text = composer_text(c, token);
        if (matcher_feed(c->banned, &(matcher_state){0}, text.data, text.length).text)
            sampler_ban(c->sampler, token);
    }
    return true;
}

static bool prepare(composer *c, const composer_setup *setup, error *err)
{
    const hearth_generate_options *o = setup->options;
    *c = (composer){.words = setup->words,
                    .special = o->special,
                    .prompt_count = (int)o->prompt_count,
                    .max_tokens = o->max_tokens ? o->max_tokens : INT32_MAX,
                    .most_count = o->shift ? INT32_MAX - 1 : setup->context,
                    .top_chances = o->top_chances};
    c->count = c->unchanged = c->furthest = c->base = c->handed = c->settled = c->prompt_count;
    c->sampler = sampler_open(&(sampler_setup){o->sampling, c->words, setup->context, o->prompt, c->count, o->chances,
                                               o->sampled_chances, o->top_chances},
                              err);
    if (!c->sampler || !open_spelt(c, o->rules, err) || !open_stops(c, o, err) || !open_banned(c, o->sampling, err))
        return false;
    c->guide = guide_open(&(guide_setup){c->words, o->rules, o->reasoning_tokens, o->reasoning_message}, err);
    if (!c->guide)
        return false;
    c->top = calloc((size_t)c->top_chances + 1, sizeof *c->top);
    if (!c->top)
        return FAIL_NO_MEMORY(err);
    bytes_append(&c->tokens, o->prompt, o->prompt_count * sizeof *o->prompt);
    push_moment(c, &(moment){.place = guide_first_place(c->guide), .memory = sampler_first_memory(c->sampler)});
    return has_memory(c, err);
}

composer *composer_open(const composer_setup *setup, error *err)
{
    composer *c = malloc(sizeof *c);
    if (c ? prepare(c, setup, err) : FAIL_NO_MEMORY(err))
        return c;
    composer_close(c);
    return NULL;
}

void composer_close(composer *c)
{
    if (!c)
        return;
    sampler_close(c->sampler);
    guide_close(c->guide);
    matcher_close(c->stops);
    matcher_close(c->banned);
    bytes_free(&c->tokens);
    bytes_free(&c->bans);
    bytes_free(&c->moments);
    bytes_free(&c->chances);
    free(c->spelt);
    free(c->top);
    free(c);
}

composition composer_describe(const composer *c)
{
    return (composition){tokens_of(&c->tokens), c->count, c->unchanged, c->stop};
}

static int bans_here(const composer *c)
{
    return (int)((c->bans.length - moment_after(c, c->count)->first_ban) / sizeof(int32_t));
}

int composer_candidates_wanted(const composer *c)
{
    return sampler_candidates_wanted(c->sampler,
                                     guide_grammar(c->guide, &moment_after(c, c->count)->place) || bans_here(c));
}

/* ---- Adding and taking back ---- */

/* `m` is the last moment, brought up to date but for the text. */
static hearth_finish add(composer *c, moment *m, error *err)
{
    key_text text = composer_text(c, m->token);
    match stop = matcher_feed(c->stops, &m->stop_state, text.data, text.length);
    m->text_bytes += text.length;
    m->clear_bytes = m->text_bytes - (stop.text ? stop.back_bytes : matcher_partial_bytes(c->stops, m->stop_state));
    m->first_ban = c->bans.length;
    bytes_append(&c->tokens, &m->token, sizeof m->token);
    push_moment(c, m);
    if (!has_memory(c, err) || !sampler_observe(c->sampler, tokens_of(&c->tokens), c->count + 1, err))
        return HEARTH_FINISH_FAILED;
    c->count++;
    c->furthest = MAX(c->furthest, c->count);
    c->stop = stop.text;

    size_t safe_bytes = m->text_bytes - matcher_partial_bytes(c->banned, m->ban_state);
    while (c->settled < c->count && moment_after(c, c->settled + 1)->text_bytes <= safe_bytes)
        c->settled++;

    if (c->stop)
        return HEARTH_FINISH_STOP;
    if (words_ends_reply(c->words, m->token))
        return HEARTH_FINISH_END;
    if (c->count - c->prompt_count == c->max_tokens)
        return HEARTH_FINISH_LIMIT;
    return c->count > c->most_count ? HEARTH_FINISH_CONTEXT : HEARTH_RUNNING;
}

/* Takes back the token at `position` and those after it, and bans that token there. */
static bool rewind_to(composer *c, int position, error *err)
{
    const moment *culprit = moment_after(c, position + 1);
    bytes_truncate(&c->bans, culprit->first_ban);
    bytes_append(&c->bans, &culprit->token, sizeof culprit->token);
    if (!has_memory(c, err) || !sampler_observe(c->sampler, tokens_of(&c->tokens), position, err))
        return false;
    c->count = c->unchanged = position;
    c->rewinds++;
    size_t kept = (size_t)(position - c->base) + 1;
    bytes_truncate(&c->tokens, (size_t)position * sizeof(int32_t));
    bytes_truncate(&c->moments, kept * sizeof(moment));
    bytes_truncate(&c->chances, kept * chance_bytes(c));
    return guide_return(c->guide, &moment_after(c, position)->place, err);
}

/* The closing tokens are certain, and no banned text reaches across them. */
static hearth_finish close_reasoning_if_due(composer *c, error *err)
{
    moment m = *moment_after(c, c->count);
    const int32_t *tokens;
    int count;
    if (!guide_closing(c->guide, &m.place, &tokens, &count, err))
        return HEARTH_FINISH_FAILED;
    hearth_finish finish = HEARTH_RUNNING;
    for (int i = 0; i < count && finish == HEARTH_RUNNING; i++) {
        m.token = tokens[i];
        m.log_probability = 0;
        m.top_count = MIN(c->top_chances, 1);
        m.ban_state = 0;
        c->top[0] = (hearth_chance){.token = m.token};
        if (!guide_step(c->guide, &m.place, m.token, err))
            return HEARTH_FINISH_FAILED;
        if (i == count - 1)
            guide_leave_reasoning(&m.place);
        finish = add(c, &m, err);
    }
    return finish;
}

/* ---- Choosing ---- */

typedef enum verdict { ACCEPTED, REFUSED, REWIND, BROKEN } verdict;

/* Tries `m->token` after the last moment, of which `m` is a copy. If it is accepted, the guide has taken it.
 * A banned text that may no longer be taken back is stopped at its last token. */
static verdict judge(composer *c, moment *m, int *rewind_position, error *err)
{
    key_text text = composer_text(c, m->token);
    match banned = matcher_feed(c->banned, &m->ban_state, text.data, text.length);
    if (banned.text) {
        size_t start = m->text_bytes + text.length - banned.back_bytes;
        bool may_rewind = c->rewinds < SPARE_REWINDS + c->furthest - c->prompt_count;
        if (!may_rewind || start < moment_after(c, c->settled)->text_bytes || start >= m->text_bytes)
            return REFUSED;
        for (*rewind_position = c->count - 1; moment_after(c, *rewind_position)->text_bytes > start;)
            --*rewind_position;
        return REWIND;
    }
    const guide_place *before = &moment_after(c, c->count)->place;
    error why;
    if (guide_step(c->guide, &m->place, m->token, &why))
        return ACCEPTED;
    if (why.status == HEARTH_INVALID && !before->grammar_is_awake)
        return guide_return(c->guide, before, err) ? REFUSED : BROKEN;
    error_set(err, why.status, "%s", why.message);
    return BROKEN;
}

static bool ban_all_refused(composer *c, error *err)
{
    const moment *last = moment_after(c, c->count);
    grammar *rules = guide_grammar(c->guide, &last->place);
    for (int32_t token = 0; token < c->words->count; token++) {
        if (rules && !grammar_allows(rules, token))
            continue;
        moment m = *last;
        int position;
        m.token = token;
        verdict v = judge(c, &m, &position, err);
        if (v == BROKEN || !guide_return(c->guide, &last->place, err))
            return false;
        if (v == REFUSED)
            bytes_append(&c->bans, &token, sizeof token);
    }
    return has_memory(c, err);
}

static bool propose(composer *c, const row_logits *logits, sampler_scratch *scratch, moment *m, error *err)
{
    *m = *moment_after(c, c->count);
    sampler_question q = {logits, tokens_of(&c->tokens), m->memory, guide_grammar(c->guide, &m->place),
                          .banned_count = bans_here(c)};
    q.banned = q.banned_count ? tokens_of(&c->bans) + m->first_ban / sizeof(int32_t) : NULL;
    sampler_answer a = {.top = c->top};
    if (!has_memory(c, err) || !sampler_choose(c->sampler, &q, scratch, &a, err))
        return false;
    m->token = a.token;
    m->memory = a.memory;
    m->log_probability = a.log_probability;
    m->top_count = a.top_count;
    return true;
}

static hearth_finish choose(composer *c, const row_logits *logits, sampler_scratch *scratch, error *err)
{
    size_t lasting_bans = c->bans.length;
    moment m;
    int position = 0;
    verdict v = REFUSED;
    for (int refusals = 0; v == REFUSED; refusals++) {
        if ((refusals == FEW_REFUSALS && !ban_all_refused(c, err)) || !propose(c, logits, scratch, &m, err))
            return HEARTH_FINISH_FAILED;
        v = judge(c, &m, &position, err);
        if (v == REFUSED)
            bytes_append(&c->bans, &m.token, sizeof m.token);
    }
    bytes_truncate(&c->bans, lasting_bans);
    if (v != ACCEPTED)
        return v == REWIND && rewind_to(c, position, err) ? HEARTH_RUNNING : HEARTH_FINISH_FAILED;
    hearth_finish finish = add(c, &m, err);
    return finish == HEARTH_RUNNING ? close_reasoning_if_due(c, err) : finish;
}

hearth_finish composer_take(composer *c, const row_logits *logits, sampler_scratch *scratch, error *why)
{
    bytes_drop_front(&c->moments, (size_t)(c->handed - c->base) * sizeof(moment));
    bytes_drop_front(&c->chances, (size_t)(c->handed - c->base) * chance_bytes(c));
    c->base = c->handed;
    c->unchanged = c->count;
    hearth_finish finish = c->count == c->prompt_count ? close_reasoning_if_due(c, why) : HEARTH_RUNNING;
    return finish == HEARTH_RUNNING && c->count == c->unchanged ? choose(c, logits, scratch, why) : finish;
}

foresight composer_foresee(const composer *c, int ahead, const candidate *best, int count, sampler_scratch *scratch)
{
    sampler_question q = {&(row_logits){best, count}, .memory = moment_after(c, c->count)->memory};
    return sampler_foresee(c->sampler, &q, ahead, scratch);
}

bool composer_next(composer *c, bool has_ended, settled_token *out)
{
    if (c->handed >= (has_ended ? c->count : c->settled))
        return false;
    const moment *m = moment_after(c, ++c->handed);
    *out = (settled_token){m->token, m->clear_bytes, m->log_probability, m->top_count};
    if (c->top_chances)
        out->top =
            (const hearth_chance *)(const void *)(c->chances.data + (size_t)(c->handed - c->base) * chance_bytes(c));
    return true;
}
