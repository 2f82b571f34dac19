#include "stand_in.h"

#include "base/thread.h"
#include "support/unit.h"

#include "base/random.h"

#include <stdlib.h>

enum { MOST_SEQUENCES = 4, MOST_ROWS = 2048, CHECKED_CELLS = 1500 };

struct program {
    cache caches[3];
    const cache *list[3];
    step attend;
    plan shape;
    uint64_t *cells[3];
    uint64_t settled[MOST_SEQUENCES], logged[MOST_SEQUENCES][MAX_TENTATIVE];
};

struct stand_in {
    program own;
    backend device;
    memory_stage stage;
    program_limits limits;
    sequence_set *sequences;
    memory *conversations;
    uint64_t *sums[MOST_SEQUENCES];  /* of the first 0, 1, 2... tokens */
    int32_t *summed[MOST_SEQUENCES]; /* those tokens, so that a long chat need not be summed again */
    int summed_counts[MOST_SEQUENCES], prompt_counts[MOST_SEQUENCES];
    row rows[MOST_ROWS];
};

/* Where cells can move, the lowest bits tell the token. */
uint64_t stand_in_sum(const stand_in *s, uint64_t sum, int32_t token)
{
    sum ^= (uint64_t)token;
    return s->own.shape.step_count ? random_bits(&sum) << 16 | (uint16_t)token : random_bits(&sum);
}

static bool copy_cache(program *p, const cache_copy *copy, error *err)
{
    (void)err;
    const cache *c = &p->caches[copy->cache];
    bool paged = c->kind == CACHE_PAGED;
    void *own = paged ? p->cells[copy->cache] + (size_t)copy->unit * PAGE_CELLS : &p->settled[copy->unit];
    if (!copy->to_device)
        memset(copy->stored, 0, cache_stored_bytes(c));
    memcpy(copy->to_device ? own : copy->stored, copy->to_device ? copy->stored : own,
           paged ? cache_stored_bytes(c) : 8);
    return true;
}

static void add_cache(program *p, cache c)
{
    if (c.kind == CACHE_PAGED) {
        c = (cache){CACHE_PAGED, 1, 2, .value_in_key = true, .window = c.window, .pool = p->shape.pool_count++};
        p->shape.pool_windows[c.pool] = c.window;
    }
    p->caches[p->shape.cache_count] = c;
    p->list[p->shape.cache_count] = &p->caches[p->shape.cache_count];
    p->shape.cache_count++;
}

stand_in *stand_in_open(stand_in_options o)
{
    stand_in *s = calloc(1, sizeof *s);
    program *p = &s->own;
    p->shape.caches = p->list;
    if (o.window)
        add_cache(p, (cache){CACHE_PAGED, .window = o.window});
    if (!o.no_whole_pool)
        add_cache(p, (cache){CACHE_PAGED});
    if (o.recurrent)
        add_cache(p, (cache){CACHE_MATRIX, 1, 1, o.state_floats ? o.state_floats : 4 * PAGE_CELLS});
    p->attend = (step){.kind = STEP_ATTEND, .attend = {.k = {.id = 1}, .cache = p->caches}};
    p->shape.steps = &p->attend;
    p->shape.step_count = o.can_shift;
    s->limits = (program_limits){.rows = o.rows ? o.rows : 100, .sequences = MAX(o.sequences, 1)};
    state_size_pools(&p->shape, o.context, &s->limits);
    for (int i = 0; i < p->shape.pool_count; i++)
        p->cells[i] = calloc((size_t)s->limits.pages[i] * PAGE_CELLS, sizeof(uint64_t));
    for (int i = 0; i < s->limits.sequences; i++) {
        s->sums[i] = calloc((size_t)o.context + 1, sizeof(uint64_t));
        s->summed[i] = calloc((size_t)o.context, sizeof(int32_t));
    }
    s->device.copy_cache = copy_cache;
    s->device.device.is_gpu = o.is_gpu;
    s->stage = (memory_stage){&s->device, p, &p->shape};
    s->sequences = state_open(&p->shape, &s->limits, NULL);
    s->conversations = memory_open(&(memory_setup){s->sequences,
                                                   &s->limits,
                                                   &s->stage,
                                                   1,
                                                   {o.weights, 1},
                                                   .can_shift = o.can_shift,
                                                   .ram_bytes = o.ram_bytes,
                                                   .folder = o.folder,
                                                   .disk_bytes = o.disk_bytes},
                                   NULL);
    assert_non_null(s->conversations);
    return s;
}

void stand_in_close(stand_in *s)
{
    memory_close(s->conversations);
    for (int pool = 0; pool < s->own.shape.pool_count; pool++) {
        assert_int_equal(page_pool_spare(state_pages(s->sequences, pool)), s->limits.pages[pool]);
        free(s->own.cells[pool]);
    }
    for (int i = 0; i < s->limits.sequences; i++) {
        free(s->sums[i]);
        free(s->summed[i]);
    }
    state_close(s->sequences);
    free(s);
}

