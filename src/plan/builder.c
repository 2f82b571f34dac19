#include "plan/draft.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

plan_builder *plan_begin(arena *memory, error *err)
{
    plan_builder *b = arena_alloc(memory, 1, sizeof *b);
    if (!b) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    *b = (plan_builder){.memory = memory, .err = err, .layer = -1, .plan.value_count = 1};
    return b;
}

bool plan_failed(const plan_builder *b)
{
    return !b || b->failed;
}

void plan_fail(plan_builder *b, hearth_status status, const char *format, ...)
{
    if (plan_failed(b))
        return;
    char message[sizeof b->err->message];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    error_set(b->err, status, "%s", message);
    b->failed = true;
}

void plan_layer(plan_builder *b, int layer)
{
    if (b)
        b->layer = layer;
}

bool draft_begin(plan_builder *b, const char *doing)
{
    if (plan_failed(b))
        return false;
    b->doing = doing;
    return true;
}

/* An array that holds `items` and has room for one more. NULL if memory is short. */
static void *with_room(plan_builder *b, void *items, int count, int *capacity, size_t item_bytes)
{
    if (count < *capacity)
        return items;
    *capacity = MAX(16, 2 * count);
    void *larger = arena_alloc(b->memory, (size_t)*capacity, item_bytes);
    if (!larger)
        plan_fail(b, HEARTH_NO_MEMORY, "out of memory");
    else if (items)
        memcpy(larger, items, (size_t)count * item_bytes);
    return larger;
}

static value add_value(plan_builder *b, int64_t width, int born, bool wanted_only)
{
    if (!check_range(b, "the width of the result", width, 1, MAX_WIDTH))
        return (value){0};
    b->values = with_room(b, b->values, b->plan.value_count, &b->value_capacity, sizeof *b->values);
    if (!b->values)
        return (value){0};
    int id = b->plan.value_count++;
    b->values[id] =
        (value_info){.width = (int)width, .wanted_only = wanted_only, .phase = b->plan.later_phases, .born = born};
    return (value){.id = id, .width = (int)width};
}

/* A step has the rows of its operands, which must agree. */
static bool settle_rows(plan_builder *b, step *s)
{
    step_parts parts = step_list_parts(s);
    int gathered = 0;
    for (int i = 0; i < parts.value_count; i++) {
        const value_info *v = &b->values[parts.values[i].id];
        gathered += v->wanted_only;
        if (!check_that(b, v->phase == b->plan.later_phases || s->kind == STEP_EMBED,
                        "it reads an earlier phase's value"))
            return false;
    }
    s->wanted_only = gathered || s->kind == STEP_GATHER;
    return !gathered ||
           (check_that(b, gathered == parts.value_count, "only some operands have been gathered") &&
            check_that(b, !parts.cache_count && s->kind != STEP_GATHER && s->kind != STEP_EMBED, "it needs every row"));
}

value draft_add_step(plan_builder *b, step *s, int64_t width)
{
    if (!check_that(b, b->plan.step_count < MAX_STEPS, "the model has over %d steps", MAX_STEPS) || !settle_rows(b, s))
        return (value){0};
    b->steps = with_room(b, b->steps, b->plan.step_count, &b->step_capacity, sizeof *b->steps);
    if (!b->steps)
        return (value){0};
    s->layer = b->layer;
    s->out = add_value(b, width, b->plan.step_count, s->wanted_only);
    b->steps[b->plan.step_count++] = *s;
    return s->out;
}

value plan_input(plan_builder *b, int width)
{
    if (!draft_begin(b, "input") || !check_range(b, "the number of inputs", b->plan.input_count + 1, 1, MAX_PORTS))
        return (value){0};
    value v = add_value(b, width, -1, false);
    b->plan.inputs[b->plan.input_count++] = v;
    return v;
}

value plan_widen_input(plan_builder *b, int width)
{
    if (!draft_begin(b, "input") || !check_that(b, b->plan.input_count > 0, "there is none to widen") ||
        !check_range(b, "its width", width, 1, MAX_WIDTH))
        return (value){0};
    value *input = &b->plan.inputs[b->plan.input_count - 1];
    b->values[input->id].width = input->width = MAX(input->width, width);
    return *input;
}

