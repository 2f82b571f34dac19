#include "plan/run_shape.h"

/* The depth only sizes attention's grid, so it can grow in large steps. */
enum { LEAST_DEPTH = 2 * PAGE_CELLS, DEPTH_GROWTH = 4 };

run_shape run_shape_of(const batch *work, int phase)
{
    run_shape shape = {work->row_count,
                       work->wanted_count,
                       work->span_count,
                       work->pick,
                       .profiled = work->step_us != NULL,
                       .drafts = work->drafts,
                       .pick_among = work->pick_among,
                       .phase = phase};
    for (const row *r = work->rows; r < work->rows + work->row_count; r++)
        shape.marks |= (r->given ? MARK_GIVEN : 0) | (r->ahead ? MARK_AHEAD : 0) |
                       (r->shifts[0] || r->shifts[1] ? MARK_SHIFTED : 0);
    for (const span *s = work->spans; s < work->spans + work->span_count; s++) {
        shape.longest_span = MAX(shape.longest_span, s->count);
        shape.depth = MAX(shape.depth, work->rows[s->first].index + s->count);
    }
    return shape;
}

void run_shape_widen(run_shape *shape)
{
    int64_t depth = LEAST_DEPTH;
    while (depth < shape->depth)
        depth *= DEPTH_GROWTH;
    shape->depth = (int)MIN(depth, 1 << 30);
    shape->longest_span = shape->rows - shape->spans + 1;
}

table_part run_table_part(const batch *work, const span *s, int window, int table_length)
{
    const row *r = work->rows + s->first;
    size_t first = (size_t)(window ? MAX(0, r->index - window + 1) : 0) / PAGE_CELLS;
    size_t end = (size_t)(r->index + s->count - 1) / PAGE_CELLS + 1;
    return (table_part){(size_t)r->sequence * (size_t)table_length + first, end - first};
}

bool run_route_joins_next(const plan *p, int index)
{
    const step *s = p->steps + index;
    return s->kind == STEP_ROUTE && p->values[s->out.id].last_use == index + 1 && index + 1 < p->step_count &&
           s[1].kind == STEP_EXPERTS && s[1].experts.routes.id == s->out.id &&
           s[1].experts.routes.width == s->out.width && s[1].experts.in.id != s->out.id &&
           s[1].experts.add.id != s->out.id;
}
