#include "engine/split.h"

#include <math.h>
#include <stdlib.h>

/* Of the head's bytes. A prompt skips it, and gains far more from even shares than replies do, which bandwidth binds.
 */
static const double HEAD_WEIGHT = 0.25;

static double weights_of(const step *s)
{
    step_parts parts = step_list_parts(s);
    double total = 0;
    for (int i = 0; i < parts.weight_count && s->kind != STEP_EMBED && s->kind != STEP_LOOKUP; i++)
        total += (double)weight_bytes(parts.weights[i]);
    return total;
}

/* Of those that this step is the first to name. The plan lists them in that order, and `counted` have gone before. */
static double caches_of(const plan *p, const step *s, const program_limits *limits, int *counted)
{
    step_parts parts = step_list_parts(s);
    double total = 0;
    for (int i = 0; i < parts.cache_count; i++) {
        const cache *c = parts.caches[i];
        if (plan_cache_index(p, c) < *counted)
            continue;
        total += (double)cache_stored_bytes(c) * (c->kind == CACHE_PAGED ? limits->pages[c->pool] : limits->sequences);
        ++*counted;
    }
    return total;
}

int split_list_cuts(const plan *whole, int layers, const program_limits *limits, arena *memory, cut_point **cuts,
                    error *err)
{
    cut_point *list = *cuts = arena_alloc(memory, (size_t)layers + 1, sizeof *list);
    if (!list)
        return FAIL_NO_MEMORY(err);
    int count = 1, layer = 0, caches = 0;
    int steps_run = plan_steps_run(whole, false).end;
    double total = 0, work = 0;
    for (int i = 0; i < whole->step_count; i++) {
        const step *s = &whole->steps[i];
        if (s->layer > layer && s->layer < layers && i < steps_run) {
            arena trial = {0};
            error why = {0};
            layer = s->layer;
            if (plan_part(whole, 0, i, &trial, &why))
                list[count++] = (cut_point){layer, i, total, work};
            arena_free(&trial);
            if (why.status == HEARTH_NO_MEMORY)
                return FAIL_NO_MEMORY(err);
        }
        total += weights_of(s) + caches_of(whole, s, limits, &caches);
        work += i < steps_run ? (double)step_weight_bytes(s) * (s->wanted_only ? HEAD_WEIGHT : 1) : 0;
    }
    list[count] = (cut_point){layers, whole->step_count, total, work};
    return count + 1;
}

/* The sum of these is least with equal loads, and the fullest share outweighs all others. */
static double strain(double amount, double size)
{
    double load = amount / size;
    load *= load;
    load *= load;
    return size * load * load;
}

static double amount_before(const cut_point *cut, split_measure by)
{
    return by == SPLIT_LAYERS ? cut->layer : by == SPLIT_WORK ? cut->work : cut->bytes;
}

typedef struct way {
    double strain; /* the least with which so many shares reach a cut */
    int from;
} way;

bool split_choose(const cut_point *cuts, int cut_count, const double *sizes, int count, split_measure by, int *chosen,
                  error *err)
{
    if (count >= cut_count)
        return FAIL(err, HEARTH_UNSUPPORTED, "%d devices are too many: this model can be cut into %d part%s at most",
                    count, cut_count - 1, cut_count == 2 ? "" : "s");
    way *ways = calloc((size_t)(count + 1) * (size_t)cut_count, sizeof *ways);
    if (!ways)
        return FAIL_NO_MEMORY(err);
    for (int share = 0; share < count; share++) {
        const way *before = ways + (size_t)share * (size_t)cut_count;
        way *after = ways + (size_t)(share + 1) * (size_t)cut_count;
        for (int end = share + 1; end < cut_count; end++) {
            after[end] = (way){INFINITY, share};
            for (int from = share; from < (share ? end : 1); from++) {
                double amount = amount_before(&cuts[end], by) - amount_before(&cuts[from], by);
                double sum = before[from].strain + strain(amount, sizes[share]);
                if (sum < after[end].strain)
                    after[end] = (way){sum, from};
            }
        }
    }
    chosen[count] = cut_count - 1;
    for (int share = count; share > 0; share--)
        chosen[share - 1] = ways[(size_t)share * (size_t)cut_count + (size_t)chosen[share]].from;
    free(ways);
    return true;
}
