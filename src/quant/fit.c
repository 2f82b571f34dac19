/* A group's values are fitted to a line, scale * code + offset. Each trial rounds the values to one line's codes, and
 * least squares then gives the best line for those codes. A block's lines are then rounded to small integers, trying
 * the neighbors of each. Any input, NaN included, gives codes within their range. */
#include "quant/fit.h"

#include "base/common.h"
#include "quant/half.h"

#include <math.h>

enum { LANES = 4 }; /* separate sums, which lets the compiler use vectors without reordering anything */

typedef struct group {
    int count;
    float low, high; /* the range of codes */
    float least, most;
    const float *x;
    float w[32]; /* how much each value's error counts: a little more for large ones, which else get clipped */
    float sum_w, sum_wx;
} group;

typedef struct line {
    float scale, offset;
} line;

/* Sums over a group's codes: of w * q, w * q * q and w * q * x. */
typedef struct moments {
    float q, qq, qx;
} moments;

static inline float nearest(float value, float low, float high)
{
    float whole = value + 0x1.8p23f - 0x1.8p23f;
    whole = whole > low ? whole : low;
    return whole < high ? whole : high;
}

static float inverse_or_zero(float value)
{
    return value != 0 ? 1 / value : 0;
}

static void group_prepare(group *g, const fit_grid *grid, const float *values, const float *importance)
{
    int low = grid->centered ? -grid->levels / 2 : 0;
    *g = (group){.count = grid->group_values, .low = (float)low, .high = (float)(low + grid->levels - 1), .x = values};
    g->least = g->most = values[0];
    float squares = 0;
    for (int i = 0; i < g->count; i++) {
        g->least = MIN(g->least, values[i]);
        g->most = MAX(g->most, values[i]);
        squares += values[i] * values[i];
    }
    float typical = sqrtf(squares / (float)g->count);
    for (int i = 0; i < g->count; i++) {
        g->w[i] = (3 * typical + fabsf(values[i])) * (importance ? importance[i] : 1);
        g->sum_w += g->w[i];
        g->sum_wx += g->w[i] * values[i];
    }
}

static moments group_round(const group *g, line l)
{
    float inverse = inverse_or_zero(l.scale), q[LANES] = {0}, qq[LANES] = {0}, qx[LANES] = {0};
    for (int first = 0; first < g->count; first += LANES) {
        const float *x = g->x + first, *w = g->w + first;
        for (int lane = 0; lane < LANES; lane++) {
            float code = nearest((x[lane] - l.offset) * inverse, g->low, g->high), weighted = w[lane] * code;
            q[lane] += weighted;
            qq[lane] += weighted * code;
            qx[lane] += weighted * x[lane];
        }
    }
    return (moments){q[0] + q[1] + q[2] + q[3], qq[0] + qq[1] + qq[2] + qq[3], qx[0] + qx[1] + qx[2] + qx[3]};
}

static void group_write(const group *g, line l, uint8_t *q)
{
    float inverse = inverse_or_zero(l.scale);
    for (int i = 0; i < g->count; i++)
        q[i] = (uint8_t)(nearest((g->x[i] - l.offset) * inverse, g->low, g->high) - g->low);
}

/* The weighted squared error, less a term that is the same for every line. */
static double line_error(const group *g, moments m, line l)
{
    double scale = l.scale, offset = l.offset;
    return scale * (scale * m.qq + 2 * (offset * m.q - m.qx)) + offset * (offset * g->sum_w - 2.0 * g->sum_wx);
}

/* Least squares, with an offset of at most `offset_limit`, which is 0 or infinite. */
static line best_line(const group *g, moments m, float offset_limit)
{
    double determinant = (double)g->sum_w * m.qq - (double)m.q * m.q;
    if (g->low == 0 && determinant > 1e-5 * g->sum_w * m.qq) {
        line l = {(float)(((double)g->sum_w * m.qx - (double)m.q * g->sum_wx) / determinant),
                  (float)(((double)m.qq * g->sum_wx - (double)m.q * m.qx) / determinant)};
        if (l.offset <= offset_limit)
            return l;
    }
    return (line){m.qq > 0 ? m.qx / m.qq : 0, 0};
}

typedef struct search {
    const group *g;
    float offset_limit;
    line best;
    double error;
} search;

