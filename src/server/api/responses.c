/* Writes the replies of OpenAI's Responses API. Each block is an item of the output. */
#include "server/api/errors.h"
#include "server/api/figures.h"
#include "server/api/routes.h"
#include "text/json.h"

#include <stdio.h>
#include <string.h>

enum { ITEM_ID_BYTES = ID_LENGTH + 24 };

static const struct item_kind {
    const char *id_prefix, *delta_event, *done_event;
} kinds[] = {
    [HEARTH_PART_TEXT] = {"msg", "response.output_text.delta", "response.output_text.done"},
    [HEARTH_PART_REASONING] = {"rs", "response.reasoning_text.delta", "response.reasoning_text.done"},
    [HEARTH_PART_CALL] = {"fc", "response.function_call_arguments.delta", "response.function_call_arguments.done"},
};

static int index_of(const job *j, const block *b)
{
    return (int)(b - choice_block(j->choices, 0));
}

static const char *name_item(const job *j, const block *b, char id[ITEM_ID_BYTES])
{
    snprintf(id, ITEM_ID_BYTES, "%s_%s%d", kinds[b->kind].id_prefix, j->id, index_of(j, b));
    return id;
}

static void write_text(const job *j, const block *b, bool is_done, bytes *out)
{
    bytes_append_text(out, b->kind == HEARTH_PART_CALL ? ",\"arguments\":" : ",\"text\":");
    json_write_string(out, block_text(j->choices, b), is_done ? b->length : 0);
    if (b->kind == HEARTH_PART_TEXT) {
        bytes_append_text(out, ",\"logprobs\":");
        figures_write_chances(j, j->choices, b->first_chance, is_done ? b->end_chance : 0, out);
    }
}

static void write_part(const job *j, const block *b, bool is_done, bytes *out)
{
    bytes_append_text(out, b->kind == HEARTH_PART_TEXT ? "{\"type\":\"output_text\",\"annotations\":[]"
                                                       : "{\"type\":\"reasoning_text\"");
    write_text(j, b, is_done, out);
    bytes_append_text(out, "}");
}

static void write_name(const job *j, const block *b, bytes *out)
{
    const response *r = j->context;
    const char *name = b->name;
    for (size_t i = 0; i < r->grouped_count && name == b->name; i++) {
        if (strcmp(r->grouped[i].shown, b->name) != 0)
            continue;
        bytes_append_text(out, ",\"namespace\":");
        json_write_string(out, r->grouped[i].shown, r->grouped[i].namespace_bytes);
        name += r->grouped[i].namespace_bytes + strlen(NAMESPACE_END);
    }
    bytes_append_text(out, ",\"name\":");
    json_write_string(out, name, strlen(name));
}

static void write_item(const job *j, const block *b, bool is_done, bytes *out)
{
    char id[ITEM_ID_BYTES];
    bool was_cut = j->ended && choice_was_cut(j->choices) && index_of(j, b) == choice_block_count(j->choices) - 1;
    bytes_format(out, "{\"id\":\"%s\",\"status\":\"%s\",", name_item(j, b, id),
                 !is_done  ? "in_progress"
                 : was_cut ? "incomplete"
                           : "completed");
    if (b->kind == HEARTH_PART_CALL) {
        bytes_append_text(out, "\"type\":\"function_call\",\"call_id\":");
        json_write_string(out, b->call_id, strlen(b->call_id));
        write_name(j, b, out);
        write_text(j, b, is_done, out);
        bytes_append_text(out, "}");
        return;
    }
    bytes_append_text(out, b->kind == HEARTH_PART_TEXT ? "\"type\":\"message\",\"role\":\"assistant\",\"content\":["
                                                       : "\"type\":\"reasoning\",\"summary\":[],\"content\":[");
    if (is_done)
        write_part(j, b, true, out);
    bytes_append_text(out, "]}");
}

