/* The shader backend as the engine sees it, and the life of a program. */
#include "backend/shader/tiers.h"

#include "backend/shader/shaders/rows_args.h"
#include "base/module.h"
#include "base/thread.h"

#include <stdlib.h>
#include <string.h>

enum {
    PROMPT_ROWS = 512,
    CARD_WORK_FACTOR = 8, /* a card takes this much more in one list, since each list costs time to record */
};

extern const shader shader_sweep;

static void discard(program *p)
{
    if (!p)
        return;
    transfer_finish(&p->owner->transfer, NULL);
    if (p->tiers)
        tiers_detach(p);
    program_forget_runs(p);
    for (int i = 0; i < MOST_BUFFERS; i++)
        buffer_close(p->buffers[i]);
    buffer_close(p->message);
    buffer_close(p->reply);
    device_store_pipelines(p->owner->device);
    arena_free(&p->memory);
    free(p);
}

static bool measure(backend *b, const plan *steps, const program_limits *limits, memory_need *need, error *err)
{
    program p = {.owner = (shader_backend *)b, .plan = steps, .limits = *limits};
    bool done = program_lay_out(&p, err);
    *need = p.need;
    arena_free(&p.memory);
    return done;
}

static bool clear(device *d, range what, error *err)
{
    command_list *list = list_open(d, QUEUE_MAIN, 0);
    list_clear(list, what);
    list_end(list);
    list_submit(list);
    list_close(list);
    return device_is_well(d, err);
}

static bool allocate(program *p, error *err)
{
    device *d = p->owner->device;
    for (int pool = 0; pool < p->plan->pool_count; pool++)
        if (!(p->known_tables[pool] = arena_alloc(&p->memory, 1, p->tables[pool].bytes)))
            return FAIL_NO_MEMORY(err);
    p->output_row = arena_alloc(&p->memory, (size_t)p->plan->outputs[0].width, sizeof(float));
    if (!p->output_row)
        return FAIL_NO_MEMORY(err);
    for (int i = 0; i < p->buffer_count; i++) {
        p->buffers[i] = buffer_open(d, MEMORY_DEVICE, p->buffer_bytes[i], err);
        if (!p->buffers[i] || !clear(d, (range){p->buffers[i], 0, p->buffer_bytes[i]}, err))
            return false;
    }
    p->message = buffer_open(d, MEMORY_HOST, program_message_at(p, p->plan->later_phases + 1), err);
    p->reply = p->message ? buffer_open(d, MEMORY_HOST, MAX(p->reply_bytes, (size_t)RANGE_ALIGNMENT), err) : NULL;
    return p->reply != NULL;
}

static bool tune(program *p, error *err)
{
    bool done = tuner_tune(&p->owner->tuner, p, err);
    for (int i = 0; done && p->run_count && i < p->plan->cache_count; i++)
        for (int bank = 0; done && bank < p->caches[i].count; bank++)
            done = clear(p->owner->device, program_range(p, p->caches[i].places[bank]), err);
    device_store_pipelines(p->owner->device);
    return done;
}

static program *compile(backend *b, const plan *steps, const program_limits *limits, progress report, error *err)
{
    program *p = malloc(sizeof *p);
    if (!p) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    *p = (program){.owner = (shader_backend *)b, .plan = steps, .limits = *limits};
    if (program_lay_out(p, err) && allocate(p, err) && program_upload(p, report, err) &&
        (!p->tiers || tiers_attach(p, report, err)) && tune(p, err))
        return p;
    discard(p);
    return NULL;
}

static bool read_bandwidth(backend *b, double *bytes_per_second, error *err)
{
    enum { SWEEPS = 8, THREADS = 256, GROUP_BYTES = 128 << 10, MOST_BYTES = 1 << 30 };
    const shader_backend *own = (shader_backend *)b;
    size_t most = MIN(MIN((size_t)MOST_BYTES, own->traits.most_range_bytes), device_free_bytes(own->device) / 2);
    int groups = (int)MAX(most / GROUP_BYTES, 1);
    range all = {.bytes = (size_t)groups * GROUP_BYTES};
    all.buffer = buffer_open(own->device, MEMORY_DEVICE, all.bytes + RANGE_ALIGNMENT, err);
    if (!all.buffer)
        return false;
    struct sweep_args args = {GROUP_BYTES / 16};
    command_list *list = clear(own->device, all, err) ? list_open(own->device, QUEUE_MAIN, 0) : NULL;
    for (int i = 0; i < SWEEPS; i++) {
        list_dispatch(list, &(device_dispatch){{&shader_sweep, shader_sweep.builds, THREADS, 1},
                                               {groups, 1, 1},
                                               {all, {all.buffer, all.bytes, RANGE_ALIGNMENT}},
                                               .args = &args,
                                               .args_bytes = sizeof args});
        list_barrier(list);
    }
    list_end(list);
    int64_t best_us = INT64_MAX;
    for (int attempt = 0; attempt < 3; attempt++) {
        int64_t start_us = clock_us();
        list_submit(list);
        list_wait(list);
        int64_t took_us = clock_us() - start_us;
        best_us = MIN(best_us, MAX(took_us, 1));
    }
    list_close(list);
    buffer_close(all.buffer);
    *bytes_per_second = (double)all.bytes * SWEEPS * 1e6 / (double)best_us;
    return device_is_well(own->device, err);
}

/* A driver may drop a list that has no command. */
static bool beat(backend *b, error *err)
{
    shader_backend *own = (shader_backend *)b;
    if (!own->pulse)
        own->pulse = buffer_open(own->device, MEMORY_DEVICE, RANGE_ALIGNMENT, err);
    return own->pulse && clear(own->device, (range){own->pulse, 0, RANGE_ALIGNMENT}, err);
}

