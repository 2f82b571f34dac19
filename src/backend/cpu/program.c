/* A program owns three mappings: packed weights, buffers, and caches, whose pages come as they are touched. */
#include "backend/cpu/program.h"

#include "backend/cpu/packing.h"
#include "base/machine.h"
#include "base/thread.h"
#include "plan/pick.h"

#include <stdlib.h>
#include <string.h>

enum {
    MOST_PIECES = 32,    /* in which the rows of a pick are looked through, all together */
    PIECE_LOGITS = 2048, /* the fewest that are worth a task */
};

struct program {
    const cpu_device *cpu;
    const plan *plan;
    program_limits limits;
    arena tables;
    size_t *value_offsets, value_bytes, scratch_bytes;
    carver buffers, cache_memory;
    packed_weights weights;

    float **values;    /* by id */
    void **caches;     /* as in the plan's list */
    const void **kept; /* by step */
    char *scratch;
    candidate *candidates, *finalists;
    expert_source *experts; /* NULL, or attached */
};

static const step_code *const step_codes[STEP_KIND_COUNT] = {
    [STEP_EMBED] = &cpu_embed,
    [STEP_PROJECT] = &cpu_project,
    [STEP_COMBINE] = &cpu_combine,
    [STEP_GATHER] = &cpu_gather,
    [STEP_ROUTE] = &cpu_route,
    [STEP_EXPERTS] = &cpu_experts,
    [STEP_ATTEND] = &cpu_attend,
    [STEP_DELTA] = &cpu_delta,
    [STEP_SHORT_CONV] = &cpu_short_conv,
    [STEP_JOIN] = &cpu_join,
    [STEP_MERGE] = &cpu_merge,
    [STEP_SPREAD] = &cpu_spread,
    [STEP_LOOKUP] = &cpu_lookup,
    [STEP_INJECT] = &cpu_inject,
    [STEP_COMPRESS] = &cpu_compress,
    [STEP_SELECT] = &cpu_select,
    [STEP_SPARSE_ATTEND] = &cpu_sparse_attend,
    [STEP_ADJUST] = &cpu_adjust,
};

static int most_rows(const program *self, int value_id)
{
    return self->plan->values[value_id].wanted_only ? self->limits.wanted : self->limits.rows;
}

static step_run describe_step(const program *self, int index, int rows, carver *scratch)
{
    return (step_run){.step = &self->plan->steps[index],
                      .plan = self->plan,
                      .limits = &self->limits,
                      .rows = rows,
                      .workers = MAX(self->cpu->threads, self->cpu->prompt_threads),
                      .scratch = scratch};
}

static size_t largest_scratch(const program *self)
{
    size_t bytes = 0;
    for (int i = 0; i < self->plan->step_count; i++) {
        carver scratch = {0};
        step_run run = describe_step(self, i, most_rows(self, self->plan->steps[i].out.id), &scratch);
        if (step_codes[run.step->kind]->reserve)
            step_codes[run.step->kind]->reserve(&run);
        bytes = MAX(bytes, scratch.used_bytes);
    }
    return bytes;
}

static void carve_buffers(program *self)
{
    const plan *p = self->plan;
    carver *memory = &self->buffers;
    int picked_rows = p->output_count ? most_rows(self, p->outputs[0].id) : 0;
    self->candidates = carve(memory, (size_t)picked_rows, MAX_PICK * sizeof(candidate));
    self->finalists = carve(memory, MOST_PIECES, MAX_PICK * sizeof(candidate));
    for (int i = 0; i < p->step_count; i++)
        if (step_codes[p->steps[i].kind]->keep)
            self->kept[i] = step_codes[p->steps[i].kind]->keep(&p->steps[i], memory);
    char *values = carve(memory, self->value_bytes, 1);
    for (int id = 1; values && id < p->value_count; id++)
        self->values[id] = (void *)(values + self->value_offsets[id]);
    self->scratch = carve(memory, self->scratch_bytes, 1);
}

