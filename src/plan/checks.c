#include "plan/draft.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>

bool check_that(plan_builder *b, bool condition, const char *format, ...)
{
    if (condition)
        return true;
    char cause[sizeof b->err->message];
    va_list args;
    va_start(args, format);
    vsnprintf(cause, sizeof cause, format, args);
    va_end(args);
    if (b->layer < 0)
        plan_fail(b, HEARTH_INVALID, "%s: %s", b->doing, cause);
    else
        plan_fail(b, HEARTH_INVALID, "layer %d, %s: %s", b->layer, b->doing, cause);
    return false;
}

bool check_range(plan_builder *b, const char *what, int64_t number, int least, int most)
{
    return check_that(b, number >= least && number <= most, "%s is %lld, but must be from %d to %d", what,
                      (long long)number, least, most);
}

bool check_scale(plan_builder *b, const char *what, float *scale)
{
    if (*scale == 0)
        *scale = 1;
    return check_that(b, isfinite(*scale), "%s is not a finite number", what);
}

bool check_value(plan_builder *b, const char *role, value v)
{
    return check_that(b, v.id > 0 && v.id < b->plan.value_count, "%s is missing", role) &&
           check_that(b, v.offset >= 0 && v.width > 0 && (int64_t)v.offset + v.width <= b->values[v.id].width,
                      "%s takes %d columns from column %d, but there are only %d", role, v.width, v.offset,
                      b->values[v.id].width);
}

/* A value of the wrong width was most likely made by a tensor of the wrong shape, so the message names that. */
static const char *maker_name(const plan_builder *b, value v)
{
    int born = b->values[v.id].born;
    if (born < 0)
        return "an input";
    const step *s = &b->steps[born];
    if (s->kind == STEP_EMBED)
        return s->embed.table->name;
    if (s->kind != STEP_PROJECT)
        return step_name(s->kind);
    int i = 0;
    for (int start = 0; i + 1 < MAX_MATRICES && s->project.w[i + 1] && !s->project.glu; i++) {
        start += s->project.w[i]->outputs;
        if (start > v.offset)
            break;
    }
    return s->project.w[i]->name;
}

bool check_width(plan_builder *b, const char *role, value v, int64_t width)
{
    return check_value(b, role, v) &&
           (v.width == width || check_that(b, false, "%s (from %s) has %d values, but %lld are needed", role,
                                           maker_name(b, v), v.width, (long long)width));
}

static bool in_range(int count, int most)
{
    return count >= 1 && count <= most;
}

bool check_weight(plan_builder *b, const char *role, const weight *w)
{
    if (!w)
        return check_that(b, false, "%s is missing", role);
    const quant_info *type = quant_describe(w->type);
    if (!type)
        return check_that(b, false, "tensor %s has the unknown type %u", w->name, (unsigned)w->type);
    if (w->type >= QUANT_EXL3R_M1)
        return check_that(b, false, "tensor %s is %s, which only an n-gram table can be", w->name, type->name);
    if (!quant_is_weight(w->type))
        return check_that(b, false, "tensor %s is %s, which %s cannot be", w->name, type->name, role);
    bool sane = in_range(w->inputs, MAX_WIDTH) && in_range(w->outputs, MAX_WIDTH) && in_range(w->matrices, MAX_EXPERTS);
    return check_that(b, sane, "tensor %s has the shape [%d, %d, %d], but the limits are 1 and [%d, %d, %d]", w->name,
                      w->inputs, w->outputs, w->matrices, MAX_WIDTH, MAX_WIDTH, MAX_EXPERTS) &&
           check_that(b, weight_padded(w, w->inputs) % type->block_values == 0,
                      "tensor %s has lines of %d values, which is no multiple of the %d in a block of %s", w->name,
                      w->inputs, type->block_values, type->name) &&
           check_that(b, w->matrices == 1 || w->matrix_bytes >= weight_matrix_bytes(w),
                      "the matrices of tensor %s overlap", w->name);
}

bool check_matrices(plan_builder *b, const char *role, const weight *w, int inputs, int outputs, int matrices)
{
    if (!check_weight(b, role, w))
        return false;
    bool fits = w->inputs == inputs && w->outputs == outputs && w->matrices == matrices;
    if (w->matrices == 1 && matrices == 1)
        return check_that(b, fits, "tensor %s has the shape [%d, %d], but [%d, %d] is needed", w->name, w->inputs,
                          w->outputs, inputs, outputs);
    return check_that(b, fits, "tensor %s has the shape [%d, %d, %d], but [%d, %d, %d] is needed", w->name, w->inputs,
                      w->outputs, w->matrices, inputs, outputs, matrices);
}

bool check_floats(plan_builder *b, const char *role, const weight *w, int length, int lines)
{
    return check_matrices(b, role, w, length, lines, 1) &&
           check_that(b, w->type == QUANT_F32, "tensor %s is %s, but must be F32", w->name,
                      quant_describe(w->type)->name);
}

bool check_optional_vector(plan_builder *b, const char *role, const weight *w, int length)
{
    return !w || check_floats(b, role, w, length, 1);
}

bool check_norm(plan_builder *b, norm n, int width, gain_fit fit)
{
    if (!check_that(b, isfinite(n.epsilon) && (n.gain ? n.epsilon > 0 : n.epsilon >= 0),
                    "the epsilon of %s is %g, but must be above 0", n.gain ? n.gain->name : "a norm", n.epsilon))
        return false;
    if (!n.gain)
        return true;
    int length = n.gain->inputs;
    bool narrower = length > 0 && ((fit == GAIN_DIVIDES && width % length == 0) || //
                                   (fit == GAIN_WITHIN && length <= width));
    return check_floats(b, "a norm's gain", n.gain, narrower ? length : width, 1);
}

bool check_no_trellis(plan_builder *b, const char *role, const weight *w)
{
    return check_that(b, !quant_is_trellis(w->type), "tensor %s is %s, which %s cannot be", w->name,
                      quant_describe(w->type)->name, role);
}
