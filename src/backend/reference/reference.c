/* The backend's calls. Weights are read where they lie. A batch that breaks the rules of plan/batch.h is a mistake of
 * the caller's, which this backend asserts on so that tests find it. */
#include "backend/reference/reference.h"

#include "backend/reference/steps.h"
#include "base/machine.h"
#include "base/thread.h"
#include "plan/pick.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

struct program {
    const plan *plan;
    program_limits limits;
    arena memory;
    float **values;
    void **caches;
    candidate *candidates;
};

static bool (*const step_functions[STEP_KIND_COUNT])(const run_view *run, const step *s) = {
    [STEP_EMBED] = reference_embed,
    [STEP_PROJECT] = reference_project,
    [STEP_COMBINE] = reference_combine,
    [STEP_GATHER] = reference_gather,
    [STEP_ROUTE] = reference_route,
    [STEP_EXPERTS] = reference_experts,
    [STEP_ATTEND] = reference_attend,
    [STEP_DELTA] = reference_delta,
    [STEP_SHORT_CONV] = reference_short_conv,
    [STEP_JOIN] = reference_join,
    [STEP_MERGE] = reference_merge,
    [STEP_SPREAD] = reference_spread,
    [STEP_LOOKUP] = reference_lookup,
    [STEP_INJECT] = reference_inject,
    [STEP_COMPRESS] = reference_compress,
    [STEP_SELECT] = reference_select,
    [STEP_SPARSE_ATTEND] = reference_sparse_attend,
    [STEP_ADJUST] = reference_adjust,
};

/* Sizes saturate at a figure that no allocation meets and that a plan's worth of sums cannot overflow. */
static size_t times(size_t bytes, int count)
{
    const size_t most = SIZE_MAX >> 17;
    return count > 0 && bytes > most / (size_t)count ? most : bytes * (size_t)count;
}

static size_t cache_bytes(const cache *c, const program_limits *limits)
{
    if (c->kind == CACHE_PAGED)
        return times(reference_page_bytes(c), limits->pages[c->pool]);
    return times(c->kind == CACHE_RING ? reference_ring_bytes(c) : reference_matrix_bytes(c), limits->sequences);
}

static size_t candidate_bytes(const plan *p, const program_limits *limits)
{
    bool wanted_only = p->output_count && p->values[p->outputs[0].id].wanted_only;
    return times(MAX_PICK * sizeof(candidate), wanted_only ? limits->wanted : limits->rows);
}

/* Each value's offset in one buffer, or NULL. */
static size_t *place_values(const plan *p, const program_limits *limits, arena *memory, size_t *total_bytes)
{
    size_t *sizes = arena_alloc(memory, (size_t)p->value_count, sizeof *sizes);
    size_t *offsets = arena_alloc(memory, (size_t)p->value_count, sizeof *offsets);
    if (!sizes || !offsets)
        return NULL;
    for (int id = 1; id < p->value_count; id++) {
        const value_info *v = &p->values[id];
        sizes[id] = times((size_t)v->width * sizeof(float), v->wanted_only ? limits->wanted : limits->rows);
    }
    return plan_place_values(p, sizes, offsets, total_bytes) ? offsets : NULL;
}

static bool accepts(const program_limits *limits, error *err)
{
    return !limits->expert_tiers ||
           FAIL(err, HEARTH_UNSUPPORTED, "the reference device keeps no budget for experts: choose another device");
}

static bool measure(backend *b, const plan *p, const program_limits *limits, memory_need *need, error *err)
{
    (void)b;
    if (!accepts(limits, err))
        return false;
    *need = (memory_need){0};
    for (int i = 0; i < p->weight_count; i++)
        need->weight_bytes += plan_held_bytes(p, p->weights[i]);
    for (int i = 0; i < p->cache_count; i++)
        need->cache_bytes += cache_bytes(p->caches[i], limits);
    arena memory = {0};
    bool placed = place_values(p, limits, &memory, &need->buffer_bytes) != NULL;
    arena_free(&memory);
    need->buffer_bytes += candidate_bytes(p, limits);
    return placed || FAIL_NO_MEMORY(err);
}

