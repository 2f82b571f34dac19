#include "backend/selftest/player.h"

#include "backend/selftest/juggler.h"
#include "base/random.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

struct player {
    trial *trial;
    const plan *plan;
    backend *backend;
    program *program;
    program_limits limits;
    juggler *experts; /* or NULL */
    arena memory;
    uint64_t seed;
    int lengths[MAX_SEQUENCES], replays[MAX_SEQUENCES];

    int *pages; /* laid out as a page table: 1 + the page's place in `shuffled`, or 0 for none yet */
    int pages_taken;
    int32_t *shuffled[MAX_POOLS];

    /* The batches at hand, one after another. */
    batch batches[MAX_PHASES];
    row *rows;
    uint64_t *row_seeds, *first_draws; /* the second are without new draws */
    int32_t *wanted;
    span spans[MAX_SEQUENCES];
    int32_t *tables[MAX_POOLS];
    float *inputs[MAX_PORTS];
    double *step_us;
};

int turn_piece_count(const turn *next)
{
    int count = 0;
    while (count < MAX_SEQUENCES && next->pieces[count].count)
        count++;
    return count;
}

int turn_row_count(const turn *next)
{
    int rows = 0;
    for (int i = 0; i < turn_piece_count(next); i++)
        rows += next->pieces[i].count;
    return rows;
}

static bool is_wanted(const trial *t, wanted_rows wanted, int r, int rows)
{
    if (t->pooled)
        return (r + 1) % t->pooled == 0;
    return wanted == WANT_ALL || (wanted == WANT_SOME && r % 3 == 1) || (wanted == WANT_LAST && r == rows - 1);
}

static program_limits find_limits(const trial *t, const plan *p)
{
    program_limits limits = {.wanted = 1};
    int written[MAX_SEQUENCES] = {0}, skipped[MAX_SEQUENCES] = {0};
    for (const turn *next = t->turns; next < t->turns + t->turn_count; next++) {
        for (int phase = 0; phase <= p->later_phases; phase++) {
            int rows = 0, wanted = 0;
            for (int i = 0; i < turn_piece_count(next); i++)
                rows += next->pieces[i].phase == phase ? next->pieces[i].count : 0;
            for (int r = 0; r < rows; r++)
                wanted += is_wanted(t, next->wanted, r, rows);
            limits.rows = MAX(limits.rows, rows);
            limits.wanted = MAX(limits.wanted, wanted);
        }
        for (const piece *c = next->pieces; c < next->pieces + turn_piece_count(next); c++) {
            limits.sequences = MAX(limits.sequences, c->sequence + 1);
            written[c->sequence] += c->count;
            skipped[c->sequence] += c->skip_pages;
        }
    }
    for (int sequence = 0; sequence < limits.sequences; sequence++) {
        int pages = DIVIDE_UP(written[sequence], PAGE_CELLS);
        limits.table_length = MAX(limits.table_length, pages + skipped[sequence]);
        for (int pool = 0; pool < p->pool_count; pool++)
            limits.pages[pool] += pages + pool;
    }
    return limits;
}

static bool allocate_pool(player *pl, int pool, size_t table_entries)
{
    int count = pl->limits.pages[pool];
    int32_t *pages = pl->shuffled[pool] = arena_alloc(&pl->memory, (size_t)count, sizeof *pages);
    pl->tables[pool] = arena_alloc(&pl->memory, table_entries, sizeof(int32_t));
    for (int i = 0; pages && i < count; i++) {
        uint64_t other = random_bits(&pl->seed) % (uint64_t)(i + 1);
        pages[i] = pages[other];
        pages[other] = i;
    }
    return pages && pl->tables[pool];
}

