#include "backend/selftest/judge.h"

#include "backend/selftest/player.h"
#include "plan/pick.h"

#include <math.h>

#define FLOAT_BOUND 1e-6
#define INT8_BOUND 5e-4

static bool is_quantized(quant_type type)
{
    return type != QUANT_F32 && type != QUANT_F16 && type != QUANT_BF16;
}

static double step_bound(const backend *b, const step *s)
{
    step_parts parts = step_list_parts(s);
    for (int i = 0; i < parts.cache_count; i++) {
        const cache *c = parts.caches[i];
        if (c->kind == CACHE_PAGED && (is_quantized(c->key_type) || is_quantized(c->value_type)))
            return INT8_BOUND;
    }
    for (int i = 0; b->int8_activations && s->kind != STEP_EMBED && s->kind != STEP_LOOKUP && i < parts.weight_count;
         i++)
        if (is_quantized(parts.weights[i]->type) && !quant_is_trellis(parts.weights[i]->type))
            return INT8_BOUND;
    return FLOAT_BOUND;
}

double judge_bound(const trial *t, const plan *p)
{
    double bound = 0;
    for (int i = 0; i < p->step_count; i++) {
        double one = step_bound(t->tested, &p->steps[i]);
        bound = t->chain ? bound + one : MAX(bound, one);
    }
    return bound;
}

/* Two players of one plan, and the verdict so far. */
typedef struct contest {
    trial *trial;
    const plan *plan;
    player *tested, *standard;
    selftest_result *result;
} contest;

/* One output of one run. */
typedef struct comparison {
    const float *given, *expected;
    int rows, width;
} comparison;

static bool same_number(float a, float b)
{
    return a == b || (isnan(a) && isnan(b));
}

static bool check_error(contest *c, const comparison *x, int first_column)
{
    double squares = 0, errors = 0, worst = 0;
    size_t worst_at = 0, width = (size_t)x->width;
    for (size_t r = 0; r < (size_t)x->rows; r++) {
        for (size_t at = r * width + (size_t)first_column; at < (r + 1) * width; at++) {
            double expected = x->expected[at];
            double difference = same_number(x->given[at], x->expected[at]) ? 0 : fabs(x->given[at] - expected);
            if (isnan(difference))
                difference = INFINITY;
            squares += isfinite(expected) ? expected * expected : 0;
            errors += difference * difference;
            if (difference > worst) {
                worst = difference;
                worst_at = at;
            }
        }
    }
    double normalized = errors == 0 ? 0 : errors / squares;
    c->result->error = MAX(c->result->error, normalized);
    return normalized <= c->result->bound ||
           FAIL(&c->trial->err, HEARTH_DEVICE, "row %zu of %d, column %zu is %.9g, not %.9g", worst_at / width, x->rows,
                worst_at % width, x->given[worst_at], x->expected[worst_at]);
}

static bool check_expert_ids(contest *c, const comparison *x, const route_step *route, bool spoiled)
{
    for (int r = 0; r < x->rows; r++) {
        const float *ids = x->given + (size_t)r * (size_t)x->width;
        for (int i = 0; i < route->used; i++) {
            bool valid = ids[i] >= 0 && ids[i] < (float)route->router->outputs && ids[i] == floorf(ids[i]);
            for (int j = 0; j < i; j++)
                valid &= ids[j] != ids[i];
            float expected = x->expected[r * x->width + i];
            if (!valid || (!spoiled && ids[i] != expected)) {
                c->result->error = INFINITY;
                return FAIL(&c->trial->err, HEARTH_DEVICE, "row %d, choice %d is expert %g, not %g", r, i, ids[i],
                            expected);
            }
        }
    }
    return true;
}

static bool check_blocks(contest *c, const comparison *x, const select_step *select, const row *rows, bool spoiled)
{
    for (int r = 0; r < x->rows; r++) {
        const float *blocks = x->given + (size_t)r * (size_t)x->width;
        int visible = (rows[r].index + 1) / select->cache->stride;
        for (int i = 0; i < x->width; i++) {
            bool valid = i >= visible ? blocks[i] == -1
                                      : blocks[i] > (i ? blocks[i - 1] : -1) && blocks[i] < (float)visible &&
                                            blocks[i] == floorf(blocks[i]);
            float expected = x->expected[r * x->width + i];
            if (!valid || (!spoiled && blocks[i] != expected)) {
                c->result->error = INFINITY;
                return FAIL(&c->trial->err, HEARTH_DEVICE, "row %d, choice %d is block %g, not %g", r, i, blocks[i],
                            expected);
            }
        }
    }
    return true;
}

static comparison compare_output(const contest *c, int port, const outcome *given, const outcome *expected)
{
    const value_info *info = &c->plan->values[c->plan->outputs[port].id];
    int rows = info->wanted_only ? expected->wanted : expected->rows;
    return (comparison){given->outputs[port], expected->outputs[port], rows, info->width};
}

static bool check_outputs(contest *c, const outcome *given, const outcome *expected, bool spoiled)
{
    for (int port = 0; port < c->plan->output_count; port++) {
        comparison x = compare_output(c, port, given, expected);
        int born = c->plan->values[c->plan->outputs[port].id].born;
        bool routes = born >= 0 && c->plan->steps[born].kind == STEP_ROUTE;
        bool selects = born >= 0 && c->plan->steps[born].kind == STEP_SELECT;
        if ((selects && !check_blocks(c, &x, &c->plan->steps[born].select, expected->asked, spoiled)) ||
            (routes && !check_expert_ids(c, &x, &c->plan->steps[born].route, spoiled)) ||
            (!spoiled && !check_error(c, &x, routes ? x.width / 2 : 0)))
            return false;
    }
    return true;
}

