/* select. Rows go in waves, which bounds the memory for their ratings. In a wave, a task rates some blocks for all rows
 * of one span, and then a task keeps the best of one row. A row that keeps all that it sees rates nothing. */
#include "backend/cpu/heads.h"
#include "backend/cpu/pages.h"

#include <string.h>

enum { WAVE_ROWS = 32, TASK_BLOCKS = 4 * PANEL };

/* The rows of one span in a wave, and the blocks that the last of them sees. */
typedef struct team {
    int first, rows, blocks;
} team;

typedef struct selection {
    const step_run *run;
    const select_step *step;
    paged keys;
    size_t heads, key_size; /* padded */
    size_t rank_stride;
    float *queries, *shares; /* by row of the wave and head */
    int32_t *ranks;          /* by row of the wave and block */
    float *room;             /* for each worker, PANEL keys */

    int first; /* row of the wave */
    team teams[WAVE_ROWS];
    int team_count;
} selection;

static selection lay_out(const step_run *run)
{
    const select_step *s = &run->step->select;
    selection job = {run, s, paged_of(run, s->cache), ROUND_UP((size_t)(s->q.width / s->cache->key_size), 4)};
    job.key_size = (size_t)job.keys.shape.key_size;
    job.rank_stride = ROUND_UP((size_t)run->limits->table_length * PAGE_CELLS / (size_t)s->cache->stride, PANEL);
    size_t rows = (size_t)MIN(run->rows, WAVE_ROWS);
    job.queries = carve(run->scratch, rows * job.heads, job.key_size * sizeof(float));
    job.shares = carve(run->scratch, rows * job.heads, sizeof(float));
    job.ranks = carve(run->scratch, rows, job.rank_stride * sizeof(int32_t));
    job.room = carve(run->scratch, (size_t)run->workers, PANEL * job.key_size * sizeof(float));
    return job;
}

static float *worker_room(const selection *job, int worker)
{
    return job->room + (size_t)worker * PANEL * job->key_size;
}

static void prepare_row(void *context, int i, int worker)
{
    const selection *job = context;
    const step_run *run = job->run;
    const select_step *s = job->step;
    int r = job->first + i;
    size_t size = (size_t)s->cache->key_size, heads = (size_t)s->q.width / size;
    turns by = find_turns(&s->rope, run->batch->rows[r].position, worker_room(job, worker), (int)size);
    float *query = job->queries + (size_t)i * job->heads * job->key_size,
          *shares = job->shares + (size_t)i * job->heads;
    for (size_t head = 0; head < heads; head++, query += job->key_size) {
        norm_head(run->kernels, query, value_row(run, s->q, r) + head * size, (int)size, s->q_norm, 1);
        turn_head(run->kernels, &s->rope, by, query);
        shares[head] = s->shares.id ? value_row(run, s->shares, r)[head] : 1;
    }
    memset(query, 0, (job->heads - heads) * job->key_size * sizeof *query);
    memset(shares + heads, 0, (job->heads - heads) * sizeof *shares);
}

/* Blocks past the last repeat it. */
static void rate_blocks(void *context, int task, int worker)
{
    const selection *job = context;
    const team *t = &job->teams[task % job->team_count];
    int first = task / job->team_count * TASK_BLOCKS;
    if (first >= t->blocks)
        return;
    head_view h = paged_view(&job->keys, job->run, t->first, 0);
    const uint8_t *keys[TASK_BLOCKS + PANEL];
    for (int i = 0; i < TASK_BLOCKS + PANEL; i++)
        keys[i] = paged_block(&job->keys, &h, MIN(first + i, t->blocks - 1));
    size_t place = (size_t)(t->first - job->first);
    job->run->kernels->rate(&(rating){.type = h.key_type,
                                      .key_size = h.key_size,
                                      .keys = keys,
                                      .count = ROUND_UP(MIN(TASK_BLOCKS, t->blocks - first), PANEL),
                                      .rows = t->rows,
                                      .heads = (int)job->heads,
                                      .queries = job->queries + place * job->heads * job->key_size,
                                      .shares = job->shares + place * job->heads,
                                      .ranks = job->ranks + place * job->rank_stride + first,
                                      .rank_stride = job->rank_stride,
                                      .scratch = worker_room(job, worker)});
}

/* Finds the least rank that is kept, bit by bit. If too many reach it, the earliest of those that equal it are left. */
static void keep_best(const kernels *k, const int32_t *ranks, int count, float *kept, int wanted)
{
    int64_t least = INT32_MIN;
    int reaching = count;
    for (int64_t bit = (int64_t)1 << 31; bit && reaching > wanted; bit /= 2) {
        int found = k->count_ranks(ranks, count, (int32_t)(least + bit));
        if (found >= wanted) {
            least += bit;
            reaching = found;
        }
    }
    for (int block = 0; block < count; block++) {
        if (ranks[block] < least)
            continue;
        if (reaching > wanted && ranks[block] == least)
            reaching--;
        else
            *kept++ = (float)block;
    }
}

static void choose_blocks(void *context, int i, int worker)
{
    (void)worker;
    const selection *job = context;
    const step_run *run = job->run;
    int r = job->first + i, visible = visible_blocks(run, r, job->step->cache->stride), wanted = job->step->count;
    float *out = value_row(run, run->step->out, r);
    if (visible > wanted)
        keep_best(run->kernels, job->ranks + (size_t)i * job->rank_stride, visible, out, wanted);
    else
        for (int block = 0; block < wanted; block++)
            out[block] = block < visible ? (float)block : -1;
}

/* Lists those that have blocks to leave out. Returns the most blocks that one of them sees. */
static int find_teams(selection *job, int end)
{
    int most = 0;
    job->team_count = 0;
    for (int r = job->first; r < end;) {
        const span *s = span_of(job->run->batch, r);
        team t = {r, MIN(end, s->first + s->count) - r};
        r += t.rows;
        t.blocks = visible_blocks(job->run, r - 1, job->step->cache->stride);
        if (t.blocks > job->step->count) {
            job->teams[job->team_count++] = t;
            most = MAX(most, t.blocks);
        }
    }
    return most;
}

static void select_blocks(const step_run *run)
{
    selection job = lay_out(run);
    for (; job.first < run->rows; job.first += WAVE_ROWS) {
        int rows = MIN(WAVE_ROWS, run->rows - job.first), blocks = find_teams(&job, job.first + rows);
        if (blocks) {
            run_light_tasks(run, rows, 4 * job.step->q.width, prepare_row, &job);
            run_tasks(run, job.team_count * DIVIDE_UP(blocks, TASK_BLOCKS), rate_blocks, &job);
        }
        run_light_tasks(run, rows, 16 * blocks, choose_blocks, &job);
    }
}

static void reserve(const step_run *run)
{
    lay_out(run);
}

const step_code cpu_select = {select_blocks, reserve};
