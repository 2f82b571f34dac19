/* experts. Each choice of a row is a slot. Slots are sorted by expert, so that an expert is read once for all its
 * rows, and each slot has its own result, so that a row's sum keeps the routing order. */
#include "backend/cpu/operand.h"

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
    expert_address packed; /* only a shared expert may be */
    int32_t *rows;         /* of each slot */
    crowd *crowds;
    int slot_count, crowd_count;
    operand hidden; /* by slot */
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
} mixing;

static void lay_out_bank(bank *b, const step_run *run, const expert_set *set, size_t slots)
{
    b->set = set;
    b->rows = carve(run->scratch, slots, sizeof *b->rows);
    b->crowds = carve(run->scratch, (size_t)set->gate->matrices + slots / ROW_BLOCK, sizeof *b->crowds);
    b->hidden.has_floats = true;
    operand_meets(&b->hidden, set->down);
    operand_carve(&b->hidden, run->scratch, slots);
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
    lay_out_bank(&job.banks[ROUTED], run, &e->routed, rows * (size_t)job.used);
    if (e->shared.gate)
        lay_out_bank(&job.banks[SHARED], run, &e->shared, rows);
    return job;
}

/* Gives the next `count` slots to an expert. */
static void add_crowds(bank *b, int expert, int count)
{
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
    }
    for (int i = 0; i < choices; i++) {
        if (job->slots[i] < 0)
            continue;
        job->slots[i] = next[job->slots[i]]++;
        b->rows[job->slots[i]] = i / job->used;
    }
}

/* The bank, the crowd and the outputs of a task. */
static const bank *find_task(const mixing *job, int task, int *expert, patch *where)
{
    const bank *b = &job->banks[ROUTED];
    if (task >= b->crowd_count * b->grid.across) {
        task -= b->crowd_count * b->grid.across;
        b = &job->banks[SHARED];
    }
    const crowd *c = &b->crowds[task / b->grid.across];
    *expert = c->expert;
    *where = grid_patch(&b->grid, task % b->grid.across);
    where->first_row = c->first;
    where->rows = c->count;
    return b;
}

static void multiply_up(void *context, int task, int worker)
{
    (void)worker;
    const mixing *job = context;
    const step_run *run = job->run;
    int expert;
    patch where;
    const bank *b = find_task(job, task, &expert, &where);
    const expert_set *set = b->set;
    const expert_address *at = &b->addresses[expert];
    where.chosen = b->rows + where.first_row;
    patch_sums gate, up;
    multiply_patch(run, (matrix){set->gate, expert, at->parts[0], set->gate_bias, b->packed.parts[0]}, &job->in, &where,
                   &gate);
    multiply_patch(run, (matrix){set->up, expert, at->parts[1], set->up_bias, b->packed.parts[1]}, &job->in, &where,
                   &up);
    for (int i = 0; i < where.rows; i++) {
        float *hidden = operand_floats(&b->hidden, (size_t)where.first_row + (size_t)i) + where.first_output;
        run->kernels->glu(run->step->experts.glu, hidden, gate.rows[i], up.rows[i], where.outputs);
    }
}

static void round_hidden(void *context, int slot, int worker)
{
    (void)worker;
    const mixing *job = context;
    int routed = job->banks[ROUTED].slot_count;
    const operand *hidden = &job->banks[slot < routed ? ROUTED : SHARED].hidden;
    size_t r = (size_t)(slot < routed ? slot : slot - routed);
    operand_set(hidden, job->run->kernels, r, operand_floats(hidden, r), (norm){0});
}

static float *result_of(const mixing *job, const bank *b, int slot)
{
    return b->results + (size_t)slot * (size_t)job->run->step->out.width;
}

static void multiply_down(void *context, int task, int worker)
{
    (void)worker;
    const mixing *job = context;
    int expert;
    patch where;
    const bank *b = find_task(job, task, &expert, &where);
    matrix down = {b->set->down, expert, b->addresses[expert].parts[2], b->set->down_bias, b->packed.parts[2]};
    patch_sums y;
    multiply_patch(job->run, down, &b->hidden, &where, &y);
    for (int i = 0; i < where.rows; i++)
        memcpy(result_of(job, b, where.first_row + i) + where.first_output, y.rows[i],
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
    int crowds = job->banks[ROUTED].crowd_count + job->banks[SHARED].crowd_count, tasks = 0;
    for (bank *b = job->banks; b < job->banks + COUNT_OF(job->banks) && b->set; b++) {
        int rows = MIN(job->run->rows, FEW_ROWS);
        b->grid = grid_for(job->run, (down ? b->set->down : b->set->gate)->outputs, rows, MAX(crowds, 1));
        tasks += b->crowd_count * b->grid.across;
    }
    run_tasks(job->run, tasks, down ? multiply_down : multiply_up, job);
}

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
        shared->packed = (expert_address){{run->packed[0], run->packed[1], run->packed[2]}};
        add_crowds(shared, 0, run->rows);
        for (int r = 0; r < run->rows; r++)
            shared->rows[r] = r;
    }
    operand_load(&job.in, run, e->in, e->norm);
    run_phase(&job, false);
    run_light_tasks(run, routed->slot_count + shared->slot_count, routed->hidden.width, round_hidden, &job);
    run_phase(&job, true);
    run_light_tasks(run, run->rows, job.used * run->step->out.width, sum_row, &job);
}

static void reserve(const step_run *run)
{
    lay_out(run);
}

const step_code cpu_experts = {mix_experts, reserve, keep_addresses};
