#include "support/unit.h"

#include "base/random.h"
#include "state/page_pool.h"
#include "state/state.h"

#include <stdlib.h>

enum { CONTEXT = 700, SEQUENCES = 3, ROWS = 100, WINDOW = 70, POOLS = 2, MOST_PAGES = 16 };

static const cache paged = {.kind = CACHE_PAGED}, matrix = {.kind = CACHE_MATRIX};
static const cache *const both_kinds[] = {&paged, &matrix};

/* Stands in for a backend: a cell holds the token written to it, and a recurrent state the tokens folded in. */
typedef struct world {
    plan shape;
    program_limits limits;
    sequence_set *s;
    int32_t cells[POOLS][MOST_PAGES * PAGE_CELLS];
    int32_t truth[SEQUENCES][CONTEXT];
    int length[SEQUENCES], folded[SEQUENCES], logged[SEQUENCES];
    int32_t next_token;
} world;

static world *world_open(int window, bool recurrent)
{
    world *w = calloc(1, sizeof *w);
    w->shape = (plan){.caches = both_kinds,
                      .cache_count = recurrent ? 2 : 1,
                      .pool_windows = {0, window},
                      .pool_count = window ? 2 : 1};
    w->limits = (program_limits){.rows = ROWS, .sequences = SEQUENCES};
    state_size_pools(&w->shape, CONTEXT, &w->limits);
    assert_true(w->limits.pages[0] <= MOST_PAGES);
    w->s = state_open(&w->shape, &w->limits, NULL);
    assert_non_null(w->s);
    return w;
}

static void world_close(world *w)
{
    state_close(w->s);
    free(w);
}

static int32_t *cell(world *w, int pool, int sequence, int index)
{
    int32_t page = state_table(w->s, pool)[sequence * w->limits.table_length + index / PAGE_CELLS];
    assert_in_range(page, 0, w->limits.pages[pool] - 1);
    return &w->cells[pool][page * PAGE_CELLS + index % PAGE_CELLS];
}

static void store(world *w, const span *run, const row *rows)
{
    const row *first = &rows[run->first];
    int q = first->sequence;
    assert_in_range(run->replay, 0, first->index ? w->logged[q] : 0);
    if (w->shape.cache_count == 2)
        assert_int_equal(first->index ? w->folded[q] + run->replay : 0, first->index);
    w->logged[q] = run->tentative;
    w->folded[q] = first->index + run->count - run->tentative;
    for (const row *r = first; r < first + run->count; r++)
        for (int pool = 0; pool < w->shape.pool_count; pool++)
            *cell(w, pool, q, r->index) = r->token;
}

static void check_sight(world *w, const span *run, const row *rows)
{
    const row *first = &rows[run->first];
    for (int pool = 0; pool < w->shape.pool_count; pool++) {
        int window = w->shape.pool_windows[pool];
        for (int i = window ? MAX(first->index - window + 1, 0) : 0; i < first->index + run->count; i++)
            assert_int_equal(*cell(w, pool, first->sequence, i), w->truth[first->sequence][i]);
    }
}

static void run_batch(world *w, const int counts[SEQUENCES], int tentative)
{
    row rows[ROWS];
    span spans[SEQUENCES];
    int span_count = 0, row_count = 0;
    for (int q = 0; q < SEQUENCES; q++) {
        int count = MIN(MIN(counts[q], ROWS - row_count), CONTEXT - w->length[q]);
        if (!count || state_pages_for(w->length[q] + count) - state_pages_for(w->length[q]) > state_spare_pages(w->s))
            continue;
        for (int i = 0; i < count; i++)
            w->truth[q][w->length[q] + i] = ++w->next_token;
        spans[span_count] = (span){.first = row_count, .count = count, .tentative = MIN(tentative, count)};
        state_append(w->s, q, w->truth[q] + w->length[q], &spans[span_count++], rows);
        w->length[q] += count;
        row_count += count;
    }
    for (int i = 0; i < span_count; i++)
        store(w, &spans[i], rows);
    for (int i = 0; i < span_count; i++) {
        check_sight(w, &spans[i], rows);
        state_settle(w->s, rows[spans[i].first].sequence);
    }
}

