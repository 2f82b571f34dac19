#include "state/folder.h"

#include "base/arena.h"
#include "base/file.h"
#include "base/log.h"
#include "base/private_file.h"
#include "base/shared_file.h"
#include "base/thread.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    BLOCK_BYTES = 4096,
    FREE_SPACE_DIVISOR = 4, /* the default budget is this part of the disk's room */
    SURVEY_DIVISOR = 32,    /* other processes' files are counted again after writing this part of the budget */
};

static const uint64_t MOST_DEFAULT_BYTES = (uint64_t)32 << 30;

typedef struct queue {
    chore *first, *last;
} queue;

struct folder {
    uint64_t budget_bytes;
    thread *writer;
    uint64_t used_bytes, unsurveyed_bytes; /* the writer's */
    bool is_failing;

    monitor *lock; /* guards this group */
    queue asked, done;
    int unfinished;
    bool closing;

    char path[];
};

static void push(queue *q, chore *c)
{
    c->next = NULL;
    *(q->first ? &q->last->next : &q->first) = c;
    q->last = c;
}

static chore *pop(queue *q)
{
    chore *c = q->first;
    if (c)
        q->first = c->next;
    return c;
}

uint64_t folder_file_bytes(size_t body_bytes)
{
    return ROUND_UP(sizeof(record) + (uint64_t)body_bytes, BLOCK_BYTES);
}

static char *path_of(const folder *f, const record *head, error *err)
{
    char name[RECORD_NAME_BYTES];
    record_name(head, name);
    return file_join(f->path, name, err);
}

/* ---- What is there ---- */

typedef struct found_file {
    file_entry facts;
    const char *path;
} found_file;

typedef struct survey {
    const folder *place;
    arena paths;
    bytes files; /* of found_file */
    uint64_t total_bytes;
} survey;

static void note_file(const file_entry *listed, void *context)
{
    survey *s = context;
    char *path = record_name_matches(listed->name) ? file_join(s->place->path, listed->name, NULL) : NULL;
    found_file file = {*listed, path ? arena_text(&s->paths, path, strlen(path)) : NULL};
    if (file.path) {
        file.facts.name = file_name_of(file.path);
        bytes_append(&s->files, &file, sizeof file);
        s->total_bytes += ROUND_UP(file.facts.bytes, BLOCK_BYTES);
    }
    free(path);
}

static found_file *survey_take(survey *s, size_t *count)
{
    private_folder_list(s->place->path, note_file, s);
    *count = s->files.length / sizeof(found_file);
    return (found_file *)s->files.data;
}

/* Another user's file is neither trusted nor removed. */
static bool is_mine(const found_file *file)
{
    file_facts facts;
    return private_file_describe(file->path, &facts) && facts.is_mine;
}

static void survey_free(survey *s)
{
    arena_free(&s->paths);
    bytes_free(&s->files);
}

static int oldest_first(const void *a, const void *b)
{
    int64_t x = ((const found_file *)a)->facts.changed_ns, y = ((const found_file *)b)->facts.changed_ns;
    return (x > y) - (x < y);
}

/* Counts the folder again, and makes room. Once it must, it frees a little more, so that it need not look soon. */
static void sweep(folder *f, uint64_t room_bytes)
{
    survey s = {f};
    size_t count;
    found_file *files = survey_take(&s, &count);
    if (count && s.total_bytes + room_bytes > f->budget_bytes) {
        qsort(files, count, sizeof *files, oldest_first);
        room_bytes += f->budget_bytes / SURVEY_DIVISOR;
        for (size_t i = 0; i < count && s.total_bytes + room_bytes > f->budget_bytes; i++) {
            if (is_mine(files + i))
                private_file_remove(files[i].path);
            s.total_bytes -= ROUND_UP(files[i].facts.bytes, BLOCK_BYTES);
        }
    }
    f->used_bytes = s.total_bytes;
    f->unsurveyed_bytes = 0;
    survey_free(&s);
}

static bool read_entry(const found_file *file, fingerprint model, record *head, error *err)
{
    if (!private_file_read(file->path, &(file_parts){head, .head_bytes = sizeof *head}, NULL))
        return FAIL(err, HEARTH_IO, "cannot be read");
    if (!record_check_head(head, model, err))
        return false;
    char name[RECORD_NAME_BYTES];
    record_name(head, name);
    return (strcmp(name, file->facts.name) == 0 && file->facts.bytes - sizeof *head == head->body_bytes) ||
           FAIL(err, HEARTH_INVALID, "is damaged");
}

folder_entry *folder_list(const folder *f, fingerprint model, size_t *count)
{
    char own[RECORD_NAME_BYTES];
    record_name(&(record){.model = model}, own);
    survey s = {f};
    size_t file_count, unsound = 0;
    const found_file *files = survey_take(&s, &file_count);
    folder_entry *entries = calloc(file_count + 1, sizeof *entries);
    *count = 0;
    for (const found_file *file = files; entries && file_count--; file++) {
        error why;
        const char *name = file->facts.name;
        if (strncmp(name, own, RECORD_MODEL_DIGITS) != 0 || strlen(name) != strlen(own) || !is_mine(file))
            continue;
        if (read_entry(file, model, &entries[*count].head, &why)) {
            entries[(*count)++].changed_ns = file->facts.changed_ns;
            continue;
        }
        if (!unsound++)
            log_line(LOG_NOTICE, "%s %s; what it held will be computed again", file->path, why.message);
        if (why.status != HEARTH_UNSUPPORTED) /* a later Hearth may want it */
            private_file_remove(file->path);
    }
    if (unsound > 1)
        log_line(LOG_NOTICE, "so it is with %zu more files there", unsound - 1);
    survey_free(&s);
    return entries;
}

