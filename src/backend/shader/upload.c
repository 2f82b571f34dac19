/* Puts a program's weights into its buffers, which hold zeros. The file's pages are released behind each copy, so
 * that a device that shares the host's memory holds the only one. */
#include "backend/shader/program.h"

#include "base/file.h"
#include "quant/codebooks.h"

enum { CHUNK_BYTES = 8 << 20 };

typedef struct upload {
    const program *p;
    transfer *transfer;
    progress report;
    size_t sent_bytes;
} upload;

static void advance(upload *u, size_t byte_count)
{
    if (u->report.advance && byte_count)
        u->report.advance(u->report.context, byte_count);
    u->sent_bytes += byte_count;
}

static void send_bytes(upload *u, range to, const weight *w, const uint8_t *from)
{
    for (size_t at = 0; at < to.bytes; at += CHUNK_BYTES) {
        range chunk = range_part(to, at, MIN(to.bytes - at, (size_t)CHUNK_BYTES));
        transfer_send(u->transfer, chunk, from + at);
        if (w->mapped)
            file_release_pages(from + at, chunk.bytes);
        advance(u, chunk.bytes);
    }
}

static void send_weight(upload *u, const weight *w, const placed_weight *where)
{
    size_t line_bytes = weight_line_bytes(w);
    int per_bank = where->lines.units_per_bank, outputs = weight_padded(w, w->outputs);
    for (int line = 0; where->lines.count && line < outputs * w->matrices;) {
        int count = MIN(outputs - line % outputs, per_bank - line % per_bank);
        range to = program_unit(u->p, &where->lines, line, line_bytes);
        to.bytes *= (size_t)count;
        send_bytes(u, to, w, weight_line(w, line / outputs, line % outputs));
        line += count;
    }
    if (w->scales)
        transfer_send(u->transfer,
                      range_part(program_range(u->p, where->scales), 0, (size_t)w->matrices * sizeof(float)),
                      w->scales);
    if (quant_is_trellis(w->type)) {
        transfer_send(u->transfer, program_range(u->p, where->in_scales), w->in_scales);
        transfer_send(u->transfer, program_range(u->p, where->out_scales), w->out_scales);
    }
}

static void send_experts(upload *u, const expert_layer *layer)
{
    const expert_set *set = &layer->step->experts.routed;
    expert_entry table[MAX_EXPERTS];
    for (int part = 0; part < EXPERT_PARTS; part++) {
        const weight *w = expert_part(set, part);
        for (int e = 0; e < layer->experts; e++) {
            range slot = program_unit(u->p, &layer->slots, e, layer->slot_bytes);
            send_bytes(u, range_part(slot, expert_slot_at(set, part), expert_part_bytes(set, part)), w,
                       weight_line(w, e, 0));
        }
    }
    for (int e = 0, per_bank = layer->slots.units_per_bank; e < layer->experts; e++)
        table[e] = (expert_entry){e / per_bank, (int32_t)((size_t)(e % per_bank) * layer->slot_bytes)};
    transfer_send(u->transfer, range_part(program_range(u->p, layer->table), 0, (size_t)layer->experts * sizeof *table),
                  table);
}

static void send_codebooks(upload *u)
{
#define BOOK(name)                                                                                                     \
    {                                                                                                                  \
        codebook_##name, sizeof codebook_##name                                                                        \
    }
    const struct {
        const void *data;
        size_t bytes;
    } books[] = {BOOK(iq1), BOOK(iq2_xxs), BOOK(iq2_xs), BOOK(iq2_s), BOOK(iq3_xxs), BOOK(iq3_s)};
#undef BOOK
    for (size_t i = 0, at = 0; i < COUNT_OF(books); at += books[i++].bytes)
        transfer_send(u->transfer, range_part(program_range(u->p, u->p->codebooks), at, books[i].bytes), books[i].data);
}

bool program_upload(program *p, progress report, error *err)
{
    upload u = {p, &p->owner->transfer, report};
    size_t all_bytes = 0;
    send_codebooks(&u);
    for (int i = 0; i < p->plan->weight_count; i++) {
        send_weight(&u, p->plan->weights[i], p->weights + i);
        all_bytes += weight_bytes(p->plan->weights[i]);
    }
    for (const expert_layer *layer = p->layers; layer < p->layers + p->layer_count; layer++) {
        if (!p->tiers)
            send_experts(&u, layer);
        for (int part = 0; p->tiers && part < EXPERT_PARTS; part++) /* the source reports those */
            u.sent_bytes += weight_bytes(expert_part(&layer->step->experts.routed, part));
    }
    advance(&u, all_bytes - MIN(all_bytes, u.sent_bytes)); /* embedding tables stay where they are */
    return transfer_finish(u.transfer, err);
}
