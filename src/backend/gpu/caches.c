/* Copies between the caches and their stored form. The two differ only in quantized pages, where a head's codes all
 * come before its scales, and Q8_0's codes have no sign (kernels/cells.cuh). */
#include "backend/gpu/tiers.h"

#include <stdlib.h>
#include <string.h>

static void exchange(program *p, const cache_copy *copy, size_t at, void *host, size_t byte_count)
{
    uint8_t *own = p->base + at;
    gpu_copy(p->device->queue, copy->to_device ? own : host, copy->to_device ? host : own, byte_count);
}

/* Between a head's run of cells as the device has it and its stored blocks, each a scale and then its codes. */
static void regroup(const gpu_cells *side, size_t run_bytes, uint8_t *run, uint8_t *blocks, bool to_device)
{
    size_t block_bytes = quant_bytes((quant_type)side->type, 32), code_bytes = block_bytes - sizeof(uint16_t);
    size_t count = run_bytes / block_bytes;
    uint64_t flip = side->type == QUANT_Q8_0 ? 0x8080808080808080u : 0;
    for (size_t i = 0; i < count; i++, blocks += block_bytes) {
        uint8_t *scale = run + count * code_bytes + i * sizeof(uint16_t);
        memcpy(to_device ? scale : blocks, to_device ? blocks : scale, sizeof(uint16_t));
        uint8_t *own = run + i * code_bytes, *stored = blocks + sizeof(uint16_t);
        for (size_t at = 0; at < code_bytes; at += sizeof flip) {
            uint64_t codes;
            memcpy(&codes, (to_device ? stored : own) + at, sizeof codes);
            codes ^= flip;
            memcpy((to_device ? own : stored) + at, &codes, sizeof codes);
        }
    }
}

static bool copy_cells(program *p, const cache *c, const cache_copy *copy, bool of_values, error *err)
{
    const placed_cache *place = &p->caches[copy->cache];
    gpu_cells side = layout_cells(c, of_values);
    size_t run_bytes = (size_t)cache_page_cells(c) * cache_cell_bytes(c, of_values); /* only a lone head is padded */
    size_t byte_count = (size_t)c->heads * run_bytes, page_bytes = (size_t)c->heads * (size_t)side.run_bytes;
    size_t at = (of_values ? place->second_at : place->at) + (size_t)copy->unit * page_bytes;
    uint8_t *stored = (uint8_t *)copy->stored + cache_cell_at(c, of_values, 0, 0);
    if (side.type != QUANT_Q8_0 && side.type != QUANT_Q4_0) {
        exchange(p, copy, at, stored, byte_count);
        return true;
    }
    uint8_t *runs = malloc(byte_count);
    if (!runs)
        return FAIL_NO_MEMORY(err);
    if (!copy->to_device)
        exchange(p, copy, at, runs, byte_count);
    bool done = copy->to_device || gpu_wait(p->device->queue, err);
    for (size_t head = 0; done && head < byte_count; head += run_bytes)
        regroup(&side, run_bytes, runs + head, stored + head, copy->to_device);
    if (copy->to_device)
        exchange(p, copy, at, runs, byte_count);
    free(runs);
    return done;
}

static void copy_ring(program *p, const cache *c, const cache_copy *copy)
{
    size_t line_bytes = (size_t)c->channels * sizeof(float);
    int slots = ring_slots(c);
    size_t ring_at = p->caches[copy->cache].at + (size_t)copy->unit * (size_t)slots * line_bytes;
    for (int line = 0; line < c->taps - 1; line++) {
        int index = cache_copy_ring_index(copy, c, line);
        uint8_t *stored = (uint8_t *)copy->stored + (size_t)line * line_bytes;
        if (index >= 0)
            exchange(p, copy, ring_at + (size_t)(index % slots) * line_bytes, stored, line_bytes);
        else if (!copy->to_device)
            memset(stored, 0, line_bytes);
    }
}

bool program_copy_cache(program *p, const cache_copy *copy, error *err)
{
    const cache *c = p->plan->caches[copy->cache];
    gpu_enter(p->device->queue);
    if (c->kind == CACHE_PAGED && p->tiers)
        tiers_take_page(p, c->pool, copy->unit);
    if (c->kind == CACHE_RING)
        copy_ring(p, c, copy);
    else if (c->kind == CACHE_MATRIX)
        exchange(p, copy, p->caches[copy->cache].at + (size_t)copy->unit * cache_stored_bytes(c), copy->stored,
                 cache_stored_bytes(c));
    else if (!copy_cells(p, c, copy, false, err) || (!c->value_in_key && !copy_cells(p, c, copy, true, err)))
        return false;
    return copy->to_device || gpu_wait(p->device->queue, err); /* the next run reports a failed upload */
}