bool folder_read(const folder *f, const record *wanted, void *body, error *err)
{
    char *path = path_of(f, wanted, err);
    record head;
    bool was_read = path && private_file_read(path, &(file_parts){&head, body, sizeof head, wanted->body_bytes}, err);
    error why = {HEARTH_INVALID, "holds another part of a conversation"};
    size_t from = offsetof(record, part), to = offsetof(record, body_sum);
    bool is_sound = was_read && record_check_head(&head, wanted->model, &why) &&
                    memcmp((char *)&head + from, (const char *)wanted + from, to - from) == 0 &&
                    record_check_body(&head, body, &why);
    if (was_read && !is_sound)
        error_set(err, why.status, "%s %s", path, why.message);
    free(path);
    return is_sound;
}

/* ---- The writer ---- */

static bool write_record(folder *f, chore *c, const char *path, error *err)
{
    uint64_t file_bytes = folder_file_bytes(c->head.body_bytes);
    if (f->used_bytes + file_bytes > f->budget_bytes || f->unsurveyed_bytes > f->budget_bytes / SURVEY_DIVISOR)
        sweep(f, file_bytes);
    record_seal(&c->head, c->body);
    if (!private_folder_make(f->path, err) || /* the user may have thrown it away */
        !private_file_write(path, &(file_parts){&c->head, c->body, sizeof c->head, c->head.body_bytes}, err))
        return false;
    f->used_bytes += file_bytes;
    f->unsurveyed_bytes += file_bytes;
    return true;
}

static void do_chore(folder *f, chore *c)
{
    error why;
    char *path = path_of(f, &c->head, &why);
    if (c->kind == CHORE_WRITE) {
        c->failed = !path || !write_record(f, c, path, &why);
        if (c->failed && !f->is_failing)
            log_line(LOG_NOTICE, "conversations are not being saved: %s", why.message);
        f->is_failing = c->failed;
    } else if (path && c->kind == CHORE_TOUCH) {
        private_file_touch(path);
    } else if (path && file_exists(path)) {
        private_file_remove(path);
        f->used_bytes -= MIN(f->used_bytes, folder_file_bytes(c->head.body_bytes));
    }
    free(path);
}

static void serve(void *context)
{
    folder *f = context;
    monitor_lock(f->lock);
    while (!f->closing) {
        chore *c = pop(&f->asked);
        if (!c) {
            monitor_wait(f->lock, -1);
            continue;
        }
        monitor_unlock(f->lock);
        do_chore(f, c);
        monitor_lock(f->lock);
        push(&f->done, c);
        f->unfinished--;
        monitor_wake_all(f->lock);
    }
    monitor_unlock(f->lock);
}

void folder_ask(folder *f, chore *c)
{
    monitor_lock(f->lock);
    push(&f->asked, c);
    f->unfinished++;
    monitor_wake_all(f->lock);
    monitor_unlock(f->lock);
}

chore *folder_collect(folder *f, bool wait)
{
    monitor_lock(f->lock);
    while (wait && f->unfinished && !f->done.first)
        monitor_wait(f->lock, -1);
    chore *c = pop(&f->done);
    monitor_unlock(f->lock);
    return c;
}

uint64_t folder_budget_bytes(const folder *f)
{
    return f->budget_bytes;
}

static uint64_t default_budget(const folder *f)
{
    survey s = {f};
    size_t count;
    survey_take(&s, &count);
    uint64_t room_bytes = s.total_bytes + private_folder_free_bytes(f->path);
    survey_free(&s);
    return MIN(room_bytes / FREE_SPACE_DIVISOR, MOST_DEFAULT_BYTES);
}

folder *folder_open(const char *path, uint64_t budget_bytes, error *err)
{
    if (!private_folder_make(path, err))
        return NULL;
    folder *f = calloc(1, sizeof *f + strlen(path) + 1);
    if (!f) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    memcpy(f->path, path, strlen(path) + 1);
    f->budget_bytes = budget_bytes ? budget_bytes : default_budget(f);
    sweep(f, 0);
    f->lock = monitor_open(err);
    f->writer = f->lock ? thread_start(serve, f, err) : NULL;
    if (f->writer)
        return f;
    folder_close(f);
    return NULL;
}

void folder_close(folder *f)
{
    if (!f)
        return;
    if (f->writer) {
        monitor_lock(f->lock);
        f->closing = true;
        monitor_wake_all(f->lock);
        monitor_unlock(f->lock);
        thread_join(f->writer);
    }
    monitor_close(f->lock);
    free(f);
}
