/* Turns a plan's steps into dispatches, for one shape of run. Names no graphics API. The same code sizes the buffers,
 * in dry runs, where ranges have no buffer and nothing is recorded. */
#pragma once

#include "backend/shader/device.h"
#include "plan/run_shape.h"

#include <assert.h>

enum {
    EXACT_ROWS = 16,     /* up to here, a row's bits must not depend on the rows beside it */
    WEIGHT_SLACK = 1280, /* zero bytes that can be read after each bank of a weight and each part of an expert */
    BANK_LINES = 256,    /* a matrix that is larger than a range is cut at multiples of this many lines */
};

/* The multiply-adds that the slowest GPU does well within a driver's time-out. A dispatch with more must be cut. */
#define MOST_WORK 6e10

typedef struct recording recording;

typedef struct dispatcher {
    const plan *plan;
    const program_limits *limits;
    const device_traits *device;
    run_shape shape;
    int step, rows; /* the current step, and how many rows it has: at least 1 */
    const program *program;
    recording *recording;
} dispatcher;

/* ---- Operands ---- */

/* Something that may be larger than a range. Unit u is in ranges[u / units_per_bank], at u % units_per_bank units. */
typedef struct banks {
    range ranges[MOST_BANKS];
    int count, units_per_bank;
} banks;

/* Every value is floats: column c of row r is number r * pitch + offset + c of the range. The pitch is a multiple of
 * 4, and what lies between the rows may hold anything. */
typedef struct floats {
    range range;
    int offset, pitch;
} floats;

static inline int float_pitch(int width)
{
    return ROUND_UP(width, 4);
}

static inline range range_part(range whole, size_t at, size_t byte_count)
{
    assert(at + byte_count <= whole.bytes);
    return (range){whole.buffer, whole.at + at, byte_count};
}

static inline range range_from(range whole, size_t at)
{
    return range_part(whole, at, whole.bytes - at);
}

floats floats_of(const dispatcher *d, value v); /* all zeros for none */

/* Room until the end of the step. Dry runs have 1, 2, 4, 8, 16, 32, ... and the most rows, with one span and with the
 * most, at the least and the greatest depth. No other run may need more in all than the largest of those. */
range take_scratch(dispatcher *d, size_t byte_count);
floats take_floats(dispatcher *d, int rows, int width);

/* Weights have the file's layout, without gaps between matrices. Routed experts and embedding tables are not here.
 * Only the matrices of a project step can have more than one bank. */
range weight_range(const dispatcher *d, const weight *w); /* none for NULL */
banks weight_banks(const dispatcher *d, const weight *w); /* a unit is a line */
range scales_range(const dispatcher *d, const weight *w); /* a float for each matrix, also of routed experts; or none */

/* Of a trellis weight, as it has them; also of routed experts. */
range in_scales_range(const dispatcher *d, const weight *w);
range out_scales_range(const dispatcher *d, const weight *w);

/* Routed expert e is at byte table[e].y of bank table[e].x, both ints, and its parts at expert_slot_at from there.
 * Only the entries of the experts that the run's routes name are valid. */
range expert_table(const dispatcher *d, const experts_step *s);
banks expert_banks(const dispatcher *d, const experts_step *s);
int absent_experts_bank(const dispatcher *d); /* an expert that is not on the device is zeros at its start; or -1 */

/* The tables of quant/codebooks.h, one after another: iq1, iq2_xxs, iq2_xs, iq2_s, iq3_xxs, iq3_s. */
range codebooks_range(const dispatcher *d);

/* A unit is a page or a sequence, of cache_unit_bytes. A ring has one bank. All start as zeros. */
banks cache_banks(const dispatcher *d, const cache *c);

range rows_range(const dispatcher *d);            /* of `row` */
range spans_range(const dispatcher *d);           /* of `span` */
range pages_range(const dispatcher *d, int pool); /* batch.pages[pool] */

/* ---- Dispatches ---- */

typedef struct dispatch_call {
    const shader *shader; /* shaders/NAME.comp is `extern const shader shader_NAME` */
    unsigned without;     /* takes its last build that needs none of these features, and none that the device lacks */
    int grid[3];          /* a 0 counts as 1; each at most MOST_GRID_SIDE */
    int threads;          /* a multiple of 64 */
    int subgroup;         /* one of the device's sizes, also for a build without subgroups; or 0 */
    int constants[MOST_CONSTANTS];

    /* By slot, as the shader declares them. A barrier goes before a dispatch only if these conflict with those of one
     * since the last barrier. A slot is in one list, or in none if the shader will not touch it. */
    range reads[SLOTS], writes[SLOTS];
    const banks *banks;
    bool writes_banks;

    double work; /* roughly its multiply-adds, where those can be many */
} dispatch_call;

void dispatch(dispatcher *d, const dispatch_call *call, const void *args, size_t args_bytes);
#define DISPATCH(d, args, ...) dispatch(d, &(dispatch_call){__VA_ARGS__}, &(args), sizeof(args))

/* A question for the tuner, which times the step with each answer when a model is loaded, and stores the fastest. */
typedef struct choice {
    const char *name; /* without spaces; change it when the answers change their meaning */
    int key[6];       /* what the answer may depend on. If it affects bits, not the rows up to EXACT_ROWS */
    int count;        /* at most 16. Each must work; 0 is taken where nothing has been timed */
} choice;

/* Timing runs have 1 row, a prompt's, and 4, 16, 2, 8 and 64; a question is timed in the first that asks it.
 * A step's scratch may depend on one of its choices at most. */
int choose(dispatcher *d, const choice *question);

/* ---- What each kind of step provides; steps.c has the table. A check refuses what its dispatch cannot do ---- */

typedef bool step_check(const device_traits *traits, const step *s, error *err);
typedef void step_dispatch(dispatcher *d, const step *s);

step_check check_project, check_route, check_experts, check_attend, check_delta, check_merge, check_spread;
step_check check_compress, check_select, check_sparse_attend;
step_dispatch dispatch_project, dispatch_route, dispatch_experts;
step_dispatch dispatch_attend, dispatch_delta, dispatch_short_conv, dispatch_join;
step_dispatch dispatch_merge, dispatch_spread, dispatch_inject;
step_dispatch dispatch_compress, dispatch_select, dispatch_sparse_attend;

/* A route and the experts step after it, which alone reads its result. */
void dispatch_routed_experts(dispatcher *d, const step *route);

/* ---- Caches (caches.c) ---- */

size_t cache_unit_bytes(const plan *p, const cache *c); /* a multiple of 16 */
bool program_copy_cache(program *p, const cache_copy *copy, error *err);

/* For that. Copies between the host and bytes [at, at + byte_count) of a unit, and waits if the host is written. */
const cache *program_cache(const program *p, int index);
bool program_exchange(program *p, const cache_copy *copy, size_t at, void *host, size_t byte_count, error *err);