static bool allocate(player *pl)
{
    arena *memory = &pl->memory;
    if (pl->trial->tiers && pl->backend == pl->trial->tested &&
        !(pl->experts = juggler_make(pl->trial, pl->plan, memory, &pl->limits)))
        return false;
    size_t rows = (size_t)pl->limits.rows * (size_t)(pl->plan->later_phases + 1);
    size_t table_entries = (size_t)pl->limits.sequences * (size_t)pl->limits.table_length;
    pl->pages = arena_alloc(memory, table_entries, sizeof *pl->pages);
    pl->rows = arena_alloc(memory, rows, sizeof *pl->rows);
    pl->row_seeds = arena_alloc(memory, rows, sizeof *pl->row_seeds);
    pl->first_draws = arena_alloc(memory, rows, sizeof *pl->first_draws);
    pl->wanted = arena_alloc(memory, rows, sizeof *pl->wanted);
    pl->step_us = arena_alloc(memory, (size_t)pl->plan->step_count, sizeof *pl->step_us);
    bool allocated = pl->pages && pl->rows && pl->row_seeds && pl->first_draws && pl->wanted && pl->step_us;
    for (int i = 0; i < pl->plan->input_count; i++) {
        pl->inputs[i] = arena_alloc(memory, rows * (size_t)pl->plan->inputs[i].width, sizeof(float));
        allocated &= pl->inputs[i] != NULL;
    }
    for (int pool = 0; pool < pl->plan->pool_count; pool++)
        allocated &= allocate_pool(pl, pool, table_entries);
    return allocated;
}

player *player_open(trial *t, const plan *p, backend *b)
{
    player *pl = malloc(sizeof *pl);
    if (pl)
        *pl = (player){.trial = t, .plan = p, .backend = b, .limits = find_limits(t, p), .seed = t->input_seed};
    memory_need need;
    if (!pl || !allocate(pl))
        error_set(&t->err, HEARTH_NO_MEMORY, "out of memory");
    else if (b->measure(b, p, &pl->limits, &need, &t->err))
        pl->program = b->compile(b, p, &pl->limits, (progress){0}, &t->err);
    if (pl && pl->program)
        return pl;
    player_close(pl);
    return NULL;
}

void player_close(player *pl)
{
    if (!pl)
        return;
    pl->backend->discard(pl->program);
    arena_free(&pl->memory);
    free(pl);
}

void player_rewind(player *pl)
{
    memset(pl->lengths, 0, sizeof pl->lengths);
    memset(pl->replays, 0, sizeof pl->replays);
}

bool player_hand_over(player *from, player *to)
{
    error *err = &from->trial->err;
    for (int i = 0; i < from->plan->cache_count; i++) {
        const cache *c = from->plan->caches[i];
        bool paged = c->kind == CACHE_PAGED;
        cache_copy copy = {.cache = i, .stored = arena_alloc(&from->memory, cache_stored_bytes(c) + 1, 1)};
        if (!copy.stored)
            return FAIL_NO_MEMORY(err);
        for (int n = 0; n < (paged ? from->pages_taken : from->limits.sequences); n++) {
            copy.unit = paged ? from->shuffled[c->pool][n] : n;
            copy.length = paged ? 0 : from->lengths[n];
            copy.to_device = false;
            if (!from->backend->copy_cache(from->program, &copy, err))
                return false;
            copy.to_device = true;
            if (!to->backend->copy_cache(to->program, &copy, err))
                return false;
        }
    }
    return true;
}

static uint64_t mix(uint64_t seed, uint64_t number)
{
    seed += number;
    return random_bits(&seed);
}

