/* A model of no weights, to try the memory of conversations on. Each cell and each state holds a sum of all tokens up
 * to it, and each row checks all that it sees: so one stale or misplaced byte fails the test. */
#pragma once

#include "state/memory.h"

typedef struct stand_in_options {
    bool recurrent, no_whole_pool, can_shift;
    int window;
    int context, sequences, rows;
    int state_floats; /* default: twice a page's bytes */
    bool is_gpu;
    size_t ram_bytes;
    const char *folder;
    uint64_t disk_bytes;
    uint64_t weights; /* another number is another model */
} stand_in_options;

typedef struct stand_in stand_in;

stand_in *stand_in_open(stand_in_options options);
void stand_in_close(stand_in *s);
memory *stand_in_memory(stand_in *s);
const sequence_set *stand_in_sequences(const stand_in *s);

/* What the cell of `token` holds after one that holds `sum`. Before the first token that is 0. */
uint64_t stand_in_sum(const stand_in *s, uint64_t sum, int32_t token);

/* Returns the sequence. `cached` gets how many of the wish's tokens it starts with. Of cells that the wish allows to
 * have been moved, only the tokens are checked. */
int stand_in_attach(stand_in *s, memory_wish wish, int *cached);

/* One run, towards `count` tokens: a chunk of the prompt, or one row after it. False if it was there already. */
bool stand_in_step(stand_in *s, int sequence, const int32_t *tokens, int count);

/* A whole request, whose reply is the tokens after the prompt. Returns how many of the prompt's had to run. */
int stand_in_ask(stand_in *s, const int32_t *tokens, int prompt_count, int count);

/* Until the disk has everything. */
void stand_in_rest(stand_in *s);
