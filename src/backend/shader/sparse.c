/* Dispatches sparse_attend. The cells of each row are listed, beside the store, and attention then reads only those. */
#include "backend/shader/attention.h"

extern const shader shader_list_cells, shader_turn_back;

enum { THREADS = 256 };

bool check_sparse_attend(const device_traits *traits, const step *s, error *err)
{
    return attention_can_run(traits, s->sparse_attend.attend.cache, err);
}

static cell_lists list_cells(dispatcher *d, const sparse_attend_step *a)
{
    const cache *c = a->attend.cache;
    int tokens = most_tokens(d), stride = a->chosen.id && !a->summary ? a->stride : 0;
    int own = MIN(tokens, stride ? (a->chosen.width + 1) * stride - 1 : c->window ? c->window : tokens);
    int blocks = a->summary ? MIN(tokens / a->summary->stride, a->chosen.id ? a->chosen.width : tokens) : 0;
    cell_lists lists = {.tiles = DIVIDE_UP(own, PAGE_CELLS) + DIVIDE_UP(blocks, PAGE_CELLS), .summary = a->summary};
    lists.pitch = 1 + lists.tiles * PAGE_CELLS;
    lists.entries = take_scratch(d, (size_t)d->rows * (size_t)lists.pitch * 2 * sizeof(int32_t));

    floats chosen = floats_of(d, a->chosen);
    struct list_args args = {.own = page_args_of(d, c, stride),
                             .window = c->window,
                             .chosen_offset = chosen.offset,
                             .chosen_pitch = chosen.pitch,
                             .chosen_count = a->chosen.width,
                             .pitch = lists.pitch};
    if (a->summary)
        args.summary = page_args_of(d, a->summary, a->summary->stride);
    DISPATCH(d, args, &shader_list_cells, .grid = {DIVIDE_UP(lists.tiles * PAGE_CELLS, THREADS), d->rows},
             .threads = THREADS,
             .reads = {rows_range(d), pages_range(d, c->pool),
                       a->summary ? pages_range(d, a->summary->pool) : (range){0}, chosen.range},
             .writes[4] = lists.entries);
    return lists;
}

static void turn_back(dispatcher *d, const attend_step *a, floats out)
{
    struct turn_args args = {out.pitch,      a->heads,        a->cache->value_size, a->rope.frequencies->inputs,
                             a->rope.offset, a->rope.adjacent};
    DISPATCH(d, args, &shader_turn_back, .grid = {DIVIDE_UP(a->heads * args.rope_pairs, THREADS), d->rows},
             .threads = THREADS, .reads = {rows_range(d), weight_range(d, a->rope.frequencies)},
             .writes[2] = out.range);
}

void dispatch_sparse_attend(dispatcher *d, const step *s)
{
    const sparse_attend_step *a = &s->sparse_attend;
    floats out = floats_of(d, s->out);
    if (a->chosen.id || a->summary) {
        cell_lists lists = list_cells(d, a);
        attend_cells(d, &a->attend, &lists, out);
    } else {
        attend_cells(d, &a->attend, NULL, out);
    }
    if (a->turns_back)
        turn_back(d, &a->attend, out);
}