/* Leaves the object open. */
static void write_head(const job *j, const char *status, bytes *out)
{
    bytes_format(out, "{\"id\":\"resp_%s\",\"object\":\"response\",\"created_at\":%lld,\"model\":%s,\"status\":\"%s\"",
                 j->id, (long long)j->created, j->model, status);
    bytes_append_text(out, ((const response *)j->context)->settings);
}

static void write_usage(const choice *c, bytes *out)
{
    const hearth_event *last = &c->latest;
    int reasoning = 0;
    for (int i = 0; i < choice_block_count(c); i++)
        reasoning += choice_block(c, i)->kind == HEARTH_PART_REASONING ? choice_block(c, i)->tokens : 0;
    bytes_format(out,
                 ",\"usage\":{\"input_tokens\":%d,\"input_tokens_details\":{\"cached_tokens\":%d,"
                 "\"cache_write_tokens\":0},\"output_tokens\":%d,\"output_tokens_details\":{\"reasoning_tokens\":%d},"
                 "\"total_tokens\":%d}",
                 last->prompt_tokens, last->cached_tokens, last->generated_tokens, reasoning,
                 last->prompt_tokens + last->generated_tokens);
}

/* Each item under its own id, for references, and under the response's id all that a next request goes on from. */
static void store_items(const job *j, const char *input)
{
    item_store *s = j->exchange->service->api->responses;
    char id[ITEM_ID_BYTES];
    bytes all = {0};
    bytes_append(&all, input, strlen(input) - 1);
    for (int i = 0; i < choice_block_count(j->choices); i++) {
        const block *b = choice_block(j->choices, i);
        bytes_append_text(&all, ",");
        size_t start = all.length;
        write_item(j, b, true, &all);
        if (!all.failed)
            item_store_put(s, name_item(j, b, id), all.data + start, all.length - start);
    }
    bytes_append_text(&all, "]");
    snprintf(id, sizeof id, "resp_%s", j->id);
    if (!all.failed)
        item_store_put(s, id, all.data, all.length);
    bytes_free(&all);
}

static void write_whole(job *j, bytes *out)
{
    const choice *c = j->choices;
    const response *r = j->context;
    if (r->input)
        store_items(j, r->input);
    write_head(j, choice_was_cut(c) ? "incomplete" : "completed", out);
    bytes_format(out, ",\"error\":null,\"incomplete_details\":%s,\"output\":[",
                 choice_was_cut(c) ? "{\"reason\":\"max_output_tokens\"}" : "null");
    for (int i = 0; i < choice_block_count(c); i++) {
        bytes_append_text(out, i ? "," : "");
        write_item(j, choice_block(c, i), true, out);
    }
    bytes_append_text(out, "]");
    if (!choice_was_cut(c))
        bytes_format(out, ",\"completed_at\":%lld", (long long)time(NULL));
    write_usage(c, out);
    figures_write_timings(&c->latest, out);
    bytes_append_text(out, "}");
}

/* ---- Events ---- */

static void open_event(job *j, const char *type, bytes *out)
{
    bytes_format(out, "event: %s\ndata: {\"type\":\"%s\",\"sequence_number\":%d", type, type,
                 ((response *)j->context)->events++);
}

static void close_event(bytes *out)
{
    bytes_append_text(out, "}\n\n");
}

static void open_waiting_event(job *j, const char *type, bytes *out)
{
    open_event(j, type, out);
    bytes_append_text(out, ",\"response\":");
    write_head(j, "in_progress", out);
    bytes_append_text(out, ",\"error\":null,\"incomplete_details\":null,\"output\":[],\"usage\":null}");
}

static void write_opening(job *j, bytes *out)
{
    open_waiting_event(j, "response.created", out);
    close_event(out);
    open_waiting_event(j, "response.in_progress", out);
    close_event(out);
}

static void write_progress(job *j, choice *c, bytes *out)
{
    open_waiting_event(j, "response.in_progress", out);
    figures_write_progress(&c->latest, out);
    close_event(out);
}

