/* Writes the replies of Anthropic's Messages API. */
#include "server/api/figures.h"
#include "server/api/routes.h"
#include "text/json.h"

#include <string.h>

/* Leaves the object open. */
static void open_event(const char *type, bytes *out)
{
    bytes_format(out, "event: %s\ndata: {\"type\":\"%s\"", type, type);
}

static void write_head(const job *j, bytes *out)
{
    bytes_format(out, "{\"id\":\"msg_%s\",\"type\":\"message\",\"role\":\"assistant\",\"model\":%s,\"content\":[",
                 j->id, j->model);
}

static void write_usage(int prompt_tokens, const hearth_event *last, bytes *out)
{
    bytes_format(out,
                 ",\"usage\":{\"input_tokens\":%d,\"cache_read_input_tokens\":%d,\"cache_creation_input_tokens\":0,"
                 "\"output_tokens\":%d}",
                 prompt_tokens - last->cached_tokens, last->cached_tokens, last->generated_tokens);
}

/* The template may have stop texts of its own. */
static bool met_stop_sequence(const job *j, const choice *c)
{
    server_texts stops = j->generation.settings.stops;
    for (int i = 0; c->latest.finish == HEARTH_FINISH_STOP && i < stops.count; i++)
        if (!strcmp(stops.items[i], c->latest.stop))
            return true;
    return false;
}

static void write_stop(const job *j, const choice *c, bytes *out)
{
    if (met_stop_sequence(j, c)) {
        bytes_append_text(out, "\"stop_reason\":\"stop_sequence\",\"stop_sequence\":");
        json_write_string(out, c->latest.stop, strlen(c->latest.stop));
        return;
    }
    bytes_format(out, "\"stop_reason\":\"%s\",\"stop_sequence\":null",
                 c->latest.finish == HEARTH_FINISH_CONTEXT ? "model_context_window_exceeded"
                 : choice_was_cut(c)                       ? "max_tokens"
                 : c->calls                                ? "tool_use"
                                                           : "end_turn");
}

/* With the first `length` bytes of its text. The input of a call that was cut off is empty. */
static void write_block(const choice *c, const block *b, size_t length, bytes *out)
{
    if (b->kind != HEARTH_PART_CALL) {
        bytes_append_text(out, b->kind == HEARTH_PART_TEXT ? "{\"type\":\"text\",\"text\":"
                                                           : "{\"type\":\"thinking\",\"signature\":\"\",\"thinking\":");
        json_write_string(out, block_text(c, b), length);
        bytes_append_text(out, "}");
        return;
    }
    bytes_append_text(out, "{\"type\":\"tool_use\",\"id\":");
    json_write_string(out, b->call_id, strlen(b->call_id));
    bytes_append_text(out, ",\"name\":");
    json_write_string(out, b->name, strlen(b->name));
    bytes_append_text(out, ",\"input\":");
    json_t *input = json_parse_if_valid(block_text(c, b), length, &out->failed);
    if (json_is_object(input))
        json_write(out, input);
    bytes_append_text(out, json_is_object(input) ? "}" : "{}}");
    json_decref(input);
}

static void write_whole(job *j, bytes *out)
{
    const choice *c = j->choices;
    write_head(j, out);
    for (int i = 0; i < choice_block_count(c); i++) {
        bytes_append_text(out, i ? "," : "");
        write_block(c, choice_block(c, i), choice_block(c, i)->length, out);
    }
    bytes_append_text(out, "],");
    write_stop(j, c, out);
    write_usage(c->latest.prompt_tokens, &c->latest, out);
    figures_write_timings(&c->latest, out);
    bytes_append_text(out, "}");
}

/* How much is cached is not known yet; the last usage replaces this one. */
static void write_opening(job *j, bytes *out)
{
    open_event("message_start", out);
    bytes_append_text(out, ",\"message\":");
    write_head(j, out);
    bytes_append_text(out, "],\"stop_reason\":null,\"stop_sequence\":null");
    write_usage((int)prompt_count(j->prompts.items), &j->choices->latest, out);
    bytes_append_text(out, "}}\n\n");
}

static void write_progress(job *j, choice *c, bytes *out)
{
    (void)j;
    open_event("ping", out);
    figures_write_progress(&c->latest, out);
    bytes_append_text(out, "}\n\n");
}

static void open_block_event(const char *type, const choice *c, bytes *out)
{
    open_event(type, out);
    bytes_format(out, ",\"index\":%d", choice_block_count(c) - 1);
}

static void write_block_start(job *j, choice *c, const block *b, bytes *out)
{
    (void)j;
    open_block_event("content_block_start", c, out);
    bytes_append_text(out, ",\"content_block\":");
    write_block(c, b, 0, out);
    bytes_append_text(out, "}\n\n");
}

static void write_block_text(job *j, choice *c, const block *b, const hearth_part *part, bytes *out)
{
    static const char *const deltas[] = {
        [HEARTH_PART_TEXT] = ",\"delta\":{\"type\":\"text_delta\",\"text\":",
        [HEARTH_PART_REASONING] = ",\"delta\":{\"type\":\"thinking_delta\",\"thinking\":",
        [HEARTH_PART_CALL] = ",\"delta\":{\"type\":\"input_json_delta\",\"partial_json\":",
    };
    open_block_event("content_block_delta", c, out);
    bytes_append_text(out, deltas[b->kind]);
    json_write_string(out, part->text, part->length);
    bytes_append_text(out, "}");
    figures_write_running_timings(j, c, out);
    bytes_append_text(out, "}\n\n");
}

static void write_block_end(job *j, choice *c, const block *b, bytes *out)
{
    (void)j;
    if (b->kind == HEARTH_PART_REASONING) {
        open_block_event("content_block_delta", c, out);
        bytes_append_text(out, ",\"delta\":{\"type\":\"signature_delta\",\"signature\":\"\"}}\n\n");
    }
    open_block_event("content_block_stop", c, out);
    bytes_append_text(out, "}\n\n");
}

static void write_finish(job *j, choice *c, bytes *out)
{
    open_event("message_delta", out);
    bytes_append_text(out, ",\"delta\":{");
    write_stop(j, c, out);
    bytes_append_text(out, "}");
    write_usage(c->latest.prompt_tokens, &c->latest, out);
    figures_write_timings(&c->latest, out);
    bytes_append_text(out, "}\n\n");
    open_event("message_stop", out);
    bytes_append_text(out, "}\n\n");
}

static void write_failure(job *j, const error *err, bytes *out)
{
    bytes_append_text(out, "event: error\ndata: ");
    api_write_error(j->exchange, err, out);
    bytes_append_text(out, "\n\n");
}

bool route_messages(exchange *x, error *err)
{
    static const dialect messages = {
        .whole = write_whole,
        .opening = write_opening,
        .progress = write_progress,
        .block_start = write_block_start,
        .block_text = write_block_text,
        .block_end = write_block_end,
        .finish = write_finish,
        .failure = write_failure,
    };
    job *j = job_create(x, &messages, err);
    return j && conversation_prepare(j, messages_read, true, err) && job_run(j, err);
}

bool route_messages_count(exchange *x, error *err)
{
    return conversation_count(x, messages_read, "", err);
}
