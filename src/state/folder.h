/* The cache folder, a record in each file, and the thread that writes to it. It keeps all records there, those of
 * other models and processes too, within one budget by removing the oldest. Files with other names are left alone. */
#pragma once

#include "state/record.h"

typedef struct folder folder;

/* A budget of 0 is chosen to suit the disk. */
folder *folder_open(const char *path, uint64_t budget_bytes, error *err);

/* After every chore has come back. */
void folder_close(folder *f);

uint64_t folder_budget_bytes(const folder *f);

/* What a record with such a body is charged. */
uint64_t folder_file_bytes(size_t body_bytes);

typedef enum chore_kind { CHORE_WRITE, CHORE_TOUCH, CHORE_REMOVE } chore_kind;

typedef struct chore {
    chore_kind kind;
    record head; /* not sealed yet */
    void *body;  /* unchanged until the chore comes back */
    bool failed;
    struct chore *next;
} chore;

/* Chores are done in order. Each stays the caller's, and is not to be touched until it comes back. */
void folder_ask(folder *f, chore *c);

/* A chore that is done, or NULL. With `wait`, NULL only if none is left to do. */
chore *folder_collect(folder *f, bool wait);

/* Reads and checks the body that belongs with this head. Several threads may do so at once. */
bool folder_read(const folder *f, const record *wanted, void *body, error *err);

typedef struct folder_entry {
    record head;
    int64_t changed_ns;
} folder_entry;

/* The user's sound records of one model, from malloc, in no order. Unsound ones are removed, with a log line. */
folder_entry *folder_list(const folder *f, fingerprint model, size_t *count);