static void try_line(search *s, line start)
{
    moments m = group_round(s->g, start);
    line l = best_line(s->g, m, s->offset_limit);
    double error = line_error(s->g, m, l);
    if (error < s->error) {
        s->best = l;
        s->error = error;
    }
}

static line search_line(const group *g, float offset_limit)
{
    search s = {.g = g, .offset_limit = offset_limit};
    if (g->low < 0) { /* the largest value lands near the lowest code, which has no positive twin */
        float peak = g->most > -g->least ? g->most : g->least, step = MAX(0.125f, -g->low / 64);
        for (int trial = -5; trial <= 12; trial++)
            try_line(&s, (line){peak / (g->low + step * (float)trial), 0});
    } else { /* each end of the range lands a little inside or outside the codes */
        float least = MIN(g->least, offset_limit);
        s.best = (line){(g->most - least) / g->high, least};
        s.error = line_error(g, group_round(g, s.best), s.best);
        static const float overhangs[] = {-0.4f, -0.1f, 0.15f, 0.45f};
        for (size_t below = 0; below < COUNT_OF(overhangs); below++) {
            for (size_t above = 0; above < COUNT_OF(overhangs); above++) {
                float scale = (g->most - least) / (g->high + overhangs[below] + overhangs[above]);
                try_line(&s, (line){scale, least + scale * overhangs[below]});
            }
        }
    }
    try_line(&s, s.best);
    return s.best;
}

static void fit_one_group(const fit_grid *grid, const float *values, const float *importance, block_fit *fit)
{
    group g;
    group_prepare(&g, grid, values, importance);
    line l = search_line(&g, INFINITY);
    fit->d = f16_from_float(l.scale);
    fit->m = f16_from_float(l.offset);
    group_write(&g, (line){f16_to_float(fit->d), f16_to_float(fit->m)}, fit->q);
}

/* Picks group `index`'s integer scale and min near those of `wanted`, and writes its codes. */
static void settle_group(const fit_grid *grid, const group *g, line wanted, int index, block_fit *fit)
{
    float d = f16_to_float(fit->d), m = f16_to_float(fit->m);
    int low = grid->centered ? -grid->scale_levels / 2 : 0, high = low + grid->scale_levels - 1;
    int most_min = grid->centered ? 0 : high;
    int near_scale = (int)nearest(wanted.scale * inverse_or_zero(d), (float)low, (float)high);
    int near_min = (int)nearest(-wanted.offset * inverse_or_zero(m), 0, (float)most_min);
    double least_error = INFINITY;
    fit->scales[index] = near_scale;
    fit->mins[index] = near_min;
    for (int scale = MAX(low, near_scale - 1); scale <= MIN(high, near_scale + 1); scale++) {
        for (int min = MAX(0, near_min - 1); min <= MIN(most_min, near_min + 1); min++) {
            line l = {d * (float)scale, -m * (float)min};
            double error = line_error(g, group_round(g, l), l);
            if (error < least_error) {
                least_error = error;
                fit->scales[index] = scale;
                fit->mins[index] = min;
            }
        }
    }
    group_write(g, (line){d * (float)fit->scales[index], -m * (float)fit->mins[index]}, fit->q + index * g->count);
}

static void fit_groups(const fit_grid *grid, const float *values, const float *importance, block_fit *fit)
{
    group groups[16];
    line lines[16], widest = {0, 0};
    int group_count = 256 / grid->group_values;
    for (int i = 0; i < group_count; i++) {
        int first = i * grid->group_values;
        group_prepare(&groups[i], grid, values + first, importance ? importance + first : NULL);
        lines[i] = search_line(&groups[i], 0);
        widest.scale = fabsf(lines[i].scale) > fabsf(widest.scale) ? lines[i].scale : widest.scale;
        widest.offset = MIN(widest.offset, lines[i].offset);
    }
    int top = grid->centered ? -grid->scale_levels / 2 : grid->scale_levels - 1;
    fit->d = f16_from_float(widest.scale / (float)top);
    fit->m = f16_from_float(-widest.offset / (float)top);
    for (int i = 0; i < group_count; i++)
        settle_group(grid, &groups[i], lines[i], i, fit);
}

void fit_block(const fit_grid *grid, const float *values, const float *importance, block_fit *fit)
{
    if (grid->scale_levels)
        fit_groups(grid, values, importance, fit);
    else
        fit_one_group(grid, values, importance, fit);
}
