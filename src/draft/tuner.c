#include "draft/tuner.h"

#include <math.h>
#include <string.h>

enum {
    /* Few, since a GPU records a graph for each and each has to be timed. */
    USUAL_WIDTHS = 1 << 2 | 1 << 3 | 1 << 4 | 1 << 6 | 1 << 8 | 1 << 12 | 1 << 16,
    LEAST_FIXED_MATCH = 3,
    ROUNDS_BETWEEN_TRIALS = 24,
    MOST_CREDIT = 100,
};

static const float CREDIT_PER_ROUND = 0.004f;

void tuner_start(tuner *t, tuner_settings settings)
{
    *t = (tuner){settings, odds_at_first()};
}

/* ---- Fixed lengths ---- */

static bool any_grows(const draft_round *r)
{
    bool grows = false;
    for (offer *o = r->offers; o < r->offers + r->count; o++)
        grows |= o->is_growing = o->is_growing && o->count < o->room;
    return grows;
}

static void plan_fixed(const tuner *t, const draft_round *r)
{
    int spare = r->rows - r->count;
    for (int i = 0; i < r->count; i++) {
        offer *o = &r->offers[i];
        int share = DIVIDE_UP(spare, r->count - i);
        o->room = MIN(o->room, share);
        spare -= o->room;
        if (o->match < LEAST_FIXED_MATCH) {
            o->count = o->match = 0;
            o->is_growing = r->extend != NULL;
        }
    }
    while (r->extend && any_grows(r))
        r->extend(r->context);
    for (offer *o = r->offers; o < r->offers + r->count; o++)
        o->verified = MIN(o->count, o->room) < t->settings.least ? 0 : MIN(o->count, o->room);
}

/* ---- Weighing ---- */

typedef struct weighing {
    const tuner *t;
    const draft_round *round;
    double step_costs[MAX_VERIFIED_ROWS + 1]; /* 0 for a width that is not used */
    double draft_cost;                        /* of a step of the drafter */
    int steps_run;                            /* of the draft model */
} weighing;

/* With `further` more steps of the draft model. */
static double chance_at(const odds *known, const offer *o, int position, int further)
{
    if (position >= o->room)
        return 0;
    if (position >= o->count)
        return o->is_growing && position < o->count + further ? odds_ahead(known, position) : 0;
    return o->match ? odds_of_match(known, o->leaning, o->match + position)
                    : odds_of_token(known, position, o->confidences[position]);
}

/* Each further row goes to the token that is likeliest to be reached and right. Returns the least time for a token of
 * each reply, in plain steps, and the lengths that give it. */
static double best_pace(const weighing *w, int further, int *best_lengths)
{
    const draft_round *r = w->round;
    double drafting = w->draft_cost * (w->steps_run + further), best = drafting + 1;
    double tokens = r->count, next[MAX_DRAFT] = {0};
    int lengths[MAX_DRAFT] = {0}, too_short = 0, least = w->t->settings.least;
    memset(best_lengths, 0, sizeof lengths);
    for (int i = 0; i < r->count; i++)
        next[i] = chance_at(&w->t->odds, &r->offers[i], 0, further);
    for (int rows = r->count + 1; rows <= r->rows; rows++) {
        int pick = 0;
        for (int i = 1; i < r->count; i++)
            pick = next[i] > next[pick] ? i : pick;
        if (next[pick] == 0)
            break;
        tokens += next[pick];
        next[pick] *= chance_at(&w->t->odds, &r->offers[pick], ++lengths[pick], further);
        too_short += (least && lengths[pick] == 1) - (lengths[pick] == least);
        double pace = (drafting + w->step_costs[rows]) * r->count / tokens;
        if (w->step_costs[rows] > 0 && !too_short && pace < best) {
            best = pace;
            memcpy(best_lengths, lengths, sizeof lengths);
        }
    }
    return best;
}

/* Whether more steps of the drafter should give a better pace than this. */
static bool can_beat(const weighing *w, double pace)
{
    int lengths[MAX_DRAFT];
    double reached = 1;
    for (int further = 1; w->steps_run + further <= w->t->settings.most; further++) {
        reached *= odds_ahead(&w->t->odds, w->steps_run + further - 1);
        if (further > w->t->settings.least && 2 * reached * pace < w->draft_cost)
            return false; /* this step and the later ones would not earn half their cost */
        if (best_pace(w, further, lengths) < pace)
            return true;
    }
    return false;
}

/* The draft model takes the replies for which the n-grams know less, if that pays or the credit covers a trial. */
static void run_model(tuner *t, weighing *w)
{
    const draft_round *r = w->round;
    int lengths[MAX_DRAFT], backlog = 0;
    double without = best_pace(w, 0, lengths), burden = 0;
    offer before[MAX_DRAFT];
    memcpy(before, r->offers, (size_t)r->count * sizeof *before);
    for (offer *o = r->offers; o < r->offers + r->count; o++) {
        if (!o->room || chance_at(&t->odds, o, 0, 0) >= odds_ahead(&t->odds, 0))
            continue;
        o->count = o->match = 0;
        o->is_growing = true;
        backlog += o->backlog;
        burden += costs_of_drafting(&t->costs, 0, o->backlog) / o->horizon;
    }
    bool pays = can_beat(w, without - burden);
    if (!pays && (t->idle_rounds < ROUNDS_BETWEEN_TRIALS || t->credit <= costs_of_drafting(&t->costs, 1, backlog))) {
        memcpy(r->offers, before, (size_t)r->count * sizeof *before);
        return;
    }
    while (any_grows(r) && (!w->steps_run || (pays && can_beat(w, best_pace(w, 0, lengths))))) {
        draft_run run = r->extend(r->context);
        double spent = run.rows ? costs_learn_drafting(&t->costs, run.rows, run.us) : 0;
        t->credit -= pays ? 0 : (float)spent;
        w->draft_cost = costs_of_drafting(&t->costs, 1, 0);
        w->steps_run++;
        t->idle_rounds = 0;
    }
}

static bool is_usual(int rows, int replies)
{
    return USUAL_WIDTHS >> rows & 1 || (replies > 1 && rows % replies == 0);
}

void tuner_plan(tuner *t, const draft_round *r)
{
    if (t->settings.is_fixed) {
        plan_fixed(t, r);
        return;
    }
    int lengths[MAX_DRAFT] = {0};
    int widest = costs_begin(&t->costs, r->count, r->depth);
    if (widest > r->count) {
        widest = MAX(widest, r->count + t->settings.least);
        widest = MIN(widest, MIN(r->rows, r->count * (1 + t->settings.most)));
        weighing w = {t, r, .draft_cost = costs_of_drafting(&t->costs, 1, 0)};
        for (int rows = r->count + 1; rows <= widest; rows++)
            w.step_costs[rows] = is_usual(rows, r->count) || rows == widest ? costs_of_step(&t->costs, rows) : 0;
        if (r->extend)
            run_model(t, &w);
        best_pace(&w, 0, lengths);
    }
    for (int i = 0; i < r->count; i++)
        r->offers[i].verified = lengths[i];
}

void tuner_learn_step(tuner *t, step_timing step)
{
    if (t->settings.is_fixed)
        return;
    costs_learn_step(&t->costs, step);
    t->idle_rounds = MIN(t->idle_rounds + 1, ROUNDS_BETWEEN_TRIALS);
    odds_age(&t->odds);
    t->credit = MIN(t->credit + CREDIT_PER_ROUND, MOST_CREDIT);
}
