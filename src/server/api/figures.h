/* The numbers that come with a reply, which several APIs write alike. Those that name a field start with a comma. */
#pragma once

#include "server/api/job.h"

/* One line, without any text of the request. */
void figures_log(const hearth_event *last);

/* `timings` and `prompt_progress`, as llama-server has them. The second writes `timings` only for timings_per_token. */
void figures_write_timings(const hearth_event *event, bytes *out);
void figures_write_running_timings(const job *j, const choice *c, bytes *out);
void figures_write_progress(const hearth_event *event, bytes *out);

/* OpenAI's `usage`, where each prompt counts once. */
void figures_write_usage(const job *j, bytes *out);

/* An array of the tokens in a range of the choice's chances, each with its probability and the likeliest ones. */
void figures_write_chances(const job *j, const choice *c, size_t first, size_t end, bytes *out);

/* That array for the chances that have not been sent, which then are. */
void figures_send_chances(const job *j, choice *c, bytes *out);

/* The fields in which OpenAI's text completions give the chances that have not been sent, each before a comma. */
void figures_write_chance_columns(const job *j, choice *c, bytes *out);