/* Gives the piece pages to write, and enters in the tables just those that it writes or sees. */
static void enter_pages(player *pl, const piece *c)
{
    size_t table = (size_t)c->sequence * (size_t)pl->limits.table_length;
    int *pages = pl->pages + table, *length = &pl->lengths[c->sequence];
    int filled = *length / PAGE_CELLS;
    assert(!c->skip_pages || (filled && *length % PAGE_CELLS == 0));
    for (int i = 0; filled && i < c->skip_pages; i++)
        pages[filled + i] = pages[mix(pl->trial->input_seed, (uint64_t)i) % (uint64_t)filled];
    *length += c->skip_pages * PAGE_CELLS;

    int last = (*length + c->count - 1) / PAGE_CELLS;
    for (int i = 0; i <= last; i++)
        if (!pages[i])
            pages[i] = ++pl->pages_taken;
    for (int pool = 0; pool < pl->plan->pool_count; pool++) {
        int window = pl->plan->pool_windows[pool];
        for (int i = window ? MAX(0, *length + 1 - window) / PAGE_CELLS : 0; i <= last; i++)
            pl->tables[pool][table + (size_t)i] = pl->shuffled[pool][pages[i] - 1];
    }
}

/* In lines of five patches, all at the position of the first. */
static void make_patch(row *r, int patch, int count)
{
    r->position -= patch;
    r->given = 1;
    r->ahead = count - 1 - patch;
    r->shifts[0] = patch / 5;
    r->shifts[1] = patch % 5;
}

static void add_piece(player *pl, const turn *next, const piece *c, batch *work)
{
    const trial *t = pl->trial;
    int sequence = c->sequence;
    if (c->restart)
        pl->lengths[sequence] = pl->replays[sequence] = 0;
    enter_pages(pl, c);
    int first = (int)(work->rows - pl->rows);
    pl->spans[work->spans - pl->spans + work->span_count++] =
        (span){work->row_count, c->count, pl->replays[sequence], c->tentative};
    for (int i = 0; i < c->count; i++) {
        int r = first + work->row_count++, index = pl->lengths[sequence] + i;
        int variation = (i >= c->count - c->rejected) + 2 * c->restart, draws = next->draws ? next->draws[r] : 0;
        uint64_t place = mix(mix(t->input_seed, (uint64_t)sequence), (uint64_t)index);
        uint64_t seed = mix(place, (uint64_t)variation + 4 * (uint64_t)draws);
        int token = (int)(random_bits(&seed) % (uint64_t)t->vocabulary);
        pl->rows[r] = (row){token, sequence, index, t->first_position + index + 5 * sequence};
        if (i >= c->image_at && i < c->image_at + c->image_rows)
            make_patch(&pl->rows[r], i - c->image_at, c->image_rows);
        pl->row_seeds[r] = seed;
        pl->first_draws[r] = mix(place, (uint64_t)variation);
    }
    pl->lengths[sequence] += c->count - c->rejected;
    pl->replays[sequence] = c->tentative - c->rejected;
}

static void fill_input(const player *pl, int port, const batch *work, bool spoiled, play_options options)
{
    const trial *t = pl->trial;
    const value_info *info = &pl->plan->values[pl->plan->inputs[port].id];
    bool is_steady = t->shakes_first_input && port > 0;
    for (int r = 0; r < (info->wanted_only ? work->wanted_count : work->row_count); r++) {
        float *values = pl->inputs[port] + (size_t)r * (size_t)info->width;
        uint64_t seed = mix((is_steady ? pl->first_draws : pl->row_seeds)[work->rows - pl->rows + r], (uint64_t)port);
        float deviation = (t->end_step ? 1 : t->deviations[port]) * (0.6f + 0.8f * (float)random_unit(&seed));
        for (int i = 0; i < info->width; i++)
            values[i] = spoiled ? NAN : deviation * trial_noise(&seed);
        if (port == 0 && t->edit_input)
            t->edit_input(values, info->width, &seed);
        seed = mix(seed, options.jitter_seed);
        for (int i = 0; options.jitter != 0 && !is_steady && i < info->width; i++)
            values[i] *= 1 + options.jitter * trial_noise(&seed);
    }
}

static bool is_needed(const plan *p, int port, const batch *work)
{
    bool any_given = false;
    for (int r = 0; r < work->row_count; r++)
        any_given |= work->rows[r].given != 0;
    for (const step *s = p->steps; s < p->steps + p->step_count; s++)
        if (s->kind == STEP_EMBED && s->embed.given.id == p->inputs[port].id)
            return any_given;
    return true;
}

