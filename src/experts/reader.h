/* Threads that bring experts into host memory, many pieces at once. One thread calls a reader. */
#pragma once

#include "base/direct_file.h"
#include "plan/expert_source.h"

typedef struct reader reader;

typedef struct read_part {
    direct_file *file; /* NULL to copy from memory */
    union {
        uint64_t offset; /* aligned as the file needs it, as is `to` */
        const char *from;
    };
    char *to;
    size_t bytes;
} read_part;

/* Set `parts` and zero the rest. It is the reader's from reader_start until reader_finished returns it. */
typedef struct read_request {
    read_part parts[EXPERT_PARTS];
    const direct_file *failed_file; /* afterwards: NULL, or with `code` what went wrong */
    int code;

    struct read_request *next, *previous;
    int part, pieces_under_way;
    size_t part_done_bytes;
    bool urgent;
} read_request;

reader *reader_open(error *err);
void reader_close(reader *r); /* accepts NULL */

/* Forgets every request, and returns when none is being read. */
void reader_clear(reader *r);

/* Requests are served in order. Those that are not urgent wait until the disk has nothing else to do. */
void reader_start(reader *r, read_request *request, bool urgent);
void reader_hurry(reader *r, read_request *request);

/* Those that have ended since the last call, linked by `next`. Takes no lock. */
read_request *reader_finished(reader *r);

/* Sleeps until reader_finished has something. False if no piece at all ends for `patience_us`. */
bool reader_wait(reader *r, int64_t patience_us);

/* The bytes read from files, and the time during which some were being read. Any thread may call. */
void reader_totals(reader *r, uint64_t *file_bytes, uint64_t *file_us);
