/* One case of the selftest: a plan over seeded weights and inputs, and the runs to make with it.
 *
 *     trial *t = trial_begin(s, "project/%s", name);
 *     if (!t)
 *         return;
 *     value y = plan_project(t->builder, &(project_step){.in = trial_input(t, 96, 1), .w = {...}});
 *     trial_rows(t, 9);
 *     trial_end(t, y);
 *
 * If memory is short, weights are NULL and the builder has failed, so a case only passes them on. */
#pragma once

#include "backend/selftest.h"
#include "plan/builder.h"

enum { MAX_SEQUENCES = 20, MAX_TURNS = 24 };

/* A sequence's next rows. */
typedef struct piece {
    int sequence, count;
    int tentative;
    int rejected;   /* of the tentative rows, taken back after the run; the rows that replace them differ */
    bool restart;   /* from index 0, over what the sequence has left behind */
    int skip_pages; /* first repeats earlier pages this many times: a long context without the work of filling it */

    /* So many rows from `image_at` are given, see each other, and have shifts. */
    int image_at, image_rows;
    int phase; /* of the plan; pieces are in its order */
} piece;

typedef enum wanted_rows { WANT_ALL, WANT_SOME, WANT_LAST, WANT_NONE } wanted_rows;

/* One side may sit a run out: its inputs are spoiled, and afterwards it gets the other side's caches. */
typedef enum handing { HAND_NOTHING, HAND_TO_TESTED, HAND_TO_STANDARD } handing;

/* One run. */
typedef struct turn {
    piece pieces[MAX_SEQUENCES]; /* up to the first with no rows */
    wanted_rows wanted;
    bool spoiled; /* every input is NaN, and the results may be anything but invalid choices */
    bool drafts;  /* these two are as in a batch */
    int pick_among;
    bool unreadable; /* no expert can be read, which the run must report */
    handing handed;
    uint8_t *draws; /* for each row, how often its inputs were drawn again; NULL for never */
} turn;

/* Where the tested backend's routed experts come from. */
typedef enum trial_tiers { TIERS_NONE, TIERS_IN_PLACE, TIERS_WITH_CPU } trial_tiers;

typedef struct suite suite;

typedef struct trial {
    char name[128];
    backend *tested, *reference;
    arena memory;
    error err;
    plan_builder *builder;
    uint64_t seed;       /* advances as weights are made */
    uint64_t input_seed; /* with a row's sequence and index, decides its token and inputs */
    float deviations[MAX_PORTS];
    int input_count;
    turn turns[MAX_TURNS];
    int turn_count;

    /* A case may set these. */
    void (*edit_input)(float *values, int width, uint64_t *seed); /* each row of the first input */
    int vocabulary;                                               /* tokens stay below it */
    int first_position;                                           /* of index 0 */
    int pick;                                                     /* also checks this many candidates */
    bool chain;                                                   /* the steps' bounds add up */
    bool scaled;                                                  /* matrices made from now on have scales */
    bool timed;                                                   /* asks for step_us */
    int first_step, end_step;                                     /* only this part runs, if the end is not 0 */

    int pooled; /* if not 0, the last of every so many rows is wanted, whatever a turn says */

    trial_tiers tiers;

    bool shakes_first_input; /* set by the judge: jitter and new draws leave the other inputs as they are */
    bool exact;              /* set by trial_exact_rows */
    int whole_turns;         /* how many came before that */
    suite *owner;
} trial;

/* NULL if the case is not to run. */
PRINTF_LIKE(2) trial *trial_begin(suite *s, const char *name_format, ...);

/* False for the reference, which owns its experts. */
bool trial_can_tier(const suite *s);

/* A GPU refuses matrices whose inputs are not blocks of 32. */
bool trial_takes_any_size(const suite *s);
bool trial_takes_any_head(const suite *s); /* or only multiples of 16 */

/* Makes `out` an output, or the logits of the draft steps if a turn drafts. Runs the case, reports it and frees it. */
void trial_end(trial *t, value out);

/* ---- Data ---- */

/* Near a normal distribution of deviation 1. */
float trial_noise(uint64_t *seed);

/* An input whose rows have deviations around this one. */
value trial_input(trial *t, int width, float deviation);

/* The same, as columns of a wider input. */
value trial_slice(trial *t, int offset, int width, float deviation);

/* Products with these keep the deviation of their input. */
const weight *trial_matrix(trial *t, quant_type type, int inputs, int outputs);
const weight *trial_matrices(trial *t, quant_type type, int inputs, int outputs, int matrices);

/* The first or second half of the lines of each matrix, as a view with gaps. */
const weight *trial_half(trial *t, const weight *fused, int which);

/* F32, uniform between two numbers. */
const weight *trial_floats(trial *t, int length, int lines, float least, float most);
const weight *trial_bias(trial *t, int length);

/* With a gain of this length. 0 gives no norm, and -1 one without a gain whose epsilon is large enough to show. */
norm trial_norm(trial *t, int length);
rope trial_rope(trial *t, int pairs);

/* Steps through the weight types: the first from `type` on, or QUANT_TYPE_LIMIT. */
quant_type trial_type_from(int type);
const char *trial_type_name(quant_type type);

/* `inputs`, rounded up to whole blocks. */
int trial_fit(quant_type type, int inputs);

/* ---- Runs ---- */

void trial_turn(trial *t, const turn *next);
void trial_rows(trial *t, int count);

/* Runs of 1, 9 and 40 rows: one in each of the regimes that backends have kernels for. */
void trial_each_regime(trial *t);

/* Three sequences that grow in runs of many lengths, together and alone, take rows back and start again. */
void trial_history(trial *t);

/* Two sequences whose caches go from each side to the other through their stored form. */
void trial_handovers(trial *t);

/* MAX_SEQUENCES short sequences, most runs with one row of each. */
void trial_crowd(trial *t);

/* Adds runs of up to the backend's exact_rows. Instead of the reference, the case is then held to the bits that the
 * same backend gives for each of those rows in a run of its own, without any that were taken back. */
void trial_exact_rows(trial *t);

/* ---- The cases ---- */

void cases_dense(suite *s);
void cases_mixture(suite *s);
void cases_attention(suite *s);
void cases_recurrent(suite *s);
void cases_streams(suite *s);
void cases_sparse(suite *s);
void cases_images(suite *s);
void cases_layers(suite *s);
void cases_trellis(suite *s);