static batch make_batch(player *pl, const turn *next, int phase, play_options options)
{
    const batch *before = phase ? &pl->batches[phase - 1] : &(batch){.spans = pl->spans};
    size_t first = (size_t)phase * (size_t)pl->limits.rows;
    batch work = {.rows = pl->rows + first,
                  .spans = before->spans + before->span_count,
                  .wanted = pl->wanted + first,
                  .drafts = next->drafts,
                  .pick = options.pick};
    work.next = phase < pl->plan->later_phases ? &pl->batches[phase + 1] : NULL;
    work.pick_among = options.pick ? next->pick_among : 0;
    work.step_us = pl->trial->timed ? pl->step_us : NULL;
    for (int pool = 0; pool < pl->plan->pool_count; pool++) {
        work.pages[pool] = pl->tables[pool];
        for (int i = 0; !phase && i < pl->limits.sequences * pl->limits.table_length; i++)
            pl->tables[pool][i] = i % 2 ? 0x3fffffff : -0x3fffffff;
    }
    for (int i = 0; i < turn_piece_count(next); i++)
        if (next->pieces[i].phase == phase)
            add_piece(pl, next, &next->pieces[i], &work);
    for (int r = 0; r < work.row_count; r++)
        if (is_wanted(pl->trial, next->wanted, r, work.row_count))
            pl->wanted[first + (size_t)work.wanted_count++] = r;
    for (int i = 0; i < pl->plan->input_count; i++) {
        if (!plan_reads_input(pl->plan, i, phase, next->drafts) || !is_needed(pl->plan, i, &work))
            continue;
        fill_input(pl, i, &work, next->spoiled, options);
        work.inputs[i] = pl->inputs[i];
    }
    return work;
}

/* NULL on failure. */
static void *keep_result(player *pl, const void *result, size_t result_bytes)
{
    void *copy = arena_alloc(&pl->memory, result_bytes, 1);
    if (!copy || (result_bytes && !result)) {
        error_set(&pl->trial->err, copy ? HEARTH_DEVICE : HEARTH_NO_MEMORY, copy ? "no result" : "out of memory");
        return NULL;
    }
    return result_bytes ? memcpy(copy, result, result_bytes) : copy;
}

bool player_run(player *pl, const turn *next, play_options options, outcome *out)
{
    for (int phase = 0; phase <= pl->plan->later_phases; phase++)
        pl->batches[phase] = make_batch(pl, next, phase, options);
    batch work = pl->batches[pl->plan->later_phases];
    results given = {0};
    if (pl->experts)
        juggler_break(pl->experts, next->unreadable);
    if (!pl->backend->run(pl->program, pl->batches, &given, &pl->trial->err) ||
        (pl->experts && !juggler_is_content(pl->experts, &pl->trial->err)))
        return false;
    *out = (outcome){.rows = work.row_count, .wanted = work.wanted_count};
    out->asked = keep_result(pl, work.rows, (size_t)work.row_count * sizeof *work.rows);
    if (!out->asked)
        return false;
    for (int i = 0; i < pl->plan->output_count; i++) {
        const value_info *info = &pl->plan->values[pl->plan->outputs[i].id];
        size_t rows = (size_t)(info->wanted_only ? out->wanted : out->rows);
        if (options.pick) {
            out->candidates = keep_result(pl, given.candidates, rows * (size_t)options.pick * sizeof(candidate));
            return out->candidates != NULL;
        }
        out->outputs[i] = keep_result(pl, given.outputs[i], rows * (size_t)info->width * sizeof(float));
        if (!out->outputs[i])
            return false;
    }
    return true;
}

const float *player_read_output(player *pl, int wanted_row)
{
    return pl->backend->read_output(pl->program, wanted_row, &pl->trial->err);
}