static void carve_caches(program *self)
{
    for (int i = 0; i < self->plan->cache_count; i++) {
        const cache *c = self->plan->caches[i];
        if (c->kind == CACHE_PAGED)
            self->caches[i] = carve(&self->cache_memory, (size_t)self->limits.pages[c->pool], cpu_page_bytes(c));
        else
            self->caches[i] = carve(&self->cache_memory, (size_t)self->limits.sequences,
                                    c->kind == CACHE_RING ? cpu_ring_bytes(c) : cpu_matrix_bytes(c));
    }
}

static bool count_memory(program *self)
{
    const plan *p = self->plan;
    size_t *sizes = arena_alloc(&self->tables, (size_t)p->value_count, sizeof *sizes);
    self->value_offsets = arena_alloc(&self->tables, (size_t)p->value_count, sizeof(size_t));
    self->values = arena_alloc(&self->tables, (size_t)p->value_count, sizeof(float *));
    self->caches = arena_alloc(&self->tables, (size_t)p->cache_count, sizeof(void *));
    self->kept = arena_alloc(&self->tables, (size_t)p->step_count, sizeof(void *));
    if (!sizes || !self->value_offsets || !self->values || !self->caches || !self->kept)
        return false;
    for (int id = 1; id < p->value_count; id++)
        sizes[id] = (size_t)most_rows(self, id) * (size_t)p->values[id].width * sizeof(float);
    if (!plan_place_values(p, sizes, self->value_offsets, &self->value_bytes))
        return false;
    self->scratch_bytes = largest_scratch(self);
    carve_buffers(self);
    carve_caches(self);
    return true;
}

/* A program that knows its sizes, and has no memory yet. */
static program *outline(backend *b, const plan *p, const program_limits *limits, error *err)
{
    program *self = malloc(sizeof *self);
    if (self)
        *self = (program){.cpu = (cpu_device *)b, .plan = p, .limits = *limits};
    if (self && count_memory(self))
        return self;
    error_set(err, HEARTH_NO_MEMORY, "out of memory");
    cpu_discard(self);
    return NULL;
}

bool cpu_measure(backend *b, const plan *p, const program_limits *limits, memory_need *need, error *err)
{
    program *self = outline(b, p, limits, err);
    if (!self)
        return false;
    *need = (memory_need){.cache_bytes = self->cache_memory.used_bytes, .buffer_bytes = self->buffers.used_bytes};
    cpu_discard(self);
    return packing_measure((cpu_device *)b, p, limits->expert_tiers, &need->weight_bytes, err);
}

/* Gets the memory that `c` has counted, and carves it again. */
static bool fill_in(program *self, carver *c, machine_pages pages, void (*carve_all)(program *))
{
    if (!c->used_bytes)
        return true;
    c->base = machine_allocate(c->used_bytes, pages);
    if (!c->base)
        return false;
    c->used_bytes = 0;
    carve_all(self);
    return true;
}

static bool attach_experts(program *self, progress report, error *err)
{
    if (!self->limits.expert_tiers)
        return true;
    self->experts = self->limits.experts;
    return self->experts->attach(self->experts, NULL, report, err);
}

program *cpu_compile(backend *b, const plan *p, const program_limits *limits, progress report, error *err)
{
    program *self = outline(b, p, limits, err);
    if (!self)
        return NULL;
    if (!fill_in(self, &self->buffers, PAGES_HUGE, carve_buffers) ||
        !fill_in(self, &self->cache_memory, PAGES_GROWING, carve_caches)) {
        error_set(err, HEARTH_NO_MEMORY,
                  "out of memory for %zu MiB of caches and %zu MiB of buffers: try a smaller context or batch",
                  self->cache_memory.used_bytes >> 20, self->buffers.used_bytes >> 20);
        cpu_discard(self);
        return NULL;
    }
    if (!packing_run(self->cpu, p, limits->expert_tiers, &self->tables, report, &self->weights, err) ||
        !attach_experts(self, report, err)) {
        cpu_discard(self);
        return NULL;
    }
    return self;
}

