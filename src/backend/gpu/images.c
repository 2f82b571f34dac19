/* Shapes the launches of kernels/images.cu. */
#include "backend/gpu/kernels/image_args.h"
#include "backend/gpu/launch.h"

void launch_adjust(launcher *l, const step *s)
{
    const adjust_step *a = &s->adjust;
    int width = s->out.width;
    adjust_args args = {.in = floats_of(l, a->in),
                        .add = floats_of(l, a->add),
                        .norm = {vector_of(l, a->gain), a->epsilon, width},
                        .bias = vector_of(l, a->bias),
                        .centred = a->centred,
                        .gelu = a->curve == CURVE_GELU,
                        .exact_gelu = a->curve == CURVE_GELU_ERF,
                        .least = a->least,
                        .most = a->most,
                        .out = target_of(l, s->out)};
    bool by_fours = (width | a->in.offset | a->add.offset) % 4 == 0 && (a->epsilon == 0 || width <= ADJUST_RUN);
    LAUNCH(l, args, by_fours ? &kernel_adjust_fours : &kernel_adjust,
           {l->rows, by_fours ? DIVIDE_UP(width, ADJUST_RUN) : 1}, ROW_THREADS, 2 * WARP * sizeof(float));
}

void launch_pool(launcher *l, const step *s)
{
    const gather_step *g = &s->gather;
    pool_args args = {NULL, floats_of(l, g->in), wanted_of(l), g->in.width, g->pooled, g->mean, target_of(l, s->out)};
    LAUNCH(l, args, &kernel_pool, {l->rows, DIVIDE_UP(args.width, ROW_THREADS)}, ROW_THREADS);
}

void launch_given(launcher *l, const step *s)
{
    given_args args = {NULL, rows_of(l), floats_of(l, s->embed.given), s->out.width, target_of(l, s->out)};
    LAUNCH(l, args, &kernel_given, {l->rows, DIVIDE_UP(args.width, ROW_THREADS)}, ROW_THREADS);
}
