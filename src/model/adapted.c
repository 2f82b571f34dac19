#include "model/adapted.h"

#include <assert.h>
#include <math.h>
#include <string.h>

enum {
    INPUT_GRAIN = 32, /* a GPU needs a multiple of this many inputs */
    COPY_VALUES = 256 /* at a time; a whole number of blocks of every type */
};

/* A pair's place in the stacked matrices. */
typedef struct piece {
    const adapter *owner;
    const adapter_pair *pair;
    int first_rank, first_output;
} piece;

/* All that the adapters do to one step. */
typedef struct update {
    piece pieces[MAX_ADAPTERS * MAX_MATRICES];
    int count;
    int rank;        /* of all pieces, padded */
    bool of_a_table; /* A has a line for each token, not for each rank */
} update;

#define FAIL_ADAPTER(l, owner, status, format, ...)                                                                    \
    plan_fail((l)->plan, status, "adapter %s: " format, (owner)->path, __VA_ARGS__)

void adapted_begin(loader *l)
{
    for (int i = 0; i < l->options->adapter_count; i++) {
        const adapter *a = &l->options->adapters[i];
        if (strcmp(a->architecture, l->model->architecture) != 0)
            FAIL_ADAPTER(l, a, HEARTH_INVALID, "it is for the architecture '%.40s', but the model's is '%s'",
                         a->architecture, l->model->architecture);
        l->pairs_used[i] = loader_alloc(l, a->pair_count, sizeof(bool));
    }
}

void adapted_finish(loader *l)
{
    for (int i = 0; i < l->options->adapter_count; i++) {
        const adapter *a = &l->options->adapters[i];
        for (size_t j = 0; j < a->pair_count && !plan_failed(l->plan); j++) {
            const adapter_pair *pair = &a->pairs[j];
            if (l->pairs_used[i][j] || loader_ignores(l, pair->target))
                continue;
            if (!source_find_tensor(l->file, pair->target))
                FAIL_ADAPTER(l, a, HEARTH_INVALID, "tensor %s is for a weight that this model lacks", pair->a->name);
            else
                FAIL_ADAPTER(l, a, HEARTH_UNSUPPORTED,
                             "tensor %s cannot be applied: only dense matrices and embeddings can, not routed experts, "
                             "routers, convolutions or the matrices of each head",
                             pair->a->name);
        }
    }
}

bool adapted_has(const loader *l, const weight *w)
{
    for (int i = 0; w && !l->in_mtp_block && i < l->options->adapter_count; i++)
        if (adapter_find(&l->options->adapters[i], w->name))
            return true;
    return false;
}

static const adapter_pair *use_pair(loader *l, int index, const char *target)
{
    const adapter *a = &l->options->adapters[index];
    const adapter_pair *pair = plan_failed(l->plan) ? NULL : adapter_find(a, target);
    if (pair)
        l->pairs_used[index][pair - a->pairs] = true;
    return pair;
}

void adapted_skip(loader *l, const char *name)
{
    for (int i = 0; i < l->options->adapter_count; i++)
        use_pair(l, i, loader_full_name(l, name).text);
}

/* ---- The pieces of a step ---- */

static void check_shape(loader *l, const adapter *owner, const source_tensor *t, int inputs, int outputs)
{
    if (quant_is_exl3(t->type))
        FAIL_ADAPTER(l, owner, HEARTH_UNSUPPORTED, "tensor %s cannot be EXL3", t->name);
    if (t->shape[0] != inputs || t->shape[1] != outputs || t->shape[2] != 1 || t->shape[3] != 1)
        FAIL_ADAPTER(l, owner, HEARTH_INVALID, "tensor %s is %lld x %lld x %lld, but this model calls for %d x %d x 1",
                     t->name, (long long)t->shape[0], (long long)t->shape[1], (long long)t->shape[2] * t->shape[3],
                     inputs, outputs);
}

static void add_piece(loader *l, update *u, int index, const weight *w, int first_output)
{
    const adapter *owner = &l->options->adapters[index];
    const adapter_pair *pair = use_pair(l, index, w->name);
    if (!pair)
        return;
    if (u->of_a_table)
        check_shape(l, owner, pair->a, pair->rank, w->outputs);
    else
        check_shape(l, owner, pair->a, w->inputs, pair->rank);
    check_shape(l, owner, pair->b, pair->rank, u->of_a_table ? w->inputs : w->outputs);
    u->pieces[u->count++] = (piece){owner, pair, u->rank, first_output};
    u->rank += pair->rank;
}