void cpu_discard(program *compiled)
{
    if (!compiled)
        return;
    if (compiled->experts)
        compiled->experts->detach(compiled->experts);
    machine_free(compiled->buffers.base, compiled->buffers.used_bytes);
    machine_free(compiled->cache_memory.base, compiled->cache_memory.used_bytes);
    machine_free(compiled->weights.memory.base, compiled->weights.memory.used_bytes);
    arena_free(&compiled->tables);
    free(compiled);
}

static int rows_of(const plan *p, const batch *work, value v)
{
    return p->values[v.id].wanted_only ? work->wanted_count : work->row_count;
}

static int threads_for(const cpu_device *cpu, int rows)
{
    return rows > FEW_ROWS ? cpu->prompt_threads : cpu->threads;
}

static step_run prepare_step(const program *self, const batch *work, int index)
{
    step_run run = describe_step(self, index, rows_of(self->plan, work, self->plan->steps[index].out), NULL);
    run.batch = work;
    run.kernels = &self->cpu->kernels;
    run.pool = self->cpu->pool;
    run.threads = threads_for(self->cpu, run.rows);
    run.values = self->values;
    run.caches = self->caches;
    run.kept = self->kept[index];
    run.packed = self->weights.by_step[index];
    return run;
}

static pool_reading forecast(const void *context, int worker)
{
    const step_run *next = context;
    return worker < next->threads ? step_codes[next->step->kind]->reads_first(next, worker) : (pool_reading){0};
}

/* A step of few rows is bound by memory, so threads that wait for it may as well begin to read. */
static void run_step(const program *self, const batch *work, int index, int end, expert_supply *supply)
{
    int later = index + 1;
    while (later < end && !step_codes[self->plan->steps[later].kind]->reads_first)
        later++;
    step_run run = prepare_step(self, work, index),
             next = later < end ? prepare_step(self, work, later) : (step_run){0};
    run.scratch = &(carver){self->scratch};
    run.supply = self->experts ? supply : NULL;
    if (next.rows && next.rows <= FEW_ROWS)
        pool_foresee(run.pool, forecast, &next);
    if (run.rows)
        step_codes[run.step->kind]->run(&run);
    pool_foresee(run.pool, NULL, NULL);
}

/* The first among these steps, or NULL. */
static const experts_step *find_experts(const plan *p, int first, int end)
{
    while (first < end && p->steps[first].kind != STEP_EXPERTS)
        first++;
    return first < end ? &p->steps[first].experts : NULL;
}

/* A short message goes through the cache of experts, as a reply does. */
static bool is_wide(const experts_step *e, int rows)
{
    return e && rows > FEW_ROWS && rows * (e->routes.width / 2) >= 2 * e->routed.gate->matrices;
}

static bool run_steps(const program *self, const batch *work, int phase, error *err)
{
    const plan *p = self->plan;
    step_range steps = plan_phase_steps(p, phase, work->drafts);
    expert_supply supply = {.source = self->experts, .err = err};
    for (int i = 0; i < steps.first; i++)
        supply.layer += p->steps[i].kind == STEP_EXPERTS;
    bool wide = self->experts && is_wide(find_experts(p, steps.first, steps.end), work->row_count);
    if (self->experts)
        self->experts->begin(self->experts, wide);
    for (int i = steps.first; i < steps.end && !supply.failed; i++) {
        int64_t start_us = work->step_us ? clock_us() : 0;
        bool mixes = p->steps[i].kind == STEP_EXPERTS;
        supply.next = wide && mixes ? find_experts(p, i + 1, steps.end) : NULL;
        run_step(self, work, i, steps.end, &supply);
        supply.layer += mixes;
        if (work->step_us)
            work->step_us[i] += (double)(clock_us() - start_us);
    }
    if (self->experts)
        self->experts->end(self->experts);
    return !supply.failed;
}

/* With fewer rows than threads, each row is cut into pieces, and its best are picked from the best of those. */
typedef struct picking {
    const float *logits;
    candidate *candidates; /* by row and piece */
    int width, count, among, pieces;
} picking;