static int below(uint64_t *seed, int limit)
{
    return (int)(random_bits(seed) % (uint64_t)limit);
}

static void wander(world *w, uint64_t seed)
{
    int taken_back = 0;
    for (int turn = 0; turn < 3000; turn++) {
        int counts[SEQUENCES], q = below(&seed, SEQUENCES), charged = 0;
        for (int i = 0; i < SEQUENCES; i++)
            counts[i] = below(&seed, below(&seed, 2) ? 3 : ROWS + 1);
        run_batch(w, counts, below(&seed, MAX_TENTATIVE + 1));

        int depth = below(&seed, below(&seed, 4) ? 20 : CONTEXT), length = MAX(w->length[q] - depth, 0);
        if (state_reaches(w->s, q, length)) {
            taken_back += length > 0 && depth > 0;
            state_rollback(w->s, q, length);
            w->length[q] = length;
        }
        for (int i = 0; i < SEQUENCES; i++) {
            assert_int_equal(state_length(w->s, i), w->length[i]);
            assert_true(memcmp(state_tokens(w->s, i), w->truth[i], (size_t)w->length[i] * sizeof(int32_t)) == 0);
            charged += state_pages_for(w->length[i]);
        }
        assert_int_equal(state_spare_pages(w->s), state_budget_pages(w->s) - charged);
    }
    assert_true(taken_back > 100);
}

static void every_row_sees_its_own_past(void **unused)
{
    (void)unused;
    const int windows[] = {0, 1, 2, 49, 50, 64, WINDOW};
    for (size_t i = 0; i < 2 * COUNT_OF(windows); i++) {
        world *w = world_open(windows[i / 2], i % 2);
        wander(w, i);
        world_close(w);
    }
}

static void a_window_pool_does_not_grow_with_the_context(void **unused)
{
    (void)unused;
    plan shape = {.pool_windows = {0, 1024}, .pool_count = 2};
    program_limits limits = {.rows = 512, .sequences = 1};
    state_size_pools(&shape, 131072, &limits);
    assert_int_equal(limits.pages[0], 131072 / PAGE_CELLS);
    assert_in_range(limits.pages[1], (1024 + 512) / PAGE_CELLS, (1024 + 512) / PAGE_CELLS + 2);
}

static void each_kind_of_cache_has_its_reach(void **unused)
{
    (void)unused;
    const struct {
        int window;
        bool recurrent;
        int deepest;
    } cases[] = {{0, false, 1}, {WINDOW, false, 4 * PAGE_CELLS + WINDOW - 1}, {0, true, 395}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        world *w = world_open(cases[i].window, cases[i].recurrent);
        for (int chunk = 0; chunk < 4; chunk++)
            run_batch(w, (int[SEQUENCES]){100}, 5);
        for (int length = 0; length <= 401; length++) {
            bool reaches = length == 0 || (length >= cases[i].deepest && length <= 400);
            assert_int_equal(state_reaches(w->s, 0, length), reaches);
        }
        world_close(w);
    }
}

static void a_page_is_spare_after_its_last_reference(void **unused)
{
    (void)unused;
    page_pool *pool = page_pool_open(3, NULL);
    int32_t first = page_pool_take(pool), second = page_pool_take(pool);
    assert_int_not_equal(first, second);
    page_pool_hold(pool, first);
    page_pool_drop(pool, first);
    assert_int_equal(page_pool_spare(pool), 1);
    page_pool_drop(pool, first);
    assert_int_equal(page_pool_spare(pool), 2);
    assert_int_equal(page_pool_take(pool), first);
    page_pool_close(pool);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_row_sees_its_own_past),
        cmocka_unit_test(a_window_pool_does_not_grow_with_the_context),
        cmocka_unit_test(each_kind_of_cache_has_its_reach),
        cmocka_unit_test(a_page_is_spare_after_its_last_reference),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
