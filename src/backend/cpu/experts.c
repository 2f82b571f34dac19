/* experts. Each choice of a row is a slot. Slots are sorted by expert, so that an expert is read once for all its
 * rows, and each slot has its own result, so that a row's sum keeps the routing order. */
#include "backend/cpu/operand.h"
#include "backend/cpu/program.h"
#include "base/machine.h"

#include <assert.h>
#include <math.h>
#include <string.h>

/* Neighbouring slots of one expert, at most ROW_BLOCK. */
typedef struct crowd {
    int expert, first, count;
} crowd;

/* The routed experts, or the shared one. */
typedef struct bank {
    const expert_set *set;
    const expert_address *addresses;
    expert_address packed;   /* only a shared expert may be */
    int32_t *rows, *experts; /* of each slot */
    crowd *crowds;
    int slot_count, crowd_count;
    int done, ready;       /* crowds before the first are finished, and those up to the second are worked on next */
    operand hidden;        /* by slot */
    turned_rows turned[3]; /* by part and slot */
    float *results;
    patch_grid grid; /* of one crowd, in the phase that is running */
} bank;

enum { ROUTED, SHARED };

typedef struct mixing {
    const step_run *run;
    int used;
    operand in;
    int32_t *slots; /* of each row's choices; -1 for an id that is no expert's */
    bank banks[2];
    expert_use *uses;
    int use_count;
    int32_t *ready_slots; /* routed ones, of the crowds that are worked on */
    int ready_slot_count;
    expert_address *supplied; /* by expert */
} mixing;

static void lay_out_bank(bank *b, const step_run *run, const expert_set *set, size_t slots)
{
    b->set = set;
    b->rows = carve(run->scratch, slots, sizeof *b->rows);
    b->experts = carve(run->scratch, slots, sizeof *b->experts);
    b->crowds = carve(run->scratch, (size_t)set->gate->matrices + slots / ROW_BLOCK, sizeof *b->crowds);
    b->hidden.has_floats = true;
    operand_meets(&b->hidden, set->down);
    operand_carve(&b->hidden, run->scratch, slots);
    for (int part = 0; part < 3; part++)
        b->turned[part] = turned_carve(expert_part(set, part), run->scratch, slots);
    b->results = carve(run->scratch, slots, (size_t)run->step->out.width * sizeof(float));
}

static mixing lay_out(const step_run *run)
{
    const experts_step *e = &run->step->experts;
    mixing job = {run, e->routes.width / 2};
    const weight *readers[] = {e->routed.gate, e->routed.up, e->shared.gate, e->shared.up, e->shared_gate};
    for (size_t i = 0; i < COUNT_OF(readers); i++)
        operand_meets(&job.in, readers[i]);
    size_t rows = (size_t)run->rows;
    operand_carve(&job.in, run->scratch, rows);
    job.slots = carve(run->scratch, rows * (size_t)job.used, sizeof *job.slots);
    job.ready_slots = carve(run->scratch, rows * (size_t)job.used, sizeof *job.ready_slots);
    job.uses = carve(run->scratch, (size_t)e->routed.gate->matrices, sizeof *job.uses);
    job.supplied = carve(run->scratch, (size_t)e->routed.gate->matrices, sizeof *job.supplied);
    lay_out_bank(&job.banks[ROUTED], run, &e->routed, rows * (size_t)job.used);
    if (e->shared.gate)
        lay_out_bank(&job.banks[SHARED], run, &e->shared, rows);
    return job;
}

/* Gives the next `count` slots to an expert. */
static void add_crowds(bank *b, int expert, int count)
{
    for (int i = 0; i < count; i++)
        b->experts[b->slot_count + i] = expert;
    for (int left = DIVIDE_UP(count, ROW_BLOCK); left > 0; left--) {
        int size = count / left;
        b->crowds[b->crowd_count++] = (crowd){expert, b->slot_count, size};
        b->slot_count += size;
        count -= size;
    }
}

static void sort_choices(mixing *job)
{
    const step_run *run = job->run;
    bank *b = &job->banks[ROUTED];
    int experts = b->set->gate->matrices, choices = run->rows * job->used, next[MAX_EXPERTS] = {0};
    for (int i = 0; i < choices; i++) {
        float id = value_row(run, run->step->experts.routes, i / job->used)[i % job->used];
        job->slots[i] = id >= 0 && id < (float)experts ? (int)id : -1;
        if (job->slots[i] >= 0)
            next[job->slots[i]]++;
    }
    for (int expert = 0; expert < experts; expert++) {
        int count = next[expert];
        next[expert] = b->slot_count;
        add_crowds(b, expert, count);
        if (count)
            job->uses[job->use_count++] = (expert_use){expert, count};
    }
    for (int i = 0; i < choices; i++) {
        if (job->slots[i] < 0)
            continue;
        job->slots[i] = next[job->slots[i]]++;
        b->rows[job->slots[i]] = i / job->used;
    }
}