static void open_content_event(job *j, const char *type, const block *b, bytes *out)
{
    char id[ITEM_ID_BYTES];
    open_event(j, type, out);
    bytes_format(out, ",\"output_index\":%d,\"item_id\":\"%s\"%s", index_of(j, b), name_item(j, b, id),
                 b->kind == HEARTH_PART_CALL ? "" : ",\"content_index\":0");
}

static void write_item_event(job *j, const block *b, bool is_done, bytes *out)
{
    open_event(j, is_done ? "response.output_item.done" : "response.output_item.added", out);
    bytes_format(out, ",\"output_index\":%d,\"item\":", index_of(j, b));
    write_item(j, b, is_done, out);
    close_event(out);
}

static void write_part_event(job *j, const block *b, bool is_done, bytes *out)
{
    if (b->kind == HEARTH_PART_CALL)
        return;
    open_content_event(j, is_done ? "response.content_part.done" : "response.content_part.added", b, out);
    bytes_append_text(out, ",\"part\":");
    write_part(j, b, is_done, out);
    close_event(out);
}

static void write_block_start(job *j, choice *c, const block *b, bytes *out)
{
    c->sent_chances = b->first_chance;
    write_item_event(j, b, false, out);
    write_part_event(j, b, false, out);
}

static void write_block_text(job *j, choice *c, const block *b, const hearth_part *part, bytes *out)
{
    open_content_event(j, kinds[b->kind].delta_event, b, out);
    bytes_append_text(out, ",\"delta\":");
    json_write_string(out, part->text, part->length);
    if (b->kind == HEARTH_PART_TEXT) {
        bytes_append_text(out, ",\"logprobs\":");
        figures_send_chances(j, c, out);
    }
    figures_write_running_timings(j, c, out);
    close_event(out);
}

static void write_block_end(job *j, choice *c, const block *b, bytes *out)
{
    (void)c;
    open_content_event(j, kinds[b->kind].done_event, b, out);
    if (b->kind == HEARTH_PART_CALL)
        write_name(j, b, out);
    write_text(j, b, true, out);
    close_event(out);
    write_part_event(j, b, true, out);
    write_item_event(j, b, true, out);
}

/* Also for a reply that was cut off: after response.incomplete, OpenAI's own clients give no final response. */
static void write_ending(job *j, bytes *out)
{
    open_event(j, "response.completed", out);
    bytes_append_text(out, ",\"response\":");
    write_whole(j, out);
    close_event(out);
}

static void write_code_and_message(int status, const error *err, bytes *out)
{
    bytes_format(out, "\"code\":\"%s\",\"message\":", status < 500 ? "invalid_prompt" : "server_error");
    json_write_string(out, err->message, strlen(err->message));
}

/* Some clients look for the first of these events, and some for the second. */
static void write_failure(job *j, const error *err, bytes *out)
{
    open_event(j, "error", out);
    bytes_append_text(out, ",");
    int status = write_error_field(j->exchange, err, out);
    bytes_append_text(out, ",\"param\":null,");
    write_code_and_message(status, err, out);
    close_event(out);
    open_event(j, "response.failed", out);
    bytes_append_text(out, ",\"response\":");
    write_head(j, "failed", out);
    bytes_append_text(out, ",\"output\":[],\"error\":{");
    write_code_and_message(status, err, out);
    bytes_append_text(out, "}}");
    close_event(out);
}

bool route_responses(exchange *x, error *err)
{
    static const dialect responses = {
        .whole = write_whole,
        .opening = write_opening,
        .progress = write_progress,
        .block_start = write_block_start,
        .block_text = write_block_text,
        .block_end = write_block_end,
        .ending = write_ending,
        .failure = write_failure,
    };
    job *j = job_create(x, &responses, err);
    return j && conversation_prepare(j, responses_read, true, err) && job_run(j, err);
}

bool route_responses_count(exchange *x, error *err)
{
    return conversation_count(x, responses_read, "\"object\":\"response.input_tokens\",", err);
}
