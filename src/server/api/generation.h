/* The fields that every generating route takes, over the server's defaults. */
#pragma once

#include "server/exchange.h"

enum { MOST_CHOICES = 256, MOST_STOPS = 1024, MOST_TOP_CHANCES = 1000 };

/* What it points to lives as long as the exchange. */
typedef struct generation {
    reply_defaults settings;  /* but `schema_grammar` is stale until generation_compile_schema */
    const char *schema_field; /* the one that gave the schema */
    server_texts triggers, preserved;
    const char *reasoning_start, *reasoning_end;
    const float *adapter_scales;
    int choices; /* for each prompt */
    int slot;    /* or -1 */
    int least_indent, most_ms;
    bool chances, sampled_chances;
    int top_chances;
    bool stream, include_usage, timings_per_token, progress, echo;
} generation;

/* `request` is the exchange's, or stands for it. */
bool generation_read(exchange *x, const json_t *request, generation *out, error *err);

/* The reply must be JSON of this schema, in place of any earlier schema or grammar. NULL stands for any object. */
bool generation_set_schema(exchange *x, const char *field, const json_t *schema, generation *g, error *err);

/* Reads a format of the type text, json_object or json_schema, as OpenAI and Anthropic write them. */
bool generation_read_format(exchange *x, const json_t *object, const char *name, generation *g, error *err);

/* For a prompt without a template, which would have worked the schema into its rules. */
bool generation_compile_schema(exchange *x, generation *g, error *err);

/* Those of the prompt, which may be NULL, under the request's. They live as long as both. */
bool generation_rules(exchange *x, const generation *g, const hearth_rules *of_prompt, hearth_rules *out, error *err);

/* As llama-server's `generation_settings`; NULL if memory is short. */
json_t *generation_describe(const generation *g);