static int ready_crowds(const bank *b)
{
    return b->ready - b->done;
}

/* The bank, the crowd and the outputs of a task. */
static const bank *find_task(const mixing *job, int task, const crowd **found, patch *where)
{
    const bank *b = &job->banks[ROUTED];
    if (task >= ready_crowds(b) * b->grid.across) {
        task -= ready_crowds(b) * b->grid.across;
        b = &job->banks[SHARED];
    }
    const crowd *c = &b->crowds[b->done + task / b->grid.across];
    *found = c;
    *where = grid_patch(&b->grid, task % b->grid.across);
    where->first_row = c->first;
    where->rows = c->count;
    return b;
}

/* Neighbouring tasks go to one thread, so the next crowd's expert is likely to follow. */
static matrix matrix_of(const bank *b, const crowd *c, int part, const weight *bias)
{
    const void *next = c + 1 < b->crowds + b->ready ? b->addresses[c[1].expert].parts[part] : NULL;
    return (matrix){expert_part(b->set, part),
                    c->expert,
                    b->addresses[c->expert].parts[part],
                    bias,
                    b->packed.parts[part],
                    next,
                    b->turned[part]};
}

static void multiply_up(void *context, int task, int worker)
{
    (void)worker;
    const mixing *job = context;
    const step_run *run = job->run;
    const crowd *c;
    patch where;
    const bank *b = find_task(job, task, &c, &where);
    where.chosen = b->rows + where.first_row;
    patch_sums gate, up;
    multiply_patch(run, matrix_of(b, c, 0, b->set->gate_bias), &job->in, &where, &gate);
    multiply_patch(run, matrix_of(b, c, 1, b->set->up_bias), &job->in, &where, &up);
    for (int i = 0; i < where.rows; i++) {
        float *hidden = operand_floats(&b->hidden, (size_t)where.first_row + (size_t)i) + where.first_output;
        run->kernels->glu(run->step->experts.glu, hidden, patch_row(&gate, i), patch_row(&up, i), where.outputs);
    }
}

/* The bank and the slot of a task that takes one of the slots that are worked on. */
static const bank *find_slot(const mixing *job, int task, size_t *slot)
{
    int routed = job->ready_slot_count;
    *slot = (size_t)(task < routed ? job->ready_slots[task] : task - routed);
    return &job->banks[task < routed ? ROUTED : SHARED];
}

static void turn_inputs(void *context, int task, int worker)
{
    (void)worker;
    const mixing *job = context;
    size_t slot;
    const bank *b = find_slot(job, task, &slot);
    for (int part = 0; part < 2; part++)
        turned_set(b->turned[part], job->run->kernels, slot, operand_floats(&job->in, (size_t)b->rows[slot]),
                   expert_part(b->set, part), b->experts[slot]);
}

static void round_hidden(void *context, int task, int worker)
{
    (void)worker;
    const mixing *job = context;
    size_t slot;
    const bank *b = find_slot(job, task, &slot);
    const float *hidden = operand_floats(&b->hidden, slot);
    operand_set(&b->hidden, job->run->kernels, slot, hidden, (norm){0});
    turned_set(b->turned[2], job->run->kernels, slot, hidden, b->set->down, b->experts[slot]);
}

static float *result_of(const mixing *job, const bank *b, int slot)
{
    return b->results + (size_t)slot * (size_t)job->run->step->out.width;
}

static void multiply_down(void *context, int task, int worker)
{
    (void)worker;
    const mixing *job = context;
    const crowd *c;
    patch where;
    const bank *b = find_task(job, task, &c, &where);
    patch_sums y;
    multiply_patch(job->run, matrix_of(b, c, 2, b->set->down_bias), &b->hidden, &where, &y);
    for (int i = 0; i < where.rows; i++)
        memcpy(result_of(job, b, where.first_row + i) + where.first_output, patch_row(&y, i),
               (size_t)where.outputs * sizeof(float));
}

static float shared_weight(const mixing *job, int r)
{
    const weight *gate = job->run->step->experts.shared_gate;
    if (!gate)
        return 1;
    return 1 / (1 + expf(-job->run->kernels->dot(gate->data, operand_floats(&job->in, (size_t)r), gate->inputs)));
}

