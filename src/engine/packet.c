#include "engine/packet.h"

#include <string.h>

void packet_write_run(packet *p, order head, const batch *work, const bytes *changes)
{
    head.kind = ORDER_RUN;
    head.run.row_count = work->row_count;
    head.run.span_count = work->span_count;
    head.run.wanted_count = work->wanted_count;
    head.run.pick = work->wanted_count ? work->pick : 0;
    head.run.pick_among = work->pick_among;
    head.run.drafts = work->drafts;
    head.run.change_count = (int)(changes->length / sizeof(page_change));
    bytes_append(&p->text, &head, sizeof head);
    bytes_append(&p->text, work->step_us, (size_t)head.run.timed_steps * sizeof(double));
    bytes_append(&p->text, work->rows, (size_t)work->row_count * sizeof(row));
    bytes_append(&p->text, work->spans, (size_t)work->span_count * sizeof(span));
    bytes_append(&p->text, work->wanted, (size_t)work->wanted_count * sizeof(int32_t));
    bytes_append(&p->text, changes->data, changes->length);
    p->text.failed |= changes->failed;
}

static void *take(const packet *p, size_t *at, int count, size_t each_bytes)
{
    char *start = p->text.data + *at;
    *at += (size_t)count * each_bytes;
    return start;
}

unpacked_run packet_read_run(const packet *p)
{
    const order *head = packet_order(p);
    unpacked_run run = {{.row_count = head->run.row_count,
                         .span_count = head->run.span_count,
                         .wanted_count = head->run.wanted_count,
                         .drafts = head->run.drafts,
                         .pick = head->run.pick,
                         .pick_among = head->run.pick_among},
                        .values_at = sizeof *head};
    if (head->run.timed_steps)
        run.work.step_us = take(p, &run.values_at, head->run.timed_steps, sizeof(double));
    run.work.rows = take(p, &run.values_at, head->run.row_count, sizeof(row));
    run.work.spans = take(p, &run.values_at, head->run.span_count, sizeof(span));
    run.work.wanted = take(p, &run.values_at, head->run.wanted_count, sizeof(int32_t));
    run.changes = take(p, &run.values_at, head->run.change_count, sizeof(page_change));
    return run;
}

static int rows_of(const batch *work, const plan *steps, value v)
{
    return steps->values[v.id].wanted_only ? work->wanted_count : work->row_count;
}

void packet_write_values(packet *p, const plan *steps, const value *ports, int count, const float *const *values)
{
    unpacked_run run = packet_read_run(p);
    bytes_truncate(&p->text, run.values_at);
    for (int i = 0; i < count; i++) {
        size_t size = (size_t)rows_of(&run.work, steps, ports[i]) * (size_t)ports[i].width * sizeof(float);
        void *room = bytes_extend(&p->text, size);
        if (room && values[i])
            memcpy(room, values[i], size);
        else if (room)
            memset(room, 0, size);
    }
}

void packet_read_values(const packet *p, const plan *steps, const value *ports, int count, const float **values)
{
    unpacked_run run = packet_read_run(p);
    for (int i = 0; i < count; i++)
        values[i] =
            take(p, &run.values_at, rows_of(&run.work, steps, ports[i]), (size_t)ports[i].width * sizeof(float));
}

void packet_check_memory(packet *p)
{
    if (p->text.failed)
        error_set(&packet_order(p)->failure, HEARTH_NO_MEMORY, "out of memory for what passes between two stages");
    p->text.failed = false;
}