/* False if there is nothing to apply, or after a failure. */
static bool collect(loader *l, const weight *const w[MAX_MATRICES], update *u)
{
    for (int index = 0; !l->in_mtp_block && index < l->options->adapter_count; index++)
        for (int i = 0, first_output = 0; i < MAX_MATRICES && w[i]; first_output += w[i++]->outputs)
            add_piece(l, u, index, w[i], first_output);
    u->rank = ROUND_UP(u->rank, INPUT_GRAIN);
    return u->count && !plan_failed(l->plan);
}

/* ---- Stacking ---- */

static quant_type float_type_for(quant_type stored)
{
    return stored == QUANT_F32 || stored == QUANT_BF16 ? stored : QUANT_F16;
}

static quant_type stack_type(const update *u)
{
    quant_type type = float_type_for(u->pieces[0].pair->a->type);
    for (const piece *p = u->pieces; p < u->pieces + u->count; p++)
        if (float_type_for(p->pair->a->type) != type || float_type_for(p->pair->b->type) != type)
            return QUANT_F32;
    return type;
}

/* Copies all of `t` into `stack`, with its first value at `corner`. */
static void copy_block(loader *l, const adapter *owner, const source_tensor *t, const weight *stack, char *corner)
{
    error why = {0};
    const char *from = source_tensor_data(owner->file, t, &why);
    if (!from) {
        FAIL_ADAPTER(l, owner, why.status, "%s", why.message);
        return;
    }
    size_t length = (size_t)t->shape[0];
    bool finite = true;
    for (int64_t line = 0; line < t->shape[1]; line++, corner += weight_line_bytes(stack)) {
        for (size_t done = 0; done < length; done += COPY_VALUES) {
            float values[COPY_VALUES];
            size_t count = MIN(length - done, COPY_VALUES);
            quant_describe(t->type)->decode(from, values, count);
            from += quant_bytes(t->type, count);
            for (size_t i = 0; i < count; i++)
                finite &= isfinite(values[i]) != 0;
            quant_describe(stack->type)->encode(values, corner + quant_bytes(stack->type, done), count);
        }
    }
    source_tensor_release(owner->file, t);
    if (!finite) /* no scale could switch it off */
        FAIL_ADAPTER(l, owner, HEARTH_INVALID, "tensor %s holds a value that is not finite", t->name);
}

/* `lines` is the number of tokens for a table, else of the step's inputs. */
static const weight *stack_a(loader *l, const update *u, int lines)
{
    weight shape = {u->pieces[0].pair->a->name, stack_type(u), .matrices = 1};
    shape.inputs = u->of_a_table ? u->rank : lines;
    shape.outputs = u->of_a_table ? lines : u->rank;
    void *data;
    const weight *stack = loader_new_weight(l, &shape, &data);
    size_t rank_bytes = u->of_a_table ? quant_bytes(shape.type, 1) : weight_line_bytes(&shape);
    for (const piece *p = u->pieces; data && p < u->pieces + u->count; p++)
        copy_block(l, p->owner, p->pair->a, stack, (char *)data + (size_t)p->first_rank * rank_bytes);
    return stack;
}

static const weight *stack_b(loader *l, const update *u, int outputs)
{
    weight shape = {u->pieces[0].pair->b->name, stack_type(u), .inputs = u->rank, .outputs = outputs, .matrices = 1};
    void *data;
    const weight *stack = loader_new_weight(l, &shape, &data);
    for (const piece *p = u->pieces; data && p < u->pieces + u->count; p++) {
        size_t before = (size_t)p->first_output * (size_t)u->rank + (size_t)p->first_rank;
        copy_block(l, p->owner, p->pair->b, stack, (char *)data + quant_bytes(shape.type, before));
    }
    return stack;
}

/* ---- Steps ---- */

/* The columns of the plan's input that scale each rank of `u`. Steps with equal columns share them. */
static value scales_for(loader *l, const update *u)
{
    bytes *all = &l->model->scale_columns;
    int known = l->scales.width, p = 0;
    for (int i = 0; i < u->rank; i++) {
        p += p + 1 < u->count && i == u->pieces[p + 1].first_rank;
        scale_column column = {(int)(u->pieces[p].owner - l->options->adapters), u->pieces[p].pair->factor};
        bytes_append(all, &column, sizeof column);
    }
    if (all->failed) {
        plan_fail(l->plan, HEARTH_NO_MEMORY, "out of memory");
        return (value){0};
    }
    const scale_column *columns = (const void *)all->data;
    int first = 0;
    while (memcmp(columns + first, columns + known, (size_t)u->rank * sizeof *columns) != 0)
        first += INPUT_GRAIN;
    int width = MAX(known, first + u->rank);
    bytes_truncate(all, (size_t)width * sizeof *columns);
    l->scales = known ? plan_widen_input(l->plan, width) : plan_input(l->plan, width);
    return plan_slice(l->plan, l->scales, first, u->rank);
}

