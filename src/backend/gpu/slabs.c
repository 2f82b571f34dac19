/* Shapes the launches of kernels/slabs.cu. A plan with phases passes the same small matrices many times, with a few
 * tens of rows, where matvec would read each four times and gemm needs two more kernels. A phase takes slabs for all
 * its products or for none, since the form of their inputs follows from that. */
#include "backend/gpu/kernels/image_args.h"
#include "backend/gpu/launch.h"

#include <limits.h>

static bool suits(const project_step *p)
{
    for (int i = 0; i < MAX_MATRICES && p->w[i]; i++)
        if (p->w[i]->type != QUANT_F16 || p->w[i]->matrices > 1 || p->w[i]->scales || p->w[i]->outputs % TILE_LINES)
            return false;
    return p->glu != GLU_CAPPED && !p->up.id && p->soft_cap == 0 && p->add.offset % 4 == 0;
}

bool slabs_suit(const plan *p, int phase)
{
    step_range steps = plan_phase_steps(p, phase, false);
    for (const step *s = p->steps + steps.first; s < p->steps + steps.end; s++)
        if (s->kind == STEP_ROUTE || s->kind == STEP_MERGE || (s->kind == STEP_PROJECT && !suits(&s->project)))
            return false;
    return HAS_MMA;
}

bool slabs_join_next(const program *p, int index)
{
    const step *s = p->plan->steps + index;
    const value_info *between = p->plan->values + s->out.id;
    if (!p->has_slabs[between->phase] || s->kind != STEP_PROJECT || s->project.add.id ||
        between->last_use != index + 1 || index + 1 == p->plan->step_count || s[1].kind != STEP_ADJUST)
        return false;
    const adjust_step *a = &s[1].adjust;
    return a->in.id == s->out.id && a->in.width == s->out.width && a->epsilon == 0 && !a->bias && !a->curve &&
           !a->clamps && a->add.id != s->out.id && a->add.offset % 4 == 0;
}

/* The instance with which the busiest processor loads the least. */
static gpu_launch shape_for(const launcher *l, int tiles)
{
    gpu_launch best = {0};
#if HAS_MMA
    static const struct {
        const gpu_kernel *kernel;
        int tiles, rows;
    } instances[] = {{&kernel_slab_32x16, 2, 16}, {&kernel_slab_32x64, 2, 64}, {&kernel_slab_64x64, 4, 64}};
    for (int i = 0, least = INT_MAX; i < (int)COUNT_OF(instances); i++) {
        int across = DIVIDE_UP(tiles, instances[i].tiles), down = DIVIDE_UP(l->rows, instances[i].rows);
        int loads = DIVIDE_UP(across * down, l->p->device->properties.processors) *
                    (instances[i].tiles * TILE_LINES + MIN(instances[i].rows, l->rows));
        if (loads < least)
            best = (gpu_launch){instances[i].kernel, {across, down}, ROW_THREADS, SLAB_SHARED_BYTES};
        least = MIN(least, loads);
    }
#else
    (void)l, (void)tiles;
#endif
    return best;
}

void launch_slabs(launcher *l, const step *s)
{
    const project_step *p = &s->project;
    const adjust_step *next = slabs_join_next(l->p, l->step) ? &s[1].adjust : NULL;
    slab_args args = {.in = prepare_input(l, p->in, p->norm, 0).halves.data,
                      .rows = l->rows,
                      .glu = (int)p->glu,
                      .scale = p->scale,
                      .gain = next ? vector_of(l, next->gain) : NULL,
                      .add = floats_of(l, next ? next->add : p->add),
                      .out = target_of(l, s[next != NULL].out)};
    for (int i = 0; i < MAX_MATRICES && p->w[i]; i++) {
        args.w[i] = matrix_of(l, p->w[i], p->bias[i]);
        args.tiles += p->w[i]->outputs / TILE_LINES;
    }
    launch_kernel(l, shape_for(l, args.tiles), &args, sizeof args);
}
