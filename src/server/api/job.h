/* Runs the replies of one exchange, streamed or not. It watches for a client that leaves and a server that stops,
 * and keeps a silent stream alive. The route supplies the prompts and the shape of the reply. */
#pragma once

#include "base/thread.h"
#include "server/api/choice.h"
#include "server/api/generation.h"

typedef struct job job;

/* One API's way to write a reply. `whole` appends JSON. The others append server-sent events, and may be NULL. */
typedef struct dialect {
    void (*whole)(job *j, bytes *out);

    void (*opening)(job *j, bytes *out);
    void (*progress)(job *j, choice *c, bytes *out);
    void (*token)(job *j, choice *c, const hearth_event *event, bytes *out); /* also for text that was held back */
    /* These three are about the choice's last block. */
    void (*block_start)(job *j, choice *c, const block *b, bytes *out);
    void (*block_text)(job *j, choice *c, const block *b, const hearth_part *part, bytes *out);
    void (*block_end)(job *j, choice *c, const block *b, bytes *out);
    void (*finish)(job *j, choice *c, bytes *out);
    void (*ending)(job *j, bytes *out);
    void (*failure)(job *j, const error *err, bytes *out); /* default: the error as one event */
} dialect;

struct job {
    /* The route fills these. */
    generation generation;
    prompt_list prompts;
    bool parses; /* a reader splits each reply */
    const dialect *dialect;
    void *context; /* the dialect's; it must live as long as the exchange */

    exchange *exchange;
    char id[ID_LENGTH + 1];
    time_t created;
    const char *model; /* its name, as JSON */
    choice *choices;   /* those of the first prompt first */
    int count, started, ended;
    hearth_rules rules;
    monitor *lock; /* guards `has_news`; only with several choices */
    bool has_news;
    int64_t spoke_us; /* when the stream last sent something */
};

/* A job that ends with the exchange, whether or not it is run, and then frees its prompts. */
job *job_create(exchange *x, const dialect *d, error *err);

/* Gives the exchange its reply or its stream. */
bool job_run(job *j, error *err);
