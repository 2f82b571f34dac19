#include "state/state.h"

#include "state/image_token.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

/* Where the tokens so far have left the positions. */
typedef struct position_cursor {
    int lag;                  /* the next text's index less its position */
    int grid_end;             /* the index after the last token of a grid. From there on the rest is as it was */
    int origin, line, column; /* of that token */
} position_cursor;

typedef struct sequence_state {
    position_cursor positions;
    int32_t *tokens;
    int length;
    int settled;                     /* rows that rings and matrix states hold for good */
    int first_page[MAX_STATE_POOLS]; /* the table's entries are held from here to the end of the sequence */
} sequence_state;

typedef struct pool_state {
    page_pool *pages;
    int32_t *table;
    int window;
} pool_state;

struct sequence_set {
    pool_state pools[MAX_STATE_POOLS];
    int pool_count, table_length;
    int budget_pages, spare_pages;
    bool recurrent;
    int32_t *tokens;
    sequence_state sequences[];
};

/* Each sequence but one may waste most of its last page, and together they can still hold the whole context. */
static int budget_for(const program_limits *limits)
{
    return limits->table_length + limits->sequences - 1;
}

void state_size_pools(const plan *p, int context, program_limits *limits)
{
    limits->table_length = state_pages_for(context);
    for (int i = 0; i < p->pool_count; i++) {
        /* A run of cells may start and end with a page of which it uses one cell. */
        int64_t cells_each = (int64_t)p->pool_windows[i] - 1 + MAX_TENTATIVE + 2 * (int64_t)(PAGE_CELLS - 1);
        int64_t windowed = (cells_each * limits->sequences + limits->rows) / PAGE_CELLS;
        limits->pages[i] = p->pool_windows[i] ? (int)MIN(windowed, budget_for(limits)) : budget_for(limits);
    }
}

size_t state_host_bytes(const plan *p, const program_limits *limits)
{
    size_t numbers = (size_t)budget_for(limits) * PAGE_CELLS;
    for (int i = 0; i < p->pool_count; i++)
        numbers += (size_t)limits->sequences * (size_t)limits->table_length + 3 * (size_t)limits->pages[i];
    return numbers * sizeof(int32_t);
}

static bool allocate(sequence_set *s, const plan *p, const program_limits *limits, error *err)
{
    size_t entries = (size_t)limits->sequences * (size_t)limits->table_length;
    s->tokens = calloc(entries * PAGE_CELLS, sizeof *s->tokens);
    if (!s->tokens)
        return FAIL_NO_MEMORY(err);
    for (int i = 0; i < limits->sequences; i++)
        s->sequences[i].tokens = s->tokens + (size_t)i * (size_t)limits->table_length * PAGE_CELLS;

    for (int i = 0; i < s->pool_count; i++) {
        pool_state *pool = &s->pools[i];
        pool->window = i < p->pool_count ? p->pool_windows[i] : 0;
        pool->pages = page_pool_open(i < p->pool_count ? limits->pages[i] : budget_for(limits), err);
        pool->table = calloc(entries, sizeof *pool->table);
        if (!pool->pages || !pool->table)
            return FAIL_NO_MEMORY(err);
    }
    return true;
}

sequence_set *state_open(const plan *p, const program_limits *limits, error *err)
{
    sequence_set *s = calloc(1, sizeof *s + (size_t)limits->sequences * sizeof(sequence_state));
    if (!s) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    bool all_windows = true;
    for (int i = 0; i < p->pool_count; i++)
        all_windows &= p->pool_windows[i] != 0;
    s->pool_count = p->pool_count + all_windows;
    s->table_length = limits->table_length;
    s->budget_pages = s->spare_pages = budget_for(limits);
    for (int i = 0; i < p->cache_count; i++)
        s->recurrent |= cache_is_recurrent(p->caches[i]);
    if (!allocate(s, p, limits, err)) {
        state_close(s);
        return NULL;
    }
    return s;
}

void state_close(sequence_set *s)
{
    if (!s)
        return;
    for (int i = 0; i < s->pool_count; i++) {
        page_pool_close(s->pools[i].pages);
        free(s->pools[i].table);
    }
    free(s->tokens);
    free(s);
}

int state_length(const sequence_set *s, int sequence)
{
    return s->sequences[sequence].length;
}

const int32_t *state_tokens(const sequence_set *s, int sequence)
{
    return s->sequences[sequence].tokens;
}

int state_budget_pages(const sequence_set *s)
{
    return s->budget_pages;
}

int state_spare_pages(const sequence_set *s)
{
    return s->spare_pages;
}

const int32_t *state_table(const sequence_set *s, int pool)
{
    return s->pools[pool].table;
}

int32_t *state_entries(const sequence_set *s, int pool, int sequence)
{
    return s->pools[pool].table + (size_t)sequence * (size_t)s->table_length;
}

/* The page of the oldest cell that the row at `index` sees. */
static int first_seen_page(const pool_state *pool, int index)
{
    return pool->window && index >= pool->window ? (index - pool->window + 1) / PAGE_CELLS : 0;
}