static void pick_piece(void *context, int task, int worker)
{
    (void)worker;
    const picking *p = context;
    int piece = task % p->pieces, first = pool_first_task(p->pieces, p->among, piece);
    candidate *best = p->candidates + (size_t)task * (size_t)p->count;
    pick_best(p->logits + (size_t)(task / p->pieces) * (size_t)p->width + first,
              pool_first_task(p->pieces, p->among, piece + 1) - first, best, p->count);
    for (int i = 0; i < p->count; i++)
        best[i].id += first;
}

/* Equal logits stand in the order of their ids among the finalists too. */
static void pick_finalists(const candidate *finalists, int finalist_count, candidate *best, int count)
{
    float logits[MOST_PIECES * MAX_PICK];
    for (int i = 0; i < finalist_count; i++)
        logits[i] = finalists[i].logit;
    pick_best(logits, finalist_count, best, count);
    for (int i = 0; i < count; i++)
        best[i].id = finalists[best[i].id].id;
}

static void pick(const program *self, const batch *work)
{
    value out = self->plan->outputs[0];
    int rows = rows_of(self->plan, work, out), threads = threads_for(self->cpu, rows);
    picking job = {self->values[out.id], NULL, out.width, work->pick, work->pick_among ? work->pick_among : out.width};
    job.pieces = MAX(1, MIN(MIN(threads, MOST_PIECES) / MAX(rows, 1), job.among / PIECE_LOGITS));
    job.candidates = job.pieces > 1 ? self->finalists : self->candidates;
    pool_run(self->cpu->pool, threads, rows * job.pieces, pick_piece, &job);
    for (int r = 0, each = job.pieces * job.count; job.pieces > 1 && r < rows; r++)
        pick_finalists(self->finalists + (size_t)r * (size_t)each, each,
                       self->candidates + (size_t)r * (size_t)job.count, job.count);
}

static results hand_over(const program *self, const batch *work)
{
    const plan *p = self->plan;
    results out = {0};
    if (work->pick) {
        pick(self, work);
        out.candidates = self->candidates;
    }
    for (int i = 0; !work->pick && i < p->output_count; i++)
        out.outputs[i] = self->values[p->outputs[i].id];
    return out;
}

static bool run_phase(const program *compiled, const batch *work, int phase, error *err)
{
    const plan *p = compiled->plan;
    for (int i = 0; i < p->input_count; i++) {
        size_t count = (size_t)rows_of(p, work, p->inputs[i]) * (size_t)p->inputs[i].width;
        if (count && plan_reads_input(p, i, phase, work->drafts) && work->inputs[i])
            memcpy(compiled->values[p->inputs[i].id], work->inputs[i], count * sizeof(float));
    }
    return run_steps(compiled, work, phase, err);
}

bool cpu_run(program *compiled, const batch *work, results *out, error *err)
{
    monitor_lock(compiled->cpu->turn);
    bool flushed = machine_flush_subnormals(true);
    bool ok = run_phase(compiled, work, 0, err);
    for (int phase = 1; ok && phase <= compiled->plan->later_phases; phase++) {
        work = work->next;
        ok = run_phase(compiled, work, phase, err);
    }
    machine_flush_subnormals(flushed);
    if (ok)
        *out = hand_over(compiled, work);
    monitor_unlock(compiled->cpu->turn);
    return ok;
}

const float *cpu_read_output(program *compiled, int wanted_row, error *err)
{
    (void)err;
    value out = compiled->plan->outputs[0];
    return compiled->values[out.id] + (size_t)wanted_row * (size_t)out.width;
}

bool cpu_copy_cache(program *compiled, const cache_copy *copy, error *err)
{
    (void)err;
    static void (*const copiers[])(const cache *, void *, const cache_copy *) = {
        [CACHE_PAGED] = cpu_copy_page, [CACHE_RING] = cpu_copy_ring, [CACHE_MATRIX] = cpu_copy_matrix};
    const cache *c = compiled->plan->caches[copy->cache];
    copiers[c->kind](c, compiled->caches[copy->cache], copy);
    return true;
}