static void sum_row(void *context, int r, int worker)
{
    (void)worker;
    const mixing *job = context;
    const step_run *run = job->run;
    const experts_step *e = &run->step->experts;
    const kernels *k = run->kernels;
    int width = run->step->out.width;
    const float *weights = value_row(run, e->routes, r) + job->used;
    const int32_t *slots = job->slots + (size_t)r * (size_t)job->used;
    float *out = value_row(run, run->step->out, r);
    memset(out, 0, (size_t)width * sizeof *out);
    for (int i = 0; i < job->used; i++)
        if (slots[i] >= 0)
            k->add_scaled(out, out, result_of(job, &job->banks[ROUTED], slots[i]), weights[i], width);
    if (e->shared.gate)
        k->add_scaled(out, out, result_of(job, &job->banks[SHARED], r), shared_weight(job, r), width);
    if (e->add.id)
        k->add_scaled(out, value_row(run, e->add, r), out, e->scale, width);
    else
        k->scale(out, out, e->scale, NULL, width);
}

static void run_phase(mixing *job, bool down)
{
    int crowds = ready_crowds(&job->banks[ROUTED]) + ready_crowds(&job->banks[SHARED]), tasks = 0;
    for (bank *b = job->banks; b < job->banks + COUNT_OF(job->banks) && b->set; b++) {
        int rows = MIN(job->run->rows, FEW_ROWS);
        const weight *w = down ? b->set->down : b->set->gate;
        b->grid = grid_for(job->run, w, w->outputs, rows, MAX(crowds, 1));
        tasks += ready_crowds(b) * b->grid.across;
    }
    run_tasks(job->run, tasks, down ? multiply_down : multiply_up, job);
}

/* The shared expert goes with the first routed ones. */
static void work_on_ready(mixing *job)
{
    bank *routed = &job->banks[ROUTED], *shared = &job->banks[SHARED];
    shared->ready = shared->crowd_count;
    job->ready_slot_count = 0;
    for (const crowd *c = routed->crowds + routed->done; c < routed->crowds + routed->ready; c++)
        for (int i = 0; i < c->count; i++)
            job->ready_slots[job->ready_slot_count++] = c->first + i;
    int slots = job->ready_slot_count + (ready_crowds(shared) ? shared->slot_count : 0);
    if (routed->turned[0].blocks || shared->turned[0].blocks)
        run_light_tasks(job->run, slots, 2 * job->in.width, turn_inputs, job);
    run_phase(job, false);
    run_light_tasks(job->run, slots, routed->hidden.width, round_hidden, job);
    run_phase(job, true);
    routed->done = routed->ready;
    shared->done = shared->ready;
}

/* ---- Experts from tiers: those that are there are worked on while the others are read ---- */

static void drop_unused(const mixing *job)
{
    const expert_supply *supply = job->run->supply;
    for (int expert = 0, i = 0; expert < job->banks[ROUTED].set->gate->matrices; expert++) {
        if (i < job->use_count && job->uses[i].expert == expert)
            i++;
        else if (expert < supply->held_ahead)
            supply->source->drop(supply->source, supply->layer, expert);
    }
}

static bool hold_experts(const mixing *job)
{
    expert_supply *supply = job->run->supply;
    expert_source *s = supply->source;
    if (supply->held_ahead)
        drop_unused(job);
    s->note(s, supply->layer, job->uses, job->use_count);
    for (int i = 0; i < job->use_count; i++)
        if (!s->hold(s, supply->layer, job->uses[i].expert))
            return FAIL_NO_EXPERT_ROOM(supply->err);

    /* The next layer's choices are not known yet. Reading them all pays only if nearly all will be wanted. */
    bool pays = supply->next && job->use_count * 5 >= job->banks[ROUTED].set->gate->matrices * 4;
    int wanted = pays ? supply->next->routed.gate->matrices : 0;
    supply->held_ahead = 0;
    while (supply->held_ahead < wanted && s->hold(s, supply->layer + 1, supply->held_ahead))
        supply->held_ahead++;
    return true;
}

/* Makes the crowds ready whose experts have come, and with `at_least_one` waits for the first. */
static bool gather_arrivals(mixing *job, bool at_least_one)
{
    const expert_supply *supply = job->run->supply;
    expert_source *s = supply->source;
    bank *b = &job->banks[ROUTED];
    for (int i = b->done; i < b->crowd_count; i++) {
        crowd c = b->crowds[i];
        if (!(at_least_one && i == b->done) && !s->has_arrived(s, supply->layer, c.expert))
            continue;
        if (!s->wait(s, supply->layer, c.expert, &job->supplied[c.expert], supply->err))
            return false;
        b->crowds[i] = b->crowds[b->ready];
        b->crowds[b->ready++] = c;
    }
    return true;
}

