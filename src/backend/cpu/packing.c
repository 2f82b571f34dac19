#include "backend/cpu/packing.h"

#include "base/file.h"
#include "base/log.h"
#include "base/machine.h"

#include <stdlib.h>

enum { SLAB_BYTES = 16 << 20 }; /* copied before its source is released */

/* In the order of step_run's `packed`. Any may be NULL. */
static void list_dense(const step *s, const weight *list[MAX_MATRICES])
{
    for (int i = 0; i < MAX_MATRICES; i++)
        list[i] = s->kind == STEP_PROJECT ? s->project.w[i] : NULL;
    if (s->kind == STEP_EMBED)
        list[0] = s->embed.table;
    if (s->kind == STEP_MERGE)
        list[0] = s->merge.gates;
    if (s->kind == STEP_EXPERTS) {
        list[0] = s->experts.shared.gate;
        list[1] = s->experts.shared.up;
        list[2] = s->experts.shared.down;
    }
}

/* The bytes of each weight's copy, 0 if it gets none; NULL if memory is short.
 * A table is packed only if a product uses it too. */
static size_t *size_copies(const cpu_device *cpu, const plan *p, arena *memory)
{
    size_t *sizes = arena_alloc(memory, (size_t)p->weight_count, sizeof *sizes);
    for (const step *s = p->steps; sizes && s < p->steps + p->step_count; s++) {
        const weight *list[MAX_MATRICES];
        list_dense(s, list);
        for (int i = 0; i < MAX_MATRICES && s->kind != STEP_EMBED; i++)
            if (list[i] && !quant_is_trellis(list[i]->type) && cpu->kernels.can_pack(list[i]->type))
                sizes[plan_weight_index(p, list[i])] =
                    ROUND_UP(packed_matrix_bytes(list[i]) * (size_t)list[i]->matrices, ALIGNMENT);
    }
    return sizes;
}

static bool is_routed(const plan *p, const weight *w)
{
    for (const step *s = p->steps; s < p->steps + p->step_count; s++)
        for (int part = 0; s->kind == STEP_EXPERTS && part < EXPERT_PARTS; part++)
            if (expert_part(&s->experts.routed, part) == w)
                return true;
    return false;
}

static size_t unpacked_bytes(const plan *p, const weight *w, bool tiers)
{
    return tiers && is_routed(p, w) ? 0 : plan_held_bytes(p, w);
}

bool packing_measure(const cpu_device *cpu, const plan *p, bool tiers, size_t *weight_bytes_out, error *err)
{
    arena memory = {0};
    const size_t *sizes = size_copies(cpu, p, &memory);
    bool sized = sizes != NULL;
    *weight_bytes_out = 0;
    for (int i = 0; sized && i < p->weight_count; i++)
        *weight_bytes_out += sizes[i] ? sizes[i] : unpacked_bytes(p, p->weights[i], tiers);
    arena_free(&memory);
    return sized || FAIL_NO_MEMORY(err);
}

typedef struct slab {
    const kernels *kernels;
    product lines; /* more than a PANEL of them */
    uint8_t *to;
} slab;

static void pack_panel(void *context, int task, int worker)
{
    (void)worker;
    const slab *s = context;
    product panel = s->lines;
    size_t offset = (size_t)task * PANEL * panel.line_bytes;
    panel.lines += offset;
    panel.outputs = MIN(PANEL, panel.outputs - task * PANEL);
    s->kernels->pack(&panel, s->to + offset);
}

static void advance(progress report, size_t more_bytes)
{
    if (report.advance)
        report.advance(report.context, more_bytes);
}

static void pack_matrix(const cpu_device *cpu, const weight *w, int matrix, uint8_t *to, progress report)
{
    size_t line_bytes = weight_line_bytes(w);
    int most = PANEL * (int)DIVIDE_UP(SLAB_BYTES, PANEL * line_bytes);
    for (int first = 0; first < w->outputs; first += most) {
        int count = MIN(most, w->outputs - first);
        const uint8_t *from = weight_line(w, matrix, first);
        size_t size = (size_t)count * line_bytes;
        slab s = {
            &cpu->kernels, {w->type, from, from + size, line_bytes, w->inputs, count}, to + (size_t)first * line_bytes};
        monitor_lock(cpu->turn);
        pool_run(cpu->pool, cpu->prompt_threads, DIVIDE_UP(count, PANEL), pack_panel, &s);
        monitor_unlock(cpu->turn);
        if (w->mapped)
            file_release_pages(from, size);
        advance(report, size);
    }
}

/* Leaves `memory` empty if there is too little. */
static void take_memory(carver *memory, size_t size)
{
    if (!size)
        return;
    if (size <= machine_survey("").available_bytes / 4 * 3)
        memory->base = machine_allocate(size, PAGES_HUGE);
    if (!memory->base)
        log_line(LOG_NOTICE,
                 "too little memory is free to rearrange %zu MiB of weights: they stay in the file, "
                 "which is slower",
                 size >> 20);
}

bool packing_run(const cpu_device *cpu, const plan *p, bool tiers, arena *tables, progress report, packed_weights *out,
                 error *err)
{
    const size_t *sizes = size_copies(cpu, p, tables);
    uint8_t **copies = arena_alloc(tables, (size_t)p->weight_count, sizeof *copies);
    out->by_step = arena_alloc(tables, (size_t)p->step_count, sizeof *out->by_step);
    if (!sizes || !copies || !out->by_step)
        return FAIL_NO_MEMORY(err);
    size_t total_bytes = 0;
    for (int i = 0; i < p->weight_count; i++)
        total_bytes += sizes[i];
    take_memory(&out->memory, total_bytes);

    for (int i = 0; i < p->weight_count; i++) {
        const weight *w = p->weights[i];
        if (!sizes[i] || !out->memory.base) {
            advance(report, unpacked_bytes(p, w, tiers));
            continue;
        }
        copies[i] = carve(&out->memory, sizes[i], 1);
        for (int m = 0; m < w->matrices; m++)
            pack_matrix(cpu, w, m, copies[i] + (size_t)m * packed_matrix_bytes(w), report);
    }
    for (int s = 0; s < p->step_count; s++) {
        const weight *list[MAX_MATRICES];
        list_dense(&p->steps[s], list);
        for (int i = 0; i < MAX_MATRICES; i++)
            out->by_step[s][i] = list[i] ? copies[plan_weight_index(p, list[i])] : NULL;
    }
    return true;
}
