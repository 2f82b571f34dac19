/* What OpenAI's chat and text completions share: a list of `choices`, whole or in chunks. */
#pragma once

#include "server/api/figures.h"

/* A job's context. */
typedef struct openai_reply {
    const char *head; /* what every object of the reply starts with, up to the bracket of `choices` */
    void (*write_content)(job *j, choice *c, bytes *out); /* the fields of a whole choice */
    const char *nothing;                                  /* those of a chunk that adds nothing */
    bool is_text; /* not a chat: `logprobs` has four lists too, and a stream always tells its usage */
} openai_reply;

/* Gives the job a copy of `reply` with its head. */
bool openai_start(job *j, const char *id_prefix, const char *object, openai_reply reply, error *err);

/* A chunk's own fields go between these two. */
void openai_open_chunk(job *j, choice *c, bytes *out);
void openai_close_chunk(job *j, choice *c, bytes *out);

/* For a dialect. */
void openai_write_whole(job *j, bytes *out);
void openai_write_progress(job *j, choice *c, bytes *out);
void openai_write_finish(job *j, choice *c, bytes *out);
void openai_write_ending(job *j, bytes *out);