static bool work_on_supplied(mixing *job)
{
    const expert_supply *supply = job->run->supply;
    bank *b = &job->banks[ROUTED];
    b->addresses = job->supplied;
    if (!hold_experts(job))
        return false;
    for (bool first = true; first || b->done < b->crowd_count; first = false) {
        if (!gather_arrivals(job, !first))
            return false;
        work_on_ready(job);
    }
    for (int i = 0; i < job->use_count; i++)
        supply->source->drop(supply->source, supply->layer, job->uses[i].expert);
    return true;
}

/* ---- The step ---- */

static expert_address address_of(const expert_set *set, int expert)
{
    return (expert_address){
        {weight_line(set->gate, expert, 0), weight_line(set->up, expert, 0), weight_line(set->down, expert, 0)}};
}

/* The routed experts, and then the shared one. */
static void *keep_addresses(const step *s, carver *memory)
{
    int count = s->experts.routed.gate->matrices;
    expert_address *table = carve(memory, (size_t)count + 1, sizeof *table);
    for (int i = 0; table && i < count; i++)
        table[i] = address_of(&s->experts.routed, i);
    if (table && s->experts.shared.gate)
        table[count] = address_of(&s->experts.shared, 0);
    return table;
}

static void mix_experts(const step_run *run)
{
    const experts_step *e = &run->step->experts;
    mixing job = lay_out(run);
    bank *routed = &job.banks[ROUTED], *shared = &job.banks[SHARED];
    routed->addresses = run->kept;
    sort_choices(&job);
    if (shared->set) {
        shared->addresses = routed->addresses + e->routed.gate->matrices;
        assert(run->packed);
        shared->packed = (expert_address){{run->packed[0], run->packed[1], run->packed[2]}};
        add_crowds(shared, 0, run->rows);
        for (int r = 0; r < run->rows; r++)
            shared->rows[r] = r;
    }
    operand_load(&job.in, run, e->in, e->norm);
    if (!run->supply) {
        routed->ready = routed->crowd_count;
        work_on_ready(&job);
    } else if (!work_on_supplied(&job)) {
        run->supply->failed = true;
        return;
    }
    run_light_tasks(run, run->rows, job.used * run->step->out.width, sum_row, &job);
}

static void reserve(const step_run *run)
{
    lay_out(run);
}

const step_code cpu_experts = {mix_experts, reserve, keep_addresses};

/* ---- A GPU's misses: the step in a plan of its own, with nothing but the routed experts ---- */

static bool find_job_scratch(cpu_device *cpu, step_run run, error *err)
{
    carver needed = {0}, *kept = &cpu->job_scratch;
    run.scratch = &needed;
    lay_out(&run);
    if (needed.used_bytes <= kept->used_bytes)
        return true;
    machine_free(kept->base, kept->used_bytes);
    kept->base = machine_allocate(needed.used_bytes, PAGES_HUGE);
    kept->used_bytes = kept->base ? needed.used_bytes : 0;
    return kept->base || FAIL_NO_MEMORY(err);
}

bool cpu_mix_experts(backend *b, const expert_job *job, error *err)
{
    enum { IN = 1, ROUTES, OUT, VALUES };
    cpu_device *cpu = (cpu_device *)b;
    const experts_step *whole = job->step;
    const value_info widths[VALUES] = {
        [IN] = {whole->in.width}, [ROUTES] = {whole->routes.width}, [OUT] = {whole->routed.down->outputs}};
    float *values[VALUES] = {[IN] = (float *)job->in, [ROUTES] = (float *)job->routes, [OUT] = job->out};
    step part = {.kind = STEP_EXPERTS,
                 .out = {.id = OUT, .width = widths[OUT].width},
                 .experts = {.in = {.id = IN, .width = widths[IN].width},
                             .norm = whole->norm,
                             .routes = {.id = ROUTES, .width = widths[ROUTES].width},
                             .routed = whole->routed,
                             .glu = whole->glu,
                             .scale = 1}};
    part.experts.routed.down_bias = NULL;
    step_run run = {.step = &part,
                    .plan = &(plan){.values = widths, .value_count = VALUES},
                    .rows = job->rows,
                    .batch = &(batch){.row_count = job->rows},
                    .kernels = &cpu->kernels,
                    .pool = cpu->pool,
                    .threads = cpu->threads,
                    .values = values,
                    .kept = job->addresses};
    monitor_lock(cpu->turn);
    bool has_scratch = find_job_scratch(cpu, run, err);
    run.scratch = &(carver){cpu->job_scratch.base};
    bool flushed = machine_flush_subnormals(true);
    if (has_scratch)
        mix_experts(&run);
    machine_flush_subnormals(flushed);
    monitor_unlock(cpu->turn);
    return has_scratch;
}