/* What a sampler fetches when the candidates are not enough. */
static bool check_fetched_row(contest *c, int r, const float *logits, int width)
{
    const float *given = player_read_output(c->tested, r);
    for (int i = 0; given && i < width; i++) {
        if (!same_number(given[i], logits[i])) {
            c->result->error = INFINITY;
            return FAIL(&c->trial->err, HEARTH_DEVICE, "row %d, column %d is fetched as %.9g, not %.9g", r, i, given[i],
                        logits[i]);
        }
    }
    return given != NULL;
}

/* Candidates are held to the backend's own logits, since a permitted error may change their order. */
static bool check_candidates(contest *c, const turn *next, const outcome *whole)
{
    int count = c->trial->pick;
    outcome picked;
    if (!player_run(c->tested, next, (play_options){.pick = count}, &picked))
        return false;
    comparison logits = compare_output(c, 0, whole, whole);
    int width = next->pick_among ? next->pick_among : logits.width;
    for (int r = 0; r < logits.rows; r++) {
        candidate best[MAX_PICK];
        const float *all = logits.given + (size_t)r * (size_t)logits.width;
        if (!check_fetched_row(c, r, all, width))
            return false;
        pick_best(all, width, best, count);
        for (int i = 0; i < count; i++) {
            candidate given = picked.candidates[r * count + i];
            if (given.id != best[i].id || !same_number(given.logit, best[i].logit)) {
                c->result->error = INFINITY;
                return FAIL(&c->trial->err, HEARTH_DEVICE, "row %d, candidate %d is %d (%g), not %d (%g)", r, i,
                            given.id, given.logit, best[i].id, best[i].logit);
            }
        }
    }
    return true;
}

/* Runs each row that stays by itself, and compares it with the same row of `together`. */
static bool check_rows_alone(contest *c, const turn *next, const outcome *together)
{
    int first = 0;
    for (const piece *p = next->pieces; p < next->pieces + turn_piece_count(next); first += p++->count) {
        for (int r = first; r < first + p->count - p->rejected; r++) {
            outcome alone;
            if (!player_run(c->standard, &(turn){{{p->sequence, 1}}}, (play_options){0}, &alone))
                return false;
            for (int port = 0; port < c->plan->output_count; port++) {
                comparison x = compare_output(c, port, together, &alone);
                x.given += (size_t)r * (size_t)x.width;
                if (!check_error(c, &x, 0)) {
                    error_prefix(&c->trial->err, "row %d of %d differs from the same row alone", r, together->rows);
                    return false;
                }
            }
        }
    }
    return true;
}

static bool hand_over(contest *c, const turn *next)
{
    player *from = next->handed == HAND_TO_TESTED ? c->standard : c->tested;
    player *to = from == c->tested ? c->standard : c->tested;
    turn spoiled = *next;
    spoiled.spoiled = true;
    outcome unused;
    return player_run(from, next, (play_options){0}, &unused) && player_run(to, &spoiled, (play_options){0}, &unused) &&
           player_hand_over(from, to);
}

static bool check_failure(contest *c, const turn *next)
{
    outcome unused;
    if (player_run(c->tested, next, (play_options){0}, &unused))
        return FAIL(&c->trial->err, HEARTH_DEVICE, "it succeeded without its experts");
    return c->trial->err.status == HEARTH_IO && player_run(c->standard, next, (play_options){0}, &unused);
}

static bool play_turn(contest *c, int index, outcome *given)
{
    const turn *next = &c->trial->turns[index];
    if (next->handed)
        return hand_over(c, next);
    if (next->unreadable)
        return check_failure(c, next);
    if (!player_run(c->tested, next, (play_options){0}, given))
        return false;
    if (c->trial->exact && index >= c->trial->whole_turns)
        return check_rows_alone(c, next, given);
    outcome expected;
    return player_run(c->standard, next, (play_options){0}, &expected) &&
           check_outputs(c, given, &expected, next->spoiled);
}

static bool play_turns(contest *c)
{
    trial *t = c->trial;
    outcome given[MAX_TURNS] = {0};
    for (int i = 0; i < t->turn_count; i++) {
        if (!play_turn(c, i, &given[i])) {
            error_prefix(&t->err, "run %d", i);
            return false;
        }
    }
    player_rewind(c->tested);
    for (int i = 0; t->pick && i < t->turn_count; i++)
        if (!check_candidates(c, &t->turns[i], &given[i]))
            return false;
    return true;
}

bool judge_trial(trial *t, const plan *p, selftest_result *result)
{
    result->bound = t->exact ? 0 : judge_bound(t, p);
    if (!t->exact && !judge_avoid_near_ties(t, p))
        return false;
    contest c = {.trial = t, .plan = p, .result = result, .tested = player_open(t, p, t->tested)};
    c.standard = c.tested ? player_open(t, p, t->exact ? t->tested : t->reference) : NULL;
    bool passed = c.standard && play_turns(&c);
    player_close(c.tested);
    player_close(c.standard);
    return passed;
}