bool plan_is_gathered(const plan_builder *b, value v)
{
    return v.id && b->values[v.id].wanted_only;
}

void plan_output(plan_builder *b, value whole)
{
    if (draft_begin(b, "output") && check_range(b, "the number of outputs", b->plan.output_count + 1, 1, MAX_PORTS) &&
        check_value(b, "the value", whole) && check_width(b, "the value", whole, b->values[whole.id].width))
        b->plan.outputs[b->plan.output_count++] = whole;
}

void plan_next_phase(plan_builder *b)
{
    if (!draft_begin(b, "phase"))
        return;
    plan *p = &b->plan;
    if (check_range(b, "the number of phases", p->later_phases + 2, 2, MAX_PHASES) &&
        check_that(b, !p->output_count, "only the last has outputs") &&
        check_that(b, p->step_count > plan_phase_steps(p, p->later_phases, false).first, "it has no steps"))
        p->phase_ends[p->later_phases++] = p->step_count;
}

void plan_begin_drafts(plan_builder *b)
{
    if (!draft_begin(b, "drafts") || !check_that(b, b->plan.output_count == 1, "the plan must have one output"))
        return;
    b->first_draft_step = b->plan.step_count;
    for (declared_cache *c = b->caches; c; c = c->older)
        c->written = false;
}

static bool check_draft_operands(plan_builder *b)
{
    for (int i = b->first_draft_step; i < b->plan.step_count; i++) {
        step_parts parts = step_list_parts(&b->steps[i]);
        for (int j = 0; j < parts.value_count; j++)
            if (b->values[parts.values[j].id].born < b->first_draft_step)
                return check_that(b, false, "a draft step reads a value of the other steps");
    }
    return true;
}

static bool is_head(const step *s)
{
    return s->kind == STEP_PROJECT && !s->project.w[1] && s->project.w[0]->matrices == 1;
}

void plan_end_drafts(plan_builder *b, value logits)
{
    if (!draft_begin(b, "drafts") || !check_that(b, b->first_draft_step > 0, "they have not begun") ||
        !check_draft_operands(b))
        return;
    step *last = &b->steps[b->plan.step_count - 1];
    value output = b->plan.outputs[0];
    if (!check_that(b, last->out.id == logits.id && is_head(last) && last->wanted_only == plan_is_gathered(b, output),
                    "the last step is not a head that gives the output's rows") ||
        !check_width(b, "the logits", last->out, output.width))
        return;
    last->out = output;
    b->plan.draft_steps = b->plan.step_count - b->first_draft_step;
}

value plan_slice(plan_builder *b, value v, int offset, int width)
{
    if (!draft_begin(b, "slice") || !check_value(b, "the value", v) ||
        !check_that(b, offset >= 0 && width > 0, "there are no %d columns from column %d", width, offset))
        return (value){0};
    int64_t end = (int64_t)offset + width;
    if (end > v.width && !check_width(b, "the value", v, end))
        return (value){0};
    return (value){.id = v.id, .offset = v.offset + offset, .width = width};
}

static bool check_phases(plan_builder *b)
{
    const plan *p = &b->plan;
    if (!p->later_phases)
        return true;
    bool plain = !b->first_draft_step, outputs_last = true;
    for (int i = 0; i < p->step_count; i++)
        plain &= b->steps[i].kind != STEP_EXPERTS;
    for (int i = 0; i < p->output_count; i++)
        outputs_last &= b->values[p->outputs[i].id].phase == p->later_phases;
    return check_that(b, p->step_count > p->phase_ends[p->later_phases - 1], "its last phase has no steps") &&
           check_that(b, outputs_last, "only its last phase has outputs") &&
           check_that(b, plain, "with phases it has no draft steps or routed experts");
}

const plan *plan_finish(plan_builder *b)
{
    if (!draft_begin(b, "plan") || !check_that(b, b->plan.step_count > 0, "there are no steps") || !check_phases(b))
        return NULL;
    b->plan.steps = b->steps;
    b->failed = !draft_complete(&b->plan, b->values, b->memory, b->err);
    return b->failed ? NULL : &b->plan;
}