/* The row of the token at `index`, which follows those that the cursor has passed. */
static row next_row(position_cursor *c, int32_t token, int index)
{
    row r = {.token = is_image_token(token) ? 0 : token, .index = index, .position = index - c->lag};
    image_place place = image_token_place(token);
    if (place == PLACE_AS_TEXT)
        return r;
    if (place == PLACE_STARTS_GRID)
        *c = (position_cursor){.origin = r.position};
    c->line += place == PLACE_STARTS_LINE;
    c->column = place == PLACE_IN_LINE ? c->column + 1 : 0;
    c->grid_end = index + 1;
    c->lag = c->grid_end - MAX(r.position, c->origin + MAX(c->line, c->column) + 1);
    r.position = c->origin;
    r.shifts[0] = c->line;
    r.shifts[1] = c->column;
    return r;
}

static void retrace_positions(sequence_state *q)
{
    q->positions = (position_cursor){0};
    for (int index = 0; index < q->length; index++)
        next_row(&q->positions, q->tokens[index], index);
}

void state_append(sequence_set *s, int sequence, const int32_t *tokens, span *run, row *rows)
{
    sequence_state *q = &s->sequences[sequence];
    int held = state_pages_for(q->length), needed = state_pages_for(q->length + run->count);
    assert(needed <= s->table_length && needed - held <= s->spare_pages);
    assert(run->count > 0 && run->tentative <= MIN(run->count, MAX_TENTATIVE));

    s->spare_pages -= needed - held;
    for (int i = 0; i < s->pool_count; i++)
        for (int page = held; page < needed; page++)
            state_entries(s, i, sequence)[page] = page_pool_take(s->pools[i].pages);

    for (int i = 0; i < run->count; i++) {
        int index = q->length + i;
        q->tokens[index] = tokens[i];
        rows[run->first + i] = next_row(&q->positions, tokens[i], index);
        rows[run->first + i].sequence = sequence;
    }
    run->tentative |= run->count == 1;
    run->replay = q->length - q->settled;
    q->length += run->count;
    q->settled = q->length - run->tentative;
}

row state_append_draft(sequence_set *s, int sequence, int32_t token)
{
    int settled = s->sequences[sequence].settled;
    row added;
    state_append(s, sequence, &token, &(span){.count = 1}, &added);
    s->sequences[sequence].settled = settled;
    return added;
}

void state_settle(sequence_set *s, int sequence)
{
    sequence_state *q = &s->sequences[sequence];
    for (int i = 0; i < s->pool_count; i++) {
        int keep = first_seen_page(&s->pools[i], q->length - MAX_TENTATIVE);
        while (q->first_page[i] < keep)
            page_pool_drop(s->pools[i].pages, state_entries(s, i, sequence)[q->first_page[i]++]);
    }
}

bool state_reaches(const sequence_set *s, int sequence, int length)
{
    const sequence_state *q = &s->sequences[sequence];
    if (length == 0)
        return true;
    if (length < 0 || length > q->length || (s->recurrent && length < q->settled))
        return false;
    for (int i = 0; i < s->pool_count; i++)
        if (first_seen_page(&s->pools[i], length) < q->first_page[i])
            return false;
    return true;
}

void state_rollback(sequence_set *s, int sequence, int length)
{
    assert(state_reaches(s, sequence, length));
    sequence_state *q = &s->sequences[sequence];
    int held = state_pages_for(q->length), kept = state_pages_for(length);
    for (int i = 0; i < s->pool_count; i++) {
        for (int page = held - 1; page >= MAX(kept, q->first_page[i]); page--)
            page_pool_drop(s->pools[i].pages, state_entries(s, i, sequence)[page]);
        q->first_page[i] = MIN(q->first_page[i], kept);
    }
    s->spare_pages += held - kept;
    q->length = length;
    q->settled = MIN(q->settled, length);
    if (length < q->positions.grid_end)
        retrace_positions(q);
}

int state_pool_count(const sequence_set *s)
{
    return s->pool_count;
}

int state_window(const sequence_set *s, int pool)
{
    return s->pools[pool].window;
}

page_pool *state_pages(sequence_set *s, int pool)
{
    return s->pools[pool].pages;
}

int state_first_seen_page(const sequence_set *s, int pool, int length)
{
    return first_seen_page(&s->pools[pool], length);
}

int state_settled(const sequence_set *s, int sequence)
{
    return s->sequences[sequence].settled;
}

void state_adopt(sequence_set *s, int sequence, const int32_t *tokens, int length)
{
    sequence_state *q = &s->sequences[sequence];
    assert(q->length == 0 && state_pages_for(length) <= MIN(s->table_length, s->spare_pages));
    memcpy(q->tokens, tokens, (size_t)length * sizeof *tokens);
    q->length = q->settled = length;
    retrace_positions(q);
    for (int i = 0; i < s->pool_count; i++)
        q->first_page[i] = first_seen_page(&s->pools[i], length);
    s->spare_pages -= state_pages_for(length);
}
