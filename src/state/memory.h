/* The memory of conversations: one prefix tree of all that has been computed, kept in the caches, in RAM and on disk.
 * One thread at a time. Nothing here makes a request fail: what is lost, or has no room, is computed again.
 *
 * A request attaches to a sequence, which then holds the longest known start of its tokens. It brackets each of its
 * runs with memory_before_run and memory_after_run, and detaches at its end. */
#pragma once

#include "state/fingerprint.h"
#include "state/state.h"

typedef struct memory memory;

/* A part of the model, with the caches of its steps. */
typedef struct memory_stage {
    backend *device;
    program *compiled;
    const plan *steps;
} memory_stage;

enum { CHECKPOINT = MAX_STATE_POOLS, PART_COUNT }; /* a *part* is a page of one pool, or all rings and matrix states */

/* Of one part, in some of the stages. Its stored form has their caches one after another. */
size_t memory_part_bytes(const memory_stage *stages, int stage_count, int part);
bool memory_copy_part(const memory_stage *stages, int stage_count, int part, const cache_copy *copy, error *err);

/* What has become of a copy from the stages. */
typedef struct receipt {
    bool is_pending;
    error failure; /* a status of 0 if there is none */
} receipt;

/* Makes the copies where stages work on other threads or machines. A copy takes its turn among the runs, so the memory
 * need not wait for one until it reads the bytes. */
typedef struct courier {
    void *context;

    /* From the stages, `stored` and the receipt stay in use while that is pending. To them, neither does, and a failure
     * may be that of the next run. */
    void (*copy)(void *context, int part, const cache_copy *copy, receipt *outcome);
    void (*await)(void *context, const receipt *outcome);

    /* Whether the stages are gone for good. A piece that cannot be fetched then keeps its file. */
    bool (*is_cut_off)(void *context);
} courier;

typedef struct memory_setup {
    sequence_set *sequences;
    const program_limits *limits;
    const memory_stage *stages; /* in order */
    int stage_count;
    fingerprint model; /* of all that decides the caches' content, but tokens and the adapters' scales */
    int adapter_count;
    bool can_shift;
    bool has_costly_steps;     /* a short step of a prompt takes about as long as a full one, as when experts stream */
    const int32_t *end_tokens; /* those that end a message */
    int end_count;
    size_t ram_bytes;
    const char *folder;     /* or NULL */
    uint64_t disk_bytes;    /* 0 suits the disk */
    const courier *courier; /* or NULL, to call the stages' devices */
} memory_setup;

/* Borrows all that the setup points to, but the folder's name. A folder that cannot be used is only logged. */
memory *memory_open(const memory_setup *setup, error *err);

/* First writes what the disk lacks. No sequence is attached. */
void memory_close(memory *m);

/* Whether cells can be moved to other positions: only if every cache has a cell for every token. */
bool memory_can_shift(const plan *p);

typedef struct memory_wish {
    const int32_t *tokens; /* the last one is always left to run, for its logits */
    int count;
    const float *adapter_scales;
    bool no_reuse;
    bool allows_shifted; /* cells that were moved, which are not what a fresh reading would give */
    int least_reuse;     /* as in hearth_generate_options */
} memory_wish;

/* The best of the sequences that are not attached, of which there must be one. */
int memory_choose_sequence(memory *m, const memory_wish *wish);

/* The sequence is empty, and the budget of pages has room for the wish. Returns how many of the tokens begin some
 * conversation that is remembered, which may be more than the sequence then holds. */
int memory_attach(memory *m, int sequence, const memory_wish *wish);

/* Whether an attached sequence holds moved cells, so that what it computes serves only wishes that allow those. */
bool memory_is_shifted(const memory *m, int sequence);

/* Shortens a run of `count` rows so that it ends where a checkpoint is due, and says how many are to be tentative. */
int memory_fit_rows(const memory *m, int sequence, int count, int *tentative);

/* Frees the pages for `count` more rows, and saves what they would overwrite. Also for a sequence not attached. */
void memory_before_run(memory *m, int sequence, int count);
void memory_after_run(memory *m, int sequence);

/* Takes an attached sequence back to `length` tokens. False if it has to detach and attach for that. */
bool memory_rewind(memory *m, int sequence, int length);

/* Empties the sequence. With `keep`, its end is remembered too. */
void memory_detach(memory *m, int sequence, bool keep);

/* Does a little of the writing to disk. Returns how long to wait until the next call, or -1 if all is done. */
int64_t memory_tend(memory *m);

/* As in hearth.h. The sequence is not attached. */
bool memory_save(memory *m, int sequence, const char *path, hearth_saved *saved, error *err);
bool memory_restore(memory *m, int sequence, const char *path, hearth_saved *saved, error *err);
void memory_erase(memory *m, int sequence, hearth_saved *erased);

typedef struct memory_totals {
    size_t ram_bytes, checkpoint_bytes; /* in use; the least that one checkpoint takes */
    uint64_t disk_bytes;
    int checkpoints;
} memory_totals;

memory_totals memory_count(const memory *m);
