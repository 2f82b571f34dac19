/* A row's view of a ring of any length. */
#pragma once

#include "backend/gpu/kernels/common.cuh"
#include "backend/gpu/kernels/stream_args.h"

struct ring_line {
    const float *in, *more;
};

struct ring_reader {
    const gpu_ring &ring;
    int number, before, after; /* the row, and how many of its span come before and after it */
    int width;                 /* of `in` */
    row own;

    MEMBER ring_reader(const gpu_ring &r, int row_number)
        : ring(r), number(row_number), width(r.more.data ? r.channels / 2 : r.channels), own(r.rows[row_number])
    {
        const span *rows = r.spans;
        while (number >= rows->first + rows->count)
            rows++;
        before = number - rows->first, after = rows->count - 1 - before;
    }

    MEMBER float *slot(int age) const
    {
        return ring.lines + ((size_t)own.sequence * ring.slots + (own.index - age) % ring.slots) * ring.channels;
    }

    /* `age` is at most the row's index. */
    MEMBER ring_line line(int age) const
    {
        if (age > before)
            return {slot(age), slot(age) + width};
        return {row_of(ring.in, number - age), row_of(ring.more, number - age)};
    }

    /* Channels first, first + step, ... of the row's own line. */
    MEMBER void keep(int first, int step) const
    {
        if (after >= ring.slots)
            return;
        ring_line from = line(0);
        float *to = slot(0);
#pragma unroll 1
        for (int i = first; i < width; i += step) {
            float in = from.in[i], more = ring.more.data ? from.more[i] : 0;
            to[i] = in;
            if (ring.more.data)
                to[width + i] = more;
        }
    }
};
