/* A plan: a flat list of steps over numbered values, for any number of rows. Built once, then only read. */
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "plan/batch.h"
#include "plan/step.h"

typedef struct value_info {
    int width;
    bool wanted_only;
    bool only_given; /* nothing but embed steps reads it, and only for rows that are given */
    int phase;
    int born;     /* the first step that writes it; -1 for an input; step_count if this plan does not use it */
    int last_use; /* the last step that reads it, at least `born`; step_count for an output */
} value_info;

enum { MAX_PHASES = 4 };

typedef struct plan {
    const step *steps;
    int step_count;
    int draft_steps;          /* the last ones, which run apart: see plan_steps_run */
    const value_info *values; /* by id; entry 0 is unused */
    int value_count;
    const weight *const *weights; /* each that a step names, once, in order of first use */
    int weight_count;
    const cache *const *caches; /* likewise */
    int cache_count;
    value inputs[MAX_PORTS], outputs[MAX_PORTS]; /* whole values */
    int input_count, output_count;
    int pool_windows[MAX_POOLS];
    int pool_count;

    /* One run goes through every phase, each with a batch of its own, and nothing comes back in between. Phases share
     * weights and caches, but no value except an embed's `given`. Outputs are of the last. A plan with several has no
     * draft steps or routed experts, and is not cut into parts. */
    int later_phases;
    int phase_ends[MAX_PHASES]; /* of all but the last, which plan_phase_steps supplies */
} plan;

typedef struct step_range {
    int first, end;
} step_range;

/* A plan with an MTP block has two kinds of run. They share weights, caches and the output, but no other value. */
static inline step_range plan_steps_run(const plan *p, bool drafts)
{
    int first_draft = p->step_count - p->draft_steps;
    return drafts ? (step_range){first_draft, p->step_count} : (step_range){0, first_draft};
}

static inline step_range plan_phase_steps(const plan *p, int phase, bool drafts)
{
    step_range all = plan_steps_run(p, drafts);
    return (step_range){phase ? p->phase_ends[phase - 1] : all.first,
                        phase < p->later_phases ? p->phase_ends[phase] : all.end};
}

/* Whether that phase's batch brings input `index`. */
static inline bool plan_reads_input(const plan *p, int index, int phase, bool drafts)
{
    return !drafts && p->values[p->inputs[index].id].phase == phase;
}

/* The last steps of a run that drafts nothing, after every output is written. They only keep caches up to date, as for
 * an MTP block, so no result has to wait for them. May be empty. */
step_range plan_upkeep(const plan *p);

enum { MAX_STEP_PARTS = 16 };

/* What a step reads. An entry may repeat. */
typedef struct step_parts {
    value values[MAX_STEP_PARTS];
    const weight *weights[MAX_STEP_PARTS];
    const cache *caches[2];
    int value_count, weight_count, cache_count;
} step_parts;

step_parts step_list_parts(const step *s);
const char *step_name(step_kind kind);

/* What not every backend runs. */
enum {
    ABILITY_CAPPED_GLU = 1,
    ABILITY_HASH_ROUTES = 2, /* by_token, and SCORE_ROOT_SOFTPLUS */
    ABILITY_KDA = 4,         /* the options of `delta` */
    ABILITY_STREAMS = 8,
    ABILITY_LOOKUP = 16,
    ABILITY_SPARSE = 32,
    ABILITY_IMAGES = 64, /* adjust, pooling, phases, and all that rows have beyond text's needs */
    ALL_ABILITIES = 127,
    ABILITY_NAMES_BYTES = 160,
};

unsigned step_abilities(const step *s);

/* For a message: "residual streams, sparse attention". */
void name_abilities(unsigned abilities, char names[ABILITY_NAMES_BYTES]);

/* The weights that one row reads in this step: of experts only those used, of a table one line. */
size_t step_weight_bytes(const step *s);

/* The memory that `w` takes while the plan runs: none for a lookup's table, of which the system reads single pages. */
size_t plan_held_bytes(const plan *p, const weight *w);

/* Where `w` or `c` stands in the plan's list, which must hold it. */
int plan_weight_index(const plan *p, const weight *w);
int plan_cache_index(const plan *p, const cache *c);

/* Places the values in one buffer, so that two share bytes only if one's last use is before the other's birth.
 * Given bytes[id], fills offsets[id] with multiples of 256 and sets the total. False if memory is short. */
bool plan_place_values(const plan *p, const size_t *value_bytes, size_t *offsets, size_t *total_bytes);

/* Steps [first, end) as a plan of their own, in `memory`, with the same value ids and pools. Values that are live
 * at a cut become outputs of the part before it and inputs of the part after, in the same order.
 * No cut lies among the draft steps. Fails if a cut parts a cache from one of its users. */
const plan *plan_part(const plan *p, int first, int end, arena *memory, error *err);
