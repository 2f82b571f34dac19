#include "experts/replay.h"

#include "base/random.h"
#include "experts/tier_parts.h"

#include <math.h>
#include <stdlib.h>

/* ---- Invented traces ---- */

enum { ECHO_TOKENS = 4 };

static double random_normal(uint64_t *seed)
{
    return sqrt(-2 * log(1 - random_unit(seed))) * cos(6.283185307179586 * random_unit(seed));
}

/* `sums` becomes the running sum of the popularities. */
static void draw_topic(const trace *t, routing_habits *habits, const double *lasting, double *sums)
{
    for (int e = 0; e < t->experts; e++)
        sums[e] = (e ? sums[e - 1] : 0) + exp(habits->skew * sqrt(0.5) * (lasting[e] + random_normal(&habits->seed)));
}

static int draw_expert(const trace *t, const double *sums, uint64_t *seed)
{
    double mark = random_unit(seed) * sums[t->experts - 1];
    int low = 0;
    for (int high = t->experts - 1; low < high;) {
        int middle = (low + high) / 2;
        if (sums[middle] > mark)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static uint16_t *choices_of(const trace *t, int token, int layer)
{
    return t->choices + ((size_t)token * (size_t)t->layers + (size_t)layer) * (size_t)t->used;
}

static void draw_token(const trace *t, int token, int layer, const double *sums, routing_habits *habits)
{
    uint16_t *chosen = choices_of(t, token, layer);
    for (int count = 0; count < t->used;) {
        int earlier = token - 1 - (int)(random_bits(&habits->seed) % ECHO_TOKENS);
        chosen[count] = earlier >= 0 && random_unit(&habits->seed) < habits->echo
                            ? choices_of(t, earlier, layer)[random_bits(&habits->seed) % (uint64_t)t->used]
                            : (uint16_t)draw_expert(t, sums, &habits->seed);
        int same = 0;
        while (chosen[same] != chosen[count])
            same++;
        count += same == count;
    }
}

bool trace_invent(trace *t, routing_habits habits)
{
    t->choices = calloc((size_t)t->tokens * (size_t)t->layers, (size_t)t->used * sizeof *t->choices);
    double *lasting = calloc((size_t)t->experts, 2 * sizeof *lasting);
    bool ok = t->choices && lasting;
    for (int layer = 0; ok && layer < t->layers; layer++) {
        double *sums = lasting + t->experts;
        for (int e = 0; e < t->experts; e++)
            lasting[e] = random_normal(&habits.seed);
        for (int token = 0; token < t->tokens; token++) {
            if (token % habits.topic_tokens == 0)
                draw_topic(t, &habits, lasting, sums);
            draw_token(t, token, layer, sums, &habits);
        }
    }
    free(lasting);
    return ok;
}

/* ---- The caches. Each counts from use `counted_from` on ---- */

typedef struct replaying {
    const trace *trace;
    int opening, slots, experts;
    int uses, counted_from;
    arena memory;
    uint64_t hits, fills;
} replaying;

static int id_at(const replaying *r, int use)
{
    const trace *t = r->trace;
    return use / t->used % t->layers * t->experts + t->choices[use];
}

static void tally(replaying *r, int use, bool hit, bool fill)
{
    r->hits += hit && use >= r->counted_from;
    r->fills += fill && use >= r->counted_from;
}

/* The oldest expert is the first in the trace whose use there is still its last. */
static bool replay_lru(replaying *r)
{
    int *last_use = arena_alloc(&r->memory, (size_t)r->experts, sizeof *last_use); /* plus one; 0 if not cached */
    for (int use = 0, oldest = 0, cached = 0; last_use && use < r->uses; use++) {
        bool hit = last_use[id_at(r, use)];
        tally(r, use, hit, !hit);
        last_use[id_at(r, use)] = use + 1;
        for (cached += !hit; cached > r->slots; oldest++) {
            if (last_use[id_at(r, oldest)] == oldest + 1) {
                last_use[id_at(r, oldest)] = 0;
                cached--;
            }
        }
    }
    return last_use != NULL;
}

static bool replay_frozen(replaying *r)
{
    int *counts = arena_alloc(&r->memory, (size_t)r->experts, sizeof *counts); /* -1 once it is chosen */
    if (!counts)
        return false;
    for (int use = 0; use < r->counted_from; use++)
        counts[id_at(r, use)]++;
    for (int chosen = 0, count = r->opening; count >= 0; count--) {
        for (int id = 0; id < r->experts && chosen < r->slots; id++) {
            chosen += counts[id] == count;
            counts[id] = counts[id] == count ? -1 : counts[id];
        }
    }
    for (int use = 0; use < r->uses; use++)
        tally(r, use, counts[id_at(r, use)] < 0, false);
    return true;
}

/* A cached expert is known by its next use: a bit in `awaited`. Uses past the end stand for "never". */
static bool replay_belady(replaying *r)
{
    int *next = arena_alloc(&r->memory, (size_t)r->uses, sizeof *next);
    int *soonest = arena_alloc(&r->memory, (size_t)r->experts, sizeof *soonest);
    uint64_t *awaited = arena_alloc(&r->memory, (size_t)(r->uses + r->experts) / 64 + 1, sizeof *awaited);
    if (!next || !soonest || !awaited)
        return false;
    for (int use = r->uses - 1; use >= 0; use--) {
        int id = id_at(r, use);
        next[use] = soonest[id] ? soonest[id] : r->uses + id;
        soonest[id] = use;
    }
    for (int use = 0, cached = 0, top = 0; use < r->uses; use++) {
        bool hit = awaited[use / 64] >> use % 64 & 1;
        awaited[next[use] / 64] |= (uint64_t)1 << next[use] % 64;
        top = MAX(top, next[use] / 64);
        int farthest = -1;
        if (!hit && cached == r->slots) {
            while (!awaited[top])
                top--;
            farthest = top * 64 + 63 - __builtin_clzll(awaited[top]);
            awaited[top] &= ~((uint64_t)1 << farthest % 64);
        }
        cached += !hit && farthest < 0;
        tally(r, use, hit, !hit && farthest != next[use] && next[use] < r->uses);
    }
    return true;
}

/* ---- The tiers, over experts of one value each and a device that keeps nothing ---- */

static bool pin_nothing(expert_device *d, void *memory, size_t byte_count, error *err)
{
    (void)d, (void)memory, (void)byte_count, (void)err;
    return true;
}

static void unpin_nothing(expert_device *d, void *memory)
{
    (void)d, (void)memory;
}

static bool copy_nothing(expert_device *d, int layer, expert_slot slot, const expert_address *host, bool to_device,
                         error *err)
{
    (void)d, (void)layer, (void)slot, (void)host, (void)to_device, (void)err;
    return true;
}

static void point_nowhere(expert_device *d, int layer, int expert, expert_slot slot)
{
    (void)d, (void)layer, (void)expert, (void)slot;
}

static void play_token(expert_tiers *tiers, const trace *t, int token)
{
    expert_source *s = tiers_source(tiers);
    s->begin(s, false);
    for (int layer = 0; layer < t->layers; layer++) {
        expert_use uses[MAX_EXPERTS];
        for (int i = 0; i < t->used; i++)
            uses[i] = (expert_use){choices_of(t, token, layer)[i], 1};
        s->note(s, layer, uses, t->used);
    }
    s->end(s);
    for (mover *m = tiers->device.mover; m && mover_pending(m); device_collect(tiers))
        mover_wait(m, PATIENCE_US);
}

static bool replay_tiers(replaying *r, error *err)
{
    const trace *t = r->trace;
    weight part = {"part", QUANT_F32, 1, 1, t->experts, 0, &(float){0}};
    step *steps = arena_alloc(&r->memory, (size_t)t->layers, sizeof *steps);
    if (!steps)
        return FAIL_NO_MEMORY(err);
    for (int i = 0; i < t->layers; i++)
        steps[i] =
            (step){.kind = STEP_EXPERTS, .experts = {.routes.width = 2 * t->used, .routed = {&part, &part, &part}}};
    plan p = {.steps = steps, .step_count = t->layers};
    expert_tiers *tiers = tiers_open(&(tier_options){.plan = &p, .host_bytes = SIZE_MAX}, err);
    if (!tiers)
        return false;
    expert_region region = {(size_t)r->slots * expert_slot_at(&steps->experts.routed, EXPERT_PARTS), -1};
    expert_device device = {&region, 1, pin_nothing, unpin_nothing, copy_nothing, point_nowhere};
    expert_source *s = tiers_source(tiers);
    bool ok = s->attach(s, &device, (progress){0}, err);
    tier_counts before = {0};
    for (int token = 0; ok && token < t->tokens; token++) {
        before = token == r->opening ? tiers_count(tiers) : before;
        play_token(tiers, t, token);
    }
    tier_counts after = tiers_count(tiers);
    r->hits = after.uses[TIER_DEVICE] - before.uses[TIER_DEVICE];
    r->fills = (after.filled_bytes - before.filled_bytes) / (EXPERT_PARTS * sizeof(float));
    s->detach(s);
    tiers_close(tiers);
    return ok;
}

bool replay(const trace *t, int opening, cache_policy policy, int slots, replay_result *out, error *err)
{
    static bool (*const others[POLICY_COUNT])(replaying *) = {
        [POLICY_LRU] = replay_lru, [POLICY_FROZEN] = replay_frozen, [POLICY_BELADY] = replay_belady};
    int per_token = t->layers * t->used;
    replaying r = {t, opening, slots, t->layers * t->experts, t->tokens * per_token, opening * per_token};
    bool ok = policy == POLICY_HEARTH ? replay_tiers(&r, err) : others[policy](&r) || FAIL_NO_MEMORY(err);
    arena_free(&r.memory);
    *out = (replay_result){(double)r.hits / (r.uses - r.counted_from), (double)r.fills / (t->tokens - opening)};
    return ok;
}
