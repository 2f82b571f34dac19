/* What one model's requests are doing and have done, as their events tell it: the source of /slots and /metrics.
 * Any thread may call. */
#pragma once

#include "base/error.h"

#include <jansson.h>

typedef struct activity activity;
typedef struct task task;

activity *activity_open(error *err);
void activity_close(activity *a); /* after its tasks */

/* For one hearth_request, which should ask for `progress`: until its first event, it counts as waiting.
 * Releases `settings`, the request's `generation_settings`, and keeps none of its texts. NULL if memory is short. */
task *task_open(activity *a, json_t *settings);

/* Takes every event, the last too. */
void task_note(task *t, const hearth_event *event);

/* Accepts NULL. */
void task_close(task *t);

typedef struct activity_totals {
    uint64_t read_tokens, cached_tokens, generated_tokens;
    uint64_t decoded_tokens; /* the generated ones but each reply's first, which comes out of the prompt's time */
    uint64_t drafted_tokens, accepted_tokens;
    uint64_t prompt_us, generate_us;
    int most_tokens; /* in one conversation */
    int running, waiting;
} activity_totals;

activity_totals activity_sum(activity *a);

/* The array that /slots answers with; NULL if memory is short. */
json_t *activity_describe_slots(activity *a, int slots, int context, bool drafts);
