/* One reply as it grows: its events become blocks of reasoning, text and tool calls, which every API is made of. */
#pragma once

#include "server/api/prompt.h"

enum { ID_LENGTH = 24 };

typedef struct block {
    hearth_part_kind kind; /* never HEARTH_PART_ARGUMENTS: those are a call's text */
    size_t start, length;  /* in the choice's `text` */
    const char *name, *call_id;
    size_t first_chance, end_chance;
    int tokens; /* that came while it was being written */
} block;

/* A token of the reply, which the `top_count` likeliest ones in its place follow. */
typedef struct chance {
    hearth_chance of;
    int top_count;
} chance;

typedef struct choice {
    int index;
    const prompt *prompt;
    hearth_request *request; /* only while it runs, like the next two */
    task *task;
    hearth_reader *reader;

    hearth_expert_counts experts_before; /* when it was submitted */
    hearth_event latest;                 /* without its text and its chances */
    bool has_begun;                      /* an event has come */
    bytes text, blocks, chances;
    bytes tokens; /* as "1,2,3" */
    int calls;
    int placed_tokens;   /* counted in a block */
    size_t sent_chances; /* by a stream */
    int sent_offset;     /* the characters of their tokens */
    int indent;          /* of the line at hand, or -1 in the first line and once other text has come */
} choice;

static inline int choice_block_count(const choice *c)
{
    return (int)(c->blocks.length / sizeof(block));
}

static inline block *choice_block(const choice *c, int index)
{
    return (block *)c->blocks.data + index;
}

static inline const char *block_text(const choice *c, const block *b)
{
    return c->text.data + b->start;
}

static inline size_t choice_chance_count(const choice *c)
{
    return c->chances.length / sizeof(chance);
}

/* Whether a limit ended it before the model had finished. */
static inline bool choice_was_cut(const choice *c)
{
    return c->latest.finish == HEARTH_FINISH_LIMIT || c->latest.finish == HEARTH_FINISH_CONTEXT;
}

/* Records all of the event but its text. */
bool choice_note(choice *c, const hearth_event *event, bool with_chances, arena *memory, error *err);

bool choice_needs_block(const choice *c, const hearth_part *part);

/* Adds the part to the last block, or to a new one if it needs that. */
bool choice_add(choice *c, const hearth_part *part, arena *memory, error *err);

/* Follows the lines of the event's text for n_indent and t_max_predict_ms. True if the reply ends after `*length`. */
bool choice_meets_line_limit(choice *c, const hearth_event *event, int least_indent, int most_ms, size_t *length);

/* Appends the blocks of one kind as one JSON string. */
void choice_write_joined(const choice *c, hearth_part_kind kind, bytes *out);

bool choice_has(const choice *c, hearth_part_kind kind);

/* Gives the engine's resources back. The second also frees what was written. Both may be called again. */
void choice_stop(choice *c);
void choice_free(choice *c);

/* `length` letters and digits that nobody can guess, up to ID_LENGTH, and a NUL. */
bool id_draw(char *out, size_t length, error *err);
