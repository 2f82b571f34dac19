/* What the backends that record their runs have in common: which runs may share a recording, and what changes
 * between two of them. */
#pragma once

#include "plan/backend.h"

enum { MARK_GIVEN = 1, MARK_AHEAD = 2, MARK_SHIFTED = 4, ALL_MARKS = 7 };

/* All that the kernels of a run depend on. The rest is data. */
typedef struct run_shape {
    int rows, wanted, spans, pick;
    int longest_span; /* at least the rows of any span */
    int depth;        /* at least the cells that any row sees */
    int profiled, drafts, pick_among;
    int phase;
    int marks; /* what some row has. A run of text takes the kernels that it would in a plan for text alone */
} run_shape;

/* With the exact depth and longest span. */
run_shape run_shape_of(const batch *work, int phase);

/* Rounds those two up, so that one recording serves many runs. */
void run_shape_widen(run_shape *shape);

static inline int run_shape_rows(const run_shape *shape, const plan *p, value v)
{
    return p->values[v.id].wanted_only ? shape->wanted : shape->rows;
}

static inline step_range run_shape_steps(const run_shape *shape, const plan *p)
{
    return plan_phase_steps(p, shape->phase, shape->drafts);
}

/* How many rows of an input the run reads. */
static inline int run_shape_input_rows(const run_shape *shape, const plan *p, int index)
{
    bool is_needed = !p->values[p->inputs[index].id].only_given || shape->marks & MARK_GIVEN;
    return is_needed && plan_reads_input(p, index, shape->phase, shape->drafts)
               ? run_shape_rows(shape, p, p->inputs[index])
               : 0;
}

static inline int run_shape_outputs(const run_shape *shape, const plan *p)
{
    return shape->phase == p->later_phases ? p->output_count : 0;
}

/* The entries of a pool's page table that a span writes or sees. */
typedef struct table_part {
    size_t first, count;
} table_part;

table_part run_table_part(const batch *work, const span *s, int window, int table_length);

/* Whether step `index` is a route whose only reader is the next step, so that the two can run as one. */
bool run_route_joins_next(const plan *p, int index);