/* plain + scale * B * (scales * low) */
static value add_update(loader *l, const update *u, value plain, value low, float scale)
{
    if (plan_failed(l->plan))
        return (value){0};
    value scales = scales_for(l, u);
    if (plan_is_gathered(l->plan, low))
        scales = plan_gather(l->plan, scales);
    value scaled = plan_combine(l->plan, &(combine_step){.a = low, .b = scales, .multiply = true});
    return plan_project(l->plan,
                        &(project_step){.in = scaled, .w = {stack_b(l, u, plain.width)}, .scale = scale, .add = plain});
}

value adapted_embed(loader *l, const embed_step *args)
{
    update u = {.of_a_table = true};
    value plain = plan_embed(l->plan, args);
    if (!collect(l, (const weight *[MAX_MATRICES]){args->table}, &u))
        return plain;
    value low = plan_embed(l->plan, &(embed_step){.table = stack_a(l, &u, args->table->outputs)});
    return add_update(l, &u, plain, low, args->scale);
}

/* For a step without a GLU. */
static value project_with(loader *l, const update *u, const project_step *args)
{
    if (args->soft_cap != 0)
        FAIL_ADAPTER(l, u->pieces[0].owner, HEARTH_UNSUPPORTED,
                     "tensor %s cannot be applied, since this model caps its logits", u->pieces[0].pair->a->name);
    value plain = plan_project(l->plan, args);
    project_step down = {.in = args->in, .norm = args->norm, .w = {stack_a(l, u, args->in.width)}};
    return add_update(l, u, plain, plan_project(l->plan, &down), args->scale);
}

value adapted_glu(loader *l, value both, glu kind, float scale)
{
    combine_step args = {.multiply = true, .glu = kind, .scale = scale};
    args.a = plan_slice(l->plan, both, 0, both.width / 2);
    args.b = plan_slice(l->plan, both, both.width / 2, both.width / 2);
    return plan_combine(l->plan, &args);
}

value adapted_project(loader *l, const project_step *args)
{
    update u = {0};
    if (!collect(l, args->w, &u))
        return plan_project(l->plan, args);
    if (!args->glu)
        return project_with(l, &u, args);

    assert(args->soft_cap == 0 && !args->add.id);
    project_step linear = *args;
    linear.glu = GLU_NONE;
    linear.up = (value){0};
    linear.scale = 1;
    value y = project_with(l, &u, &linear);
    if (!args->up.id)
        return adapted_glu(l, y, args->glu, args->scale);
    return plan_combine(
        l->plan, &(combine_step){.a = y, .b = args->up, .multiply = true, .glu = args->glu, .scale = args->scale});
}

static const weight *constant_matrix(loader *l, int inputs, int outputs, float number)
{
    void *data;
    const weight *w = loader_new_weight(l, &(weight){"a constant", QUANT_F16, inputs, outputs, 1}, &data);
    for (size_t i = 0; data && i < (size_t)inputs * (size_t)outputs; i++)
        quant_describe(QUANT_F16)->encode(&number, (char *)data + quant_bytes(QUANT_F16, i), 1);
    return w;
}

/* hidden * sigmoid(g), for one g in each row. A matrix of ones spreads g over the row, and its soft cap gives
 * tanh(g / 2), which is 2 sigmoid(g) - 1. */
static value gate_shared(loader *l, const experts_step *args, value hidden)
{
    const weight *padding = constant_matrix(l, args->in.width, INPUT_GRAIN - 1, 0);
    value g =
        adapted_project(l, &(project_step){.in = args->in, .norm = args->norm, .w = {args->shared_gate, padding}});
    project_step spread = {.in = g, .w = {constant_matrix(l, g.width, hidden.width, 1)}, .scale = 0.5f, .soft_cap = 1};
    combine_step product = {.a = plan_project(l->plan, &spread), .b = hidden, .multiply = true};
    return plan_combine(l->plan, &(combine_step){.a = plan_combine(l->plan, &product), .b = hidden, .scale = 0.5f});
}

value adapted_shared_expert(loader *l, const experts_step *args)
{
    const expert_set *set = &args->shared;
    project_step rise = {.in = args->in, .norm = args->norm, .w = {set->gate, set->up}, .glu = args->glu};
    value hidden = adapted_project(l, &rise);
    if (args->shared_gate)
        hidden = gate_shared(l, args, hidden);
    return adapted_project(l, &(project_step){.in = hidden, .w = {set->down}, .scale = args->scale, .add = args->add});
}
