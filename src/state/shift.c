/* Closes gaps: when tokens have been dropped from a conversation, the cells after them are moved up and their keys
 * turned to the new positions. They still hold what they saw of the dropped tokens, so they get a root of their own. */
#include "state/tree.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_RUNS = 256, MOST_KEY_SIZE = 1024, COMPARISONS_PER_TOKEN = 64 };

bool memory_can_shift(const plan *p)
{
    for (int i = 0; i < p->cache_count; i++) {
        const cache *c = p->caches[i];
        if (cache_is_recurrent(c) || c->window || c->stride || c->key_size > MOST_KEY_SIZE)
            return false;
    }
    return p->cache_count > 0;
}

typedef struct run {
    int from, count;
} run;

/* A conversation, and the runs of it that make up the start of a wish. */
typedef struct patchwork {
    node *tip;
    int32_t *tokens;
    node **nodes;
    run runs[MOST_RUNS];
    int run_count, length;
} patchwork;

static bool spell_out(patchwork *w, const tenant *t, const fingerprint roots[2])
{
    node *n = w->tip = t->tip;
    for (; n && n->parent; n = n->parent) {
        w->nodes[n->start / PAGE_CELLS] = n;
        memcpy(w->tokens + n->start, n->tokens, (size_t)n->count * sizeof *n->tokens);
    }
    return n && (fingerprint_equal(n->name, roots[0]) || fingerprint_equal(n->name, roots[1]));
}

static void find_runs(patchwork *w, int known_count, const memory_wish *wish)
{
    int64_t effort = (int64_t)COMPARISONS_PER_TOKEN * known_count;
    w->run_count = w->length = 0;
    for (int from = 0; from < known_count && w->run_count < MOST_RUNS && effort > 0;) {
        int left = wish->count - 1 - w->length;
        int count = common_tokens(w->tokens + from, wish->tokens + w->length, MIN(known_count - from, left));
        effort -= count;
        if (!count || (from && count < wish->least_reuse)) {
            from++;
            continue;
        }
        w->runs[w->run_count++] = (run){from, count};
        w->length += count;
        from += count;
    }
}

/* Some cells on their way from one stored page to another. */
typedef struct move {
    const char *from;
    char *to;
    int from_cell, to_cell, count;
    int distance; /* in positions, towards the start */
} move;

static void turn_keys(const cache *c, const rope *r, const move *cells)
{
    const quant_info *type = quant_describe(c->key_type);
    int pairs = r->frequencies->inputs;
    float key[MOST_KEY_SIZE], cosines[MOST_KEY_SIZE / 2], sines[MOST_KEY_SIZE / 2];
    for (int i = 0; i < pairs; i++) {
        double angle = -(double)cells->distance * ((const float *)r->frequencies->data)[i];
        cosines[i] = (float)cos(angle), sines[i] = (float)sin(angle);
    }
    for (int n = 0; n < c->heads * cells->count; n++) {
        char *stored = cells->to + cache_cell_at(c, false, n / cells->count, cells->to_cell + n % cells->count);
        type->decode(stored, key, (size_t)c->key_size);
        for (int i = 0; i < pairs; i++) {
            float *a = key + r->offset + (r->adjacent ? 2 * i : i), *b = a + (r->adjacent ? 1 : pairs);
            float turned = *a * cosines[i] - *b * sines[i];
            *b = *a * sines[i] + *b * cosines[i];
            *a = turned;
        }
        type->encode(key, stored, (size_t)c->key_size);
    }
}

/* The step that fills a cache is the first to name it, so the caches come in the order of the stored page. */
static void move_cells(const memory *m, move cells)
{
    for (const memory_stage *stage = m->setup.stages; stage < m->setup.stages + m->setup.stage_count; stage++) {
        const step *end = stage->steps->steps + plan_steps_run(stage->steps, false).end;
        for (const step *s = stage->steps->steps; s < end; s++) {
            if (s->kind != STEP_ATTEND || !s->attend.k.id)
                continue;
            const cache *c = s->attend.cache;
            for (int i = 0; i < 2 * c->heads; i++)
                memcpy(cells.to + cache_cell_at(c, i % 2, i / 2, cells.to_cell),
                       cells.from + cache_cell_at(c, i % 2, i / 2, cells.from_cell),
                       (size_t)cells.count * cache_cell_bytes(c, i % 2));
            if (cells.distance && s->attend.rope.frequencies)
                turn_keys(c, &s->attend.rope, &cells);
            cells.from += cache_stored_bytes(c);
            cells.to += cache_stored_bytes(c);
        }
    }
}

/* Returns how many tokens it has put in the sequence's pages: fewer than all if making room loses a source. */
static int sew(memory *m, int sequence, const patchwork *w)
{
    int pool = m->whole_pool, length = 0, within = 0;
    for (const run *r = w->runs; length < w->length;) {
        int start = length;
        const void *source = m->page_room[0];
        while (length < MIN(w->length, start + PAGE_CELLS)) {
            int from = r->from + within, cell = from % PAGE_CELLS;
            int count = MIN(MIN(r->count - within, PAGE_CELLS - cell), start + PAGE_CELLS - length);
            piece *p = &w->nodes[from / PAGE_CELLS]->pages[pool];
            source = p->cells >= cell + count ? piece_fetch(m, p, m->page_room[0]) : NULL;
            if (!source)
                break;
            move_cells(m, (move){source, m->page_room[1], cell, length - start, count, from - length});
            length += count;
            within += count;
            if (within == r->count)
                r++, within = 0;
        }
        parts_blank(m, pool, m->page_room[1], length - start);
        int32_t page = length > start ? recall_page(m, pool, m->page_room[1]) : -1;
        if (page < 0)
            return start;
        state_entries(m->sequences, pool, sequence)[start / PAGE_CELLS] = page;
        if (!source)
            break;
    }
    return length;
}

bool shift_recall(memory *m, int sequence, const memory_wish *wish, const fingerprint roots[2], int least)
{
    size_t pages = (size_t)m->setup.limits->table_length;
    patchwork w = {.tokens = malloc(pages * PAGE_CELLS * sizeof(int32_t)), .nodes = malloc(pages * sizeof(node *))};
    const tenant *best = NULL;
    for (const tenant *t = m->tenants; w.tokens && w.nodes && t < m->tenants + m->setup.limits->sequences; t++) {
        if (!spell_out(&w, t, roots))
            continue;
        find_runs(&w, t->tip_length, wish);
        if (w.length > least)
            least = w.length, best = t;
    }
    int length = 0;
    if (best && spell_out(&w, best, roots) && w.tip) {
        find_runs(&w, best->tip_length, wish);
        w.tip->pins++;
        length = sew(m, sequence, &w);
        state_adopt(m->sequences, sequence, wish->tokens, length);
        tree_unpin(m, w.tip);
    }
    free(w.tokens);
    free((void *)w.nodes);
    return length > 0;
}