static bool allocate(program *compiled)
{
    const plan *p = compiled->plan;
    arena *memory = &compiled->memory;
    size_t total_bytes = 0;
    const size_t *offsets = place_values(p, &compiled->limits, memory, &total_bytes);
    char *buffer = arena_alloc(memory, total_bytes, 1);
    compiled->values = arena_alloc(memory, (size_t)p->value_count, sizeof(float *));
    compiled->caches = arena_alloc(memory, (size_t)p->cache_count, sizeof(void *));
    compiled->candidates = arena_alloc(memory, candidate_bytes(p, &compiled->limits), 1);
    if (!offsets || !buffer || !compiled->values || !compiled->caches || !compiled->candidates)
        return false;
    for (int id = 1; id < p->value_count; id++)
        compiled->values[id] = (void *)(buffer + offsets[id]);
    for (int i = 0; i < p->cache_count; i++) {
        compiled->caches[i] = arena_alloc(memory, cache_bytes(p->caches[i], &compiled->limits), 1);
        if (!compiled->caches[i])
            return false;
    }
    return true;
}

static void discard(program *compiled)
{
    if (compiled)
        arena_free(&compiled->memory);
    free(compiled);
}

static program *compile(backend *b, const plan *p, const program_limits *limits, progress report, error *err)
{
    (void)b;
    if (!accepts(limits, err))
        return NULL;
    program *compiled = malloc(sizeof *compiled);
    if (compiled)
        *compiled = (program){.plan = p, .limits = *limits};
    if (!compiled || !allocate(compiled)) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory for the caches and buffers: try a smaller context");
        discard(compiled);
        return NULL;
    }
    for (int i = 0; report.advance && i < p->weight_count; i++)
        report.advance(report.context, plan_held_bytes(p, p->weights[i]));
    return compiled;
}

static void assert_valid(const batch *work, const program_limits *limits)
{
    assert(work->row_count >= 1 && work->row_count <= limits->rows && work->wanted_count <= limits->wanted);
    int covered = 0;
    for (const span *s = work->spans; s < work->spans + work->span_count; s++) {
        assert(s->first == covered && s->count >= 1);
        assert(s->replay >= 0 && s->tentative >= 0 && s->tentative <= MIN(s->count, MAX_TENTATIVE));
        const row *rows = work->rows + s->first;
        assert(rows[0].sequence >= 0 && rows[0].sequence < limits->sequences && rows[0].index >= 0);
        for (int i = 0; i < s->count; i++) {
            assert(rows[i].sequence == rows[0].sequence && rows[i].index == rows[0].index + i);
            assert(rows[i].ahead >= (i ? MAX(rows[i - 1].ahead - 1, 0) : 0) && rows[i].ahead < s->count - i);
            assert(rows[i].position < 0 || (row_position(&rows[i], 1) >= 0 && row_position(&rows[i], 2) >= 0));
        }
        for (const span *earlier = work->spans; earlier < s; earlier++)
            assert(work->rows[earlier->first].sequence != rows[0].sequence);
        covered += s->count;
    }
    assert(covered == work->row_count);
    for (int i = 0; i < work->wanted_count; i++)
        assert(work->wanted[i] >= (i ? work->wanted[i - 1] + 1 : 0) && work->wanted[i] < work->row_count);
}

static int rows_of(const plan *p, const batch *work, value v)
{
    return p->values[v.id].wanted_only ? work->wanted_count : work->row_count;
}

static bool run_step(const program *compiled, const batch *work, const step *s)
{
    arena scratch = {0};
    run_view view = {
        .plan = compiled->plan,
        .limits = &compiled->limits,
        .batch = work,
        .values = compiled->values,
        .caches = compiled->caches,
        .rows = rows_of(compiled->plan, work, s->out),
        .scratch = &scratch,
    };
    bool done = view.rows == 0 || step_functions[s->kind](&view, s);
    arena_free(&scratch);
    return done;
}

static void hand_over(const program *compiled, const batch *work, results *out)
{
    const plan *p = compiled->plan;
    *out = (results){0};
    if (!work->pick) {
        for (int i = 0; i < p->output_count; i++)
            out->outputs[i] = compiled->values[p->outputs[i].id];
        return;
    }
    value logits = p->outputs[0];
    assert(p->output_count == 1 && work->pick <= MIN(MAX_PICK, logits.width));
    for (size_t r = 0; r < (size_t)rows_of(p, work, logits); r++)
        pick_best(compiled->values[logits.id] + r * (size_t)logits.width,
                  work->pick_among ? work->pick_among : logits.width, compiled->candidates + r * (size_t)work->pick,
                  work->pick);
    out->candidates = compiled->candidates;
}

