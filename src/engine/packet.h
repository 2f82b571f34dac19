/* What travels through the stages, from thread to thread and from rank to rank, and back to where it began.
 * Its text is an order and then, for a run, the batch. Each lane replaces the values in it by its own outputs.
 * The text lasts no longer than the job, and all ranks have the same build. */
#pragma once

#include "base/bytes.h"
#include "plan/backend.h"

typedef enum order_kind {
    ORDER_RUN,
    ORDER_COPY,  /* of a part of the caches. The bytes go straight between each rank and rank 0 */
    ORDER_READ,  /* of one row of logits, which the last lane appends */
    ORDER_PROBE, /* of one stage's bandwidth; only ranks see this and the next */
    ORDER_CLOSE,
} order_kind;

typedef struct order {
    order_kind kind;
    uint32_t epoch; /* after a failure that spoils its caches, a lane fails the other orders of that epoch */
    error failure;
    union {
        struct {
            int row_count, span_count, wanted_count, pick, pick_among;
            int change_count, timed_steps;
            bool drafts;
            bool keeps_logits; /* for ORDER_READ, since other runs may follow. A sequence has one wanted row at most */
        } run;
        struct {
            int part, unit, length;
            bool to_device;
        } copy;
        struct {
            int index; /* of a wanted row of the last run; or of a sequence, whose row was kept */
            bool was_kept;
        } read;
        struct {
            int first_step;
            double bytes_per_second;
        } probe;
    };
} order;

/* Each lane has its own page tables, and hears of the entries that have changed. */
typedef struct page_change {
    int32_t pool, entry, page;
} page_change;

typedef struct packet {
    struct packet *next; /* in a lane's queue */
    bytes text;
    char *stored; /* of a copy: the bytes of this rank's stages */
} packet;

static inline order *packet_order(const packet *p)
{
    return (order *)p->text.data;
}

/* Writes all but the values, and sets the order's counts from the batch and the changes. */
void packet_write_run(packet *p, order head, const batch *work, const bytes *changes);

/* What a run's text holds. The batch lacks its pages and inputs. */
typedef struct unpacked_run {
    batch work;
    const page_change *changes;
    size_t values_at;
} unpacked_run;

unpacked_run packet_read_run(const packet *p);

/* The values at some ports of a plan, one after another. They replace whatever followed `values_at`.
 * An input that the batch leaves out becomes zeros. */
void packet_write_values(packet *p, const plan *steps, const value *ports, int count, const float *const *values);
void packet_read_values(const packet *p, const plan *steps, const value *ports, int count, const float **values);

/* Turns a text that has run out of memory into that failure. It has room for its order. */
void packet_check_memory(packet *p);
