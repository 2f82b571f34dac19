#include "backend/reference/steps.h"

#include <math.h>
#include <string.h>

float *run_row(const run_view *run, value v, int r)
{
    return run->values[v.id] + (size_t)r * (size_t)run->plan->values[v.id].width + v.offset;
}

double weight_number(const weight *w, int line, int column)
{
    float number;
    memcpy(&number, (const char *)w->data + ((size_t)line * (size_t)w->inputs + (size_t)column) * sizeof number,
           sizeof number);
    return number;
}

/* Eight sums, since with one each addition waits for the last. */
double math_dot(const double *a, const double *b, int count)
{
    double sums[8] = {0};
    int i = 0;
    for (; i + 8 <= count; i += 8)
#pragma GCC unroll 8
        for (int j = 0; j < 8; j++)
            sums[j] += a[i + j] * b[i + j];
    double sum = (sums[0] + sums[2] + sums[4] + sums[6]) + (sums[1] + sums[3] + sums[5] + sums[7]);
    for (; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

double math_sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

double math_softplus(double x)
{
    return x > 0 ? x + log1p(exp(-x)) : log1p(exp(x));
}

double math_clamp(double x, double least, double most)
{
    if (x < least)
        return least;
    return x > most ? most : x;
}

double math_glu(glu kind, double gate, double up)
{
    const double root_of_two_over_pi = 0.7978845608028654;
    if (kind == GLU_GELU)
        return 0.5 * gate * (1 + tanh(root_of_two_over_pi * (gate + 0.044715 * gate * gate * gate))) * up;
    if (kind == GLU_CLAMPED) {
        double g = math_clamp(gate, -INFINITY, 7);
        return g * math_sigmoid(1.702 * g) * (math_clamp(up, -7, 7) + 1);
    }
    if (kind == GLU_CAPPED) {
        gate = math_clamp(gate, -INFINITY, 10);
        up = math_clamp(up, -10, 10);
    }
    return gate * math_sigmoid(gate) * up;
}

void math_norm(double *x, int count, norm n)
{
    if (n.epsilon == 0)
        return;
    double factor = 1 / sqrt(math_dot(x, x, count) / count + n.epsilon);
    for (int i = 0; i < count; i++)
        x[i] *= n.gain ? factor * weight_number(n.gain, 0, i) : factor;
}

static void turn(double *head, const rope *r, const weight *axes, const row *at)
{
    int pairs = r->frequencies ? r->frequencies->inputs : 0;
    for (int m = 0; m < pairs; m++) {
        int position = row_position(at, axes ? (int)weight_number(axes, 0, m) : 0);
        double angle = position * weight_number(r->frequencies, 0, m);
        double *a = head + r->offset + (r->adjacent ? 2 * m : m);
        double *b = a + (r->adjacent ? 1 : pairs);
        double turned_a = *a * cos(angle) - *b * sin(angle);
        double turned_b = *a * sin(angle) + *b * cos(angle);
        *a = r->magnitude * turned_a;
        *b = r->magnitude * turned_b;
    }
}

void math_turn(double *head, const rope *r, int position)
{
    turn(head, r, NULL, &(row){.position = position});
}

void math_turn_row(double *head, const attend_step *a, const row *at)
{
    turn(head, &a->rope, a->rope_axes, at);
}

grid grid_zeros(const run_view *run, int rows, int width)
{
    return (grid){arena_alloc(run->scratch, (size_t)rows * (size_t)width, sizeof(double)), rows, width};
}

grid grid_load(const run_view *run, value v)
{
    grid g = grid_zeros(run, run->rows, v.width);
    for (int r = 0; g.data && v.id && r < g.rows; r++) {
        const float *from = run_row(run, v, r);
        for (int i = 0; i < g.width; i++)
            grid_row(g, r)[i] = from[i];
    }
    return g;
}

void grid_store(const run_view *run, grid g, value v)
{
    for (int r = 0; r < g.rows; r++) {
        float *to = run_row(run, v, r);
        for (int i = 0; i < v.width; i++)
            to[i] = (float)grid_row(g, r)[i];
    }
}

void grid_norm(grid g, norm n, int width)
{
    for (int r = 0; r < g.rows; r++)
        for (int first = 0; first < g.width; first += width)
            math_norm(grid_row(g, r) + first, width, n);
}

static bool multiply_trellis(const run_view *run, const weight *w, int matrix, grid x, grid y, int first)
{
    grid turned = grid_zeros(run, x.rows, weight_padded(w, w->inputs));
    grid lines = grid_zeros(run, TRELLIS_BLOCK, turned.width);
    size_t code_count = TRELLIS_BLOCK * (size_t)turned.width;
    float *codes = arena_alloc(run->scratch, code_count, sizeof *codes);
    if (!turned.data || !lines.data || !codes)
        return false;
    for (int r = 0; r < x.rows; r++) {
        for (int i = 0; i < w->inputs; i++)
            grid_row(turned, r)[i] = grid_row(x, r)[i] * f16_to_float(weight_in_scales(w, matrix)[i]);
        trellis_rotate(grid_row(turned, r), (size_t)turned.width);
    }
    for (int start = 0; start < w->outputs; start += TRELLIS_BLOCK) {
        trellis_decode_band(trellis_form_of(w->type), weight_line(w, matrix, start), turned.width, codes);
        for (size_t i = 0; i < code_count; i++)
            lines.data[i] = codes[i];
        for (int r = 0; r < x.rows; r++) {
            double sums[TRELLIS_BLOCK];
            for (int o = 0; o < TRELLIS_BLOCK; o++)
                sums[o] = math_dot(grid_row(lines, o), grid_row(turned, r), turned.width);
            trellis_rotate(sums, TRELLIS_BLOCK);
            for (int o = start; o < MIN(start + TRELLIS_BLOCK, w->outputs); o++)
                grid_row(y, r)[first + o] = sums[o - start] * f16_to_float(weight_out_scales(w, matrix)[o]);
        }
    }
    return true;
}

bool grid_multiply(const run_view *run, const weight *w, int matrix, grid x, grid y, int first)
{
    if (quant_is_trellis(w->type))
        return multiply_trellis(run, w, matrix, x, y, first);
    enum { LINES = 16 }; /* decoded together, so that a row of `x` is fetched once for all of them */
    float *decoded = arena_alloc(run->scratch, (size_t)w->inputs, sizeof *decoded);
    grid lines = grid_zeros(run, LINES, w->inputs);
    if (!decoded || !lines.data)
        return false;
    double scale = w->scales ? w->scales[matrix] : 1;
    for (int start = 0; start < w->outputs; start += LINES) {
        int count = MIN(LINES, w->outputs - start);
        for (int o = 0; o < count; o++) {
            quant_describe(w->type)->decode(weight_line(w, matrix, start + o), decoded, (size_t)w->inputs);
            for (int i = 0; i < w->inputs; i++)
                grid_row(lines, o)[i] = decoded[i];
        }
        for (int r = 0; r < x.rows; r++)
            for (int o = 0; o < count; o++)
                grid_row(y, r)[first + start + o] = scale * math_dot(grid_row(lines, o), grid_row(x, r), w->inputs);
    }
    return true;
}

void grid_add_bias(grid g, const weight *bias, int line, int first)
{
    for (int r = 0; bias && r < g.rows; r++)
        for (int i = 0; i < bias->inputs; i++)
            grid_row(g, r)[first + i] += weight_number(bias, line, i);
}