static bool run_phase(program *compiled, const batch *work, int phase, error *err)
{
    const plan *p = compiled->plan;
    assert_valid(work, &compiled->limits);
    for (int i = 0; i < p->input_count; i++) {
        value in = p->inputs[i];
        size_t count = (size_t)rows_of(p, work, in) * (size_t)in.width;
        if (count && plan_reads_input(p, i, phase, work->drafts) && work->inputs[i])
            memcpy(compiled->values[in.id], work->inputs[i], count * sizeof(float));
    }
    step_range steps = plan_phase_steps(p, phase, work->drafts);
    assert(steps.first < steps.end);
    for (int i = steps.first; i < steps.end; i++) {
        int64_t start_us = clock_us();
        if (!run_step(compiled, work, &p->steps[i]))
            return FAIL_NO_MEMORY(err);
        if (work->step_us)
            work->step_us[i] += (double)(clock_us() - start_us);
    }
    return true;
}

static bool run_program(program *compiled, const batch *work, results *out, error *err)
{
    int last = compiled->plan->later_phases;
    for (int phase = 0; phase < last; phase++, work = work->next) {
        assert(work->next && !work->pick && work->step_us == work->next->step_us);
        if (!run_phase(compiled, work, phase, err))
            return false;
    }
    assert(!work->next && !(last && work->pick));
    if (!run_phase(compiled, work, last, err))
        return false;
    hand_over(compiled, work, out);
    return true;
}

static const float *read_output(program *compiled, int wanted_row, error *err)
{
    (void)err;
    value out = compiled->plan->outputs[0];
    return compiled->values[out.id] + (size_t)wanted_row * (size_t)out.width;
}

static bool copy_cache(program *compiled, const cache_copy *copy, error *err)
{
    (void)err;
    const cache *c = compiled->plan->caches[copy->cache];
    assert(copy->unit >= 0);
    assert(copy->unit < (c->kind == CACHE_PAGED ? compiled->limits.pages[c->pool] : compiled->limits.sequences));
    static void (*const copiers[])(const cache *, void *,
                                   const cache_copy *) = {[CACHE_PAGED] = reference_copy_page,
                                                          [CACHE_RING] = reference_copy_ring,
                                                          [CACHE_MATRIX] = reference_copy_matrix};
    copiers[c->kind](c, compiled->caches[copy->cache], copy);
    return true;
}

static bool read_bandwidth(backend *b, double *bytes_per_second, error *err)
{
    (void)b;
    const size_t size = (size_t)256 << 20;
    char *memory = malloc(size);
    if (!memory)
        return FAIL_NO_MEMORY(err);
    memset(memory, 1, size);
    int64_t start_us = clock_us();
    const void *volatile found = memchr(memory, 0, size); /* volatile, so that the search is made */
    int64_t time_us = clock_us() - start_us;
    (void)found;
    free(memory);
    *bytes_per_second = (double)size * 1e6 / (double)MAX(time_us, 1);
    return true;
}

static void close_backend(backend *b)
{
    free(b);
}

static device_info describe(void)
{
    machine_resources host = machine_survey("");
    return (device_info){"reference", "plain C on one thread, for checking", host.total_bytes, host.available_bytes};
}

static int list_devices(device_info *devices, int capacity, error *why)
{
    (void)why;
    if (capacity > 0)
        devices[0] = describe();
    return capacity > 0;
}

static const char *name_variant(int device, int index)
{
    (void)device;
    return index == 0 ? "plain" : NULL;
}

static backend *open_backend(const backend_options *options, error *err)
{
    (void)options;
    backend *b = malloc(sizeof *b);
    if (!b) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    *b = (backend){
        .device = describe(),
        .abilities = ALL_ABILITIES,
        .exact_rows = 512, /* or any other number */
        .prompt_rows = 128,
        .measure = measure,
        .compile = compile,
        .run = run_program,
        .read_output = read_output,
        .copy_cache = copy_cache,
        .discard = discard,
        .read_bandwidth = read_bandwidth,
        .close = close_backend,
    };
    return b;
}

const backend_kind reference_backend_kind = {HEARTH_VERSION, list_devices, name_variant, open_backend};