static size_t excess_bytes(backend *b)
{
    return device_excess_bytes(((shader_backend *)b)->device);
}

static void close_backend(backend *b)
{
    shader_backend *own = (shader_backend *)b;
    if (!own)
        return;
    tuner_close(&own->tuner);
    transfer_close(&own->transfer);
    buffer_close(own->pulse);
    if (!own->is_twin)
        device_close(own->device);
    free(own);
}

/* All but the first are for finding faults, in the shaders or in a driver. */
typedef struct variant {
    const char *name;
    unsigned needs, without; /* features */
    tuning_mode tuning;
    bool cuts_small;
    const char *own_cases;
} variant;

#define BUT_FOR_RARE_TYPES                                                                                             \
    "/F16/,/Q4_K/,/Q8_0/,/norm-glu,route/,attend/,delta/,short_conv/,tiers/,gather/,layer/,"                           \
    "trellis/experts/,exact/trellis/,trellis/project/many"

static const variant variants[] = {
    {"best"},
    {"untuned", .tuning = TUNING_NEVER, .own_cases = "layer/"},
    {"no-matrix", FEATURE_MATRIX, FEATURE_MATRIX},
    {"no-half", FEATURE_HALF, FEATURE_HALF | FEATURE_MATRIX, .own_cases = "layer/"},
    {"no-dot", FEATURE_DOT, FEATURE_DOT},
    {"no-subgroups", FEATURE_SUBGROUPS, FEATURE_SUBGROUPS | FEATURE_MATRIX},
    {"plain", .without = ~0u},
    {"awkward", .tuning = TUNING_VARIOUS, .cuts_small = true, .own_cases = BUT_FOR_RARE_TYPES},
    {"tuned", .tuning = TUNING_ALWAYS, .own_cases = "project/Q4_K/norm-glu,experts/Q8_0/,F16/prompt,size=128/prompt"},
};

static const char *variant_name(int device_index, int index)
{
    for (const variant *v = variants; v < variants + COUNT_OF(variants); v++)
        if (!(v->needs & ~device_features(device_index)) && index-- == 0)
            return v->name;
    return NULL;
}

static backend *open_twin(backend *b, const char *name, error *err);

/* All but the device. */
static shader_backend *begin_backend(const char *name, error *err)
{
    const variant *v = variants;
    while (name && v < variants + COUNT_OF(variants) && strcmp(v->name, name) != 0)
        v++;
    if (v == variants + COUNT_OF(variants)) {
        error_set(err, HEARTH_INVALID, "the GPU has no kernels named '%s'", name);
        return NULL;
    }
    shader_backend *own = malloc(sizeof *own);
    if (!own) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    *own = (shader_backend){.base = {.exact_rows = EXACT_ROWS,
                                     .prompt_rows = PROMPT_ROWS,
                                     .abilities = ALL_ABILITIES & ~ABILITY_LOOKUP,
                                     .own_cases = v->own_cases,
                                     .measure = measure,
                                     .compile = compile,
                                     .run = program_run,
                                     .read_output = program_read_output,
                                     .copy_cache = program_copy_cache,
                                     .discard = discard,
                                     .read_bandwidth = read_bandwidth,
                                     .beat = beat,
                                     .excess_bytes = excess_bytes,
                                     .open_twin = open_twin,
                                     .close = close_backend},
                            .variant = v,
                            .cuts_small = v->cuts_small,
                            .transfer.always_stages = v->cuts_small};
    return own;
}

static backend *finish_backend(shader_backend *own, error *err)
{
    if (!own->device || !transfer_open(&own->transfer, own->device, QUEUE_MAIN, err)) {
        close_backend(&own->base);
        return NULL;
    }
    const variant *v = own->variant;
    own->traits.features &= ~v->without;
    if (!(own->traits.features & FEATURE_SUBGROUPS))
        own->traits.subgroup = own->traits.least_subgroup = own->traits.most_subgroup = 1;
    own->base.int8_activations = own->traits.features & FEATURE_DOT;
    own->most_list_work = v->cuts_small ? 1e5 : MOST_WORK * (own->base.device.shares_ram ? 1 : CARD_WORK_FACTOR);
    own->base.most_expert_bytes = tiers_most_bytes(&own->traits);
    const device_traits *t = &own->traits;
    bool is_worth_timing = v->tuning != TUNING_LARGE || (t->has_clock && !t->is_software && !t->compiles_slowly);
    tuner_open(&own->tuner, &own->traits, is_worth_timing ? v->tuning : TUNING_NEVER);
    return &own->base;
}

static backend *open_twin(backend *b, const char *name, error *err)
{
    const shader_backend *first = (shader_backend *)b;
    shader_backend *own = begin_backend(name ? name : first->variant->name, err);
    if (!own)
        return NULL;
    own->base.device = b->device;
    own->device = first->device;
    own->traits = first->traits;
    own->is_twin = true;
    device_share(own->device);
    return finish_backend(own, err);
}

static backend *open_backend(const backend_options *options, error *err)
{
    shader_backend *own = begin_backend(options->variant, err);
    if (!own)
        return NULL;
    own->notify = options->notify;
    own->device = device_open(options->index, ~own->variant->without, &own->base.device, &own->traits, err);
    if (own->device && own->traits.advice && own->notify)
        own->notify(own->traits.advice);
    return finish_backend(own, err);
}

MODULE_EXPORT
const backend_kind hearth_backend_kind = {HEARTH_VERSION, device_list, variant_name, open_backend};