memory *stand_in_memory(stand_in *s)
{
    return s->conversations;
}

const sequence_set *stand_in_sequences(const stand_in *s)
{
    return s->sequences;
}

static uint64_t *cell(stand_in *s, int pool, int sequence, int index)
{
    int32_t page = state_entries(s->sequences, pool, sequence)[index / PAGE_CELLS];
    return &s->own.cells[pool][page * PAGE_CELLS + index % PAGE_CELLS];
}

/* Of a long conversation, only the end. */
static void check_cells(stand_in *s, int sequence, int first_row, int end)
{
    for (int pool = 0; pool < s->own.shape.pool_count; pool++) {
        int window = s->own.shape.pool_windows[pool];
        for (int i = MAX(first_row - (window ? window : CHECKED_CELLS) + 1, 0); i < end; i++)
            if (*cell(s, pool, sequence, i) != s->sums[sequence][i + 1])
                fail_msg("row %d sees a wrong cell %d in pool %d", first_row, i, pool);
    }
}

int stand_in_attach(stand_in *s, memory_wish wish, int *cached)
{
    int sequence = memory_choose_sequence(s->conversations, &wish);
    int known = memory_attach(s->conversations, sequence, &wish);
    *cached = state_length(s->sequences, sequence);
    assert_true((*cached <= known || wish.least_reuse) && *cached < wish.count);
    s->prompt_counts[sequence] = wish.count;
    uint64_t *sums = s->sums[sequence];
    bool may_have_moved = wish.allows_shifted && s->own.shape.step_count;
    int first = s->own.shape.step_count ? 0 : MIN(s->summed_counts[sequence], *cached);
    while (memcmp(s->summed[sequence], wish.tokens, (size_t)first * sizeof *wish.tokens) != 0)
        first /= 2;
    s->summed_counts[sequence] = *cached;
    for (int i = first; i < *cached; i++) {
        s->summed[sequence][i] = wish.tokens[i];
        sums[i + 1] = may_have_moved ? *cell(s, 0, sequence, i) : stand_in_sum(s, sums[i], wish.tokens[i]);
        if (may_have_moved && (uint16_t)sums[i + 1] != wish.tokens[i])
            fail_msg("cell %d was moved from another token", i);
    }
    return sequence;
}

static void advance_state(program *p, int sequence, const span *run, const row *rows, const uint64_t *sums)
{
    uint64_t sum = !rows->index ? 0 : run->replay ? p->logged[sequence][run->replay - 1] : p->settled[sequence];
    assert_int_equal(sum, sums[rows->index]);
    int settling = run->count - run->tentative;
    p->settled[sequence] = sums[rows->index + settling];
    for (int i = 0; i < run->tentative; i++)
        p->logged[sequence][i] = sums[rows->index + settling + i + 1];
}

bool stand_in_step(stand_in *s, int sequence, const int32_t *tokens, int count)
{
    int length = state_length(s->sequences, sequence), prompt_left = s->prompt_counts[sequence] - length;
    if (length >= count)
        return false;
    span run = {0};
    run.count = memory_fit_rows(s->conversations, sequence, MIN(MAX(prompt_left, 1), s->limits.rows), &run.tentative);
    memory_before_run(s->conversations, sequence, run.count);
    state_append(s->sequences, sequence, tokens + length, &run, s->rows);
    uint64_t *sums = s->sums[sequence];
    s->summed_counts[sequence] = length + run.count;
    for (int i = length; i < length + run.count; i++) {
        s->summed[sequence][i] = tokens[i];
        sums[i + 1] = stand_in_sum(s, sums[i], tokens[i]);
        for (int pool = 0; pool < s->own.shape.pool_count; pool++)
            *cell(s, pool, sequence, i) = sums[i + 1];
    }
    if (prompt_left > 0 || length % 16 == 0)
        check_cells(s, sequence, length, length + run.count);
    if (s->own.shape.cache_count > s->own.shape.pool_count)
        advance_state(&s->own, sequence, &run, s->rows, sums);
    state_settle(s->sequences, sequence);
    memory_after_run(s->conversations, sequence);
    return true;
}

int stand_in_ask(stand_in *s, const int32_t *tokens, int prompt_count, int count)
{
    int cached, sequence = stand_in_attach(s, (memory_wish){tokens, prompt_count}, &cached);
    while (stand_in_step(s, sequence, tokens, count))
        continue;
    memory_detach(s->conversations, sequence, true);
    return prompt_count - cached;
}

void stand_in_rest(stand_in *s)
{
    for (int64_t wait_us; (wait_us = memory_tend(s->conversations)) >= 0;)
        if (wait_us)
            thread_give_way();
}
