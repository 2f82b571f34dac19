/* The shader backend's own view of a device and of a compiled plan. */
#pragma once

#include "backend/shader/dispatch.h"
#include "backend/shader/transfer.h"
#include "backend/shader/tuner.h"

typedef struct shader_backend {
    backend base;
    device *device;
    device_traits traits;
    const struct variant *variant;
    bool is_twin;    /* it borrows the device */
    bool cuts_small; /* for tests: banks and lists are cut where nothing demands it */
    double most_list_work;
    buffer *pulse; /* what a heartbeat clears; NULL before the first */
    transfer transfer;
    tuner tuner;
    void (*notify)(const char *line); /* as in backend_options */
} shader_backend;

/* A range, before there are buffers. */
typedef struct place {
    int buffer; /* among the program's */
    size_t at, bytes;
} place;

typedef struct placed_banks {
    place places[MOST_BANKS];
    int count, units_per_bank;
} placed_banks;

typedef struct bank_request {
    const char *what; /* for messages */
    size_t units, unit_bytes, slack_bytes;
    int grain; /* a bank has a multiple of this many units; 0 if there can be only one */
} bank_request;

typedef struct placed_weight {
    placed_banks lines; /* none for routed experts and embedding tables */
    place scales, in_scales, out_scales;
} placed_weight;

/* The routed experts of one step. */
typedef struct expert_layer {
    const step *step;
    int experts;
    size_t slot_bytes;
    placed_banks slots;
    place table;
} expert_layer;

/* An entry of such a table. */
typedef struct expert_entry {
    int32_t bank, at;
} expert_entry;

/* Where the parts of a batch lie in the message that starts a run, and the results in its reply. The device keeps a
 * copy of the message's head. */
typedef struct message_layout {
    size_t spans_at, wanted_at, head_bytes;
    size_t inputs_at[MAX_PORTS];
    size_t embedded_at; /* the result of each embed step, one after another */
    size_t bytes;
    size_t outputs_at[MAX_PORTS], reply_bytes;
} message_layout;

/* What the host does before it submits a segment: see tiers.h. */
typedef enum segment_start { AT_ONCE, AS_A_GUESS, AFTER_ANSWER, AFTER_EXPERTS } segment_start;

/* A run is cut where it could outlast a driver's time-out, and where the host must act. */
typedef struct segment {
    command_list *list;
    int first_step, end_step; /* that it has stamps for, if the run is profiled */
    segment_start start;
    bool is_left_out; /* of the latest run */
} segment;

typedef struct recorded_run {
    run_shape shape;
    bytes segments;
    uint64_t last_use;
} recorded_run;

enum { MOST_BUFFERS = 1024, MOST_RECORDED = 48 };

typedef struct shader_tiers shader_tiers;

struct program {
    shader_backend *owner;
    const plan *plan;
    program_limits limits;
    arena memory;
    memory_need need;

    size_t buffer_bytes[MOST_BUFFERS], placed_bytes;
    int buffer_count;
    placed_weight *weights;
    expert_layer *layers;
    int layer_count;
    shader_tiers *tiers; /* NULL if the program owns its experts */
    size_t guest_bytes;
    placed_banks *caches;
    place *values;
    place codebooks, head, scratch, tables[MAX_POOLS];
    size_t message_bytes, reply_bytes;

    /* Nothing below exists while the program is only measured. */
    buffer *buffers[MOST_BUFFERS], *message, *reply;
    int32_t *known_tables[MAX_POOLS]; /* as the device has them */
    float *output_row;
    recorded_run runs[MOST_RECORDED];
    uint64_t run_count;
};

static inline range program_range(const program *p, place where)
{
    return (range){p->buffers[where.buffer], where.at, where.bytes};
}

static inline range program_unit(const program *p, const placed_banks *all, int unit, size_t unit_bytes)
{
    return range_part(program_range(p, all->places[unit / all->units_per_bank]),
                      (size_t)(unit % all->units_per_bank) * unit_bytes, unit_bytes);
}

static inline const expert_layer *program_layer(const program *p, const experts_step *s)
{
    const expert_layer *layer = p->layers;
    while (&layer->step->experts != s)
        layer++;
    return layer;
}

/* Each phase has a message of its own. */
static inline size_t program_message_at(const program *p, int phase)
{
    return (size_t)phase * p->message_bytes;
}

/* layout.c: checks that the device can run the plan, and decides where everything goes. Touches no device memory. */
bool program_lay_out(program *p, error *err);
bool program_place(program *p, size_t byte_count, const char *what, place *where, error *err);
bool program_place_banks(program *p, const bank_request *want, placed_banks *all, error *err);
message_layout layout_message(const program *p, const run_shape *shape);
size_t embedded_bytes(const step *s, int rows);

/* upload.c */
bool program_upload(program *p, progress report, error *err);

/* run.c */
run_shape program_shape_of(const batch *work, int phase);
bool program_run(program *p, const batch *work, results *out, error *err);
bool program_run_phase(program *p, const batch *work, int phase, error *err); /* alone, for the tuner */
const float *program_read_output(program *p, int wanted_row, error *err);
void program_forget_runs(program *p);

/* ---- Recording (dispatch.c, steps.c) ---- */

enum { MOST_PENDING = 96 };

struct recording {
    recorded_run *run; /* NULL in a dry run */
    bool announces;    /* a dry run that tells the device which pipelines to expect */
    message_layout message;
    size_t embedded_at;
    int dry_choice; /* in a dry run: the answer to every question, as far as it has that many; or -1 */

    size_t scratch_used, scratch_most, widest_range;
    int dispatches, longest_side, most_answers;

    segment current;
    double work;                 /* in it */
    range pending[MOST_PENDING]; /* used since the last barrier */
    bool is_written[MOST_PENDING];
    int pending_count;
};

bool steps_check(const device_traits *traits, const step *s, error *err);

/* Records a whole run, from reading its message to writing its reply. */
void steps_record(const program *p, const run_shape *shape, recording *r);

/* Rows of words, to the start of the rows of `to`: all, or the `chosen` ones. */
void dispatch_copy(dispatcher *d, floats to, floats from, range chosen, int rows, int width);

void segment_begin(dispatcher *d, int first_step);
void segment_end(dispatcher *d, int end_step);
void segment_cut(dispatcher *d, segment_start start); /* within the current step */
void segment_stamp(dispatcher *d, int index);         /* before that step */
