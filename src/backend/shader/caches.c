/* The size of each cache's unit, and copies to and from its stored form. shaders/cells.glsl describes a page,
 * shaders/ring.glsl a ring, and shaders/delta_state.glsl a state. */
#include "backend/shader/caches.h"

#include <stdlib.h>
#include <string.h>

enum { PIECE = 8, BLOCK = 32, SCALE_BYTES = 2 };

static bool logs_decays_by_line(const plan *p, const cache *c)
{
    for (const step *s = p->steps; s < p->steps + p->step_count; s++)
        if (s->kind == STEP_DELTA && s->delta.state == c && decays_by_line(&s->delta))
            return true;
    return false;
}

size_t cache_unit_bytes(const plan *p, const cache *c)
{
    if (c->kind == CACHE_PAGED)
        return ROUND_UP(cache_stored_bytes(c), 16);
    if (c->kind == CACHE_RING)
        return (size_t)float_pitch(ring_lines(c) * c->channels) * sizeof(float);
    size_t record = (size_t)ROUND_UP(c->key_size, 32) * (logs_decays_by_line(p, c) ? 2 : 1) + DELTA_SLICE + 4;
    return cache_stored_bytes(c) + (size_t)c->heads * MAX_TENTATIVE * (size_t)delta_slices(c) * record * sizeof(float);
}

/* One head's keys or values in a page. */
typedef struct run {
    uint8_t *own;
    quant_type type;
    size_t size, cells;
    bool of_keys, to_device;
} run;

/* Of item `item` among the `count` of a cell. */
static size_t number_in_run(const run *r, size_t cell, size_t item, size_t count)
{
    return r->of_keys ? item * r->cells + cell : cell * count + item;
}

static void move(const run *r, uint8_t *own, uint8_t *stored, size_t byte_count)
{
    memcpy(r->to_device ? own : stored, r->to_device ? stored : own, byte_count);
}

static void move_q8_0(const run *r, uint8_t *own, uint8_t *codes)
{
    uint64_t eight;
    memcpy(&eight, r->to_device ? codes : own, sizeof eight);
    eight ^= 0x8080808080808080u;
    memcpy(r->to_device ? own : codes, &eight, sizeof eight);
}

/* In a stored block, eight bytes hold one piece in their low nibbles and the piece two further on in their high ones.
 */
static void move_q4_0(const run *r, uint8_t *low, uint8_t *high, uint8_t *codes)
{
    for (size_t i = 0; i < PIECE / 2; i++) {
        uint8_t *from[2] = {low + i, high + i}, *pair[2] = {codes + 2 * i, codes + 2 * i + 1};
        uint8_t **source = r->to_device ? pair : from, **target = r->to_device ? from : pair;
        uint8_t a = *source[0], b = *source[1];
        *target[0] = (uint8_t)((a & 15) | b << 4);
        *target[1] = (uint8_t)(a >> 4 | (b & 0xf0));
    }
}

static void move_block(const run *r, size_t cell, size_t block, uint8_t *stored)
{
    size_t pieces = r->size / PIECE, piece_bytes = r->type == QUANT_Q8_0 ? PIECE : PIECE / 2;
    uint8_t *scales = r->own + r->cells * pieces * piece_bytes, *codes = stored + SCALE_BYTES, *own[BLOCK / PIECE];
    move(r, scales + number_in_run(r, cell, block, r->size / BLOCK) * SCALE_BYTES, stored, SCALE_BYTES);
    for (size_t i = 0; i < COUNT_OF(own); i++)
        own[i] = r->own + number_in_run(r, cell, block * COUNT_OF(own) + i, pieces) * piece_bytes;
    if (r->type == QUANT_Q4_0) {
        move_q4_0(r, own[0], own[2], codes);
        move_q4_0(r, own[1], own[3], codes + PIECE);
        return;
    }
    for (size_t i = 0; i < COUNT_OF(own); i++)
        move_q8_0(r, own[i], codes + i * PIECE);
}

static void move_run(const run *r, uint8_t *stored)
{
    bool coded = r->type == QUANT_Q8_0 || r->type == QUANT_Q4_0;
    size_t count = r->size / (coded ? BLOCK : PIECE), item_bytes = quant_bytes(r->type, coded ? BLOCK : PIECE);
    for (size_t cell = 0; cell < r->cells; cell++) {
        for (size_t item = 0; item < count; item++, stored += item_bytes) {
            if (coded)
                move_block(r, cell, item, stored);
            else
                move(r, r->own + number_in_run(r, cell, item, count) * item_bytes, stored, item_bytes);
        }
    }
}

static bool copy_page(program *p, const cache *c, const cache_copy *copy, error *err)
{
    size_t byte_count = cache_stored_bytes(c);
    uint8_t *page = malloc(byte_count);
    if (!page)
        return FAIL_NO_MEMORY(err);
    bool done = copy->to_device || program_exchange(p, copy, 0, page, byte_count, err);
    for (int i = 0; done && i < (c->value_in_key ? 1 : 2) * c->heads; i++) {
        bool of_keys = i < c->heads;
        size_t at = cache_cell_at(c, !of_keys, i % c->heads, 0);
        run r = {.own = page + at,
                 .type = of_keys ? c->key_type : c->value_type,
                 .size = (size_t)(of_keys ? c->key_size : c->value_size),
                 .cells = (size_t)cache_page_cells(c),
                 .of_keys = of_keys,
                 .to_device = copy->to_device};
        move_run(&r, (uint8_t *)copy->stored + at);
    }
    done = done && (!copy->to_device || program_exchange(p, copy, 0, page, byte_count, err));
    free(page);
    return done;
}

/* Lines that are neighbours in the ring go together, since each read waits for the device. */
static bool copy_ring(program *p, const cache *c, const cache_copy *copy, error *err)
{
    size_t line_bytes = (size_t)c->channels * sizeof(float);
    for (int line = 0, count; line < c->taps - 1; line += count) {
        int index = cache_copy_ring_index(copy, c, line), place = index % ring_lines(c);
        uint8_t *stored = (uint8_t *)copy->stored + (size_t)line * line_bytes;
        count = index < 0 ? 1 : MIN(c->taps - 1 - line, ring_lines(c) - place);
        if (index < 0 && !copy->to_device)
            memset(stored, 0, line_bytes);
        if (index >= 0 &&
            !program_exchange(p, copy, (size_t)place * line_bytes, stored, (size_t)count * line_bytes, err))
            return false;
    }
    return true;
}

bool program_copy_cache(program *p, const cache_copy *copy, error *err)
{
    const cache *c = program_cache(p, copy->cache);
    if (c->kind == CACHE_PAGED)
        return copy_page(p, c, copy, err);
    if (c->kind == CACHE_RING)
        return copy_ring(p, c, copy, err);
    return program_exchange(p, copy, 0, copy->stored, cache_stored_bytes(c), err);
}
