#include "server/api/openai.h"

#include "server/api/fields.h"

bool openai_start(job *j, const char *id_prefix, const char *object, openai_reply reply, error *err)
{
    arena *memory = &j->exchange->memory;
    openai_reply *copy = j->context = arena_alloc(memory, 1, sizeof *copy);
    if (!copy)
        return FAIL_NO_MEMORY(err);
    *copy = reply;
    bytes head = {0};
    bytes_format(&head,
                 "{\"id\":\"%s-%s\",\"object\":\"%s\",\"created\":%lld,\"system_fingerprint\":\"hearth-%s\","
                 "\"model\":%s,\"choices\":[",
                 id_prefix, j->id, object, (long long)j->created, hearth_version(), j->model);
    return text_keep(&head, memory, &copy->head, err);
}

static const openai_reply *reply_of(const job *j)
{
    return j->context;
}

static void write_chances(job *j, choice *c, bytes *out)
{
    if (c->sent_chances == choice_chance_count(c)) {
        bytes_append_text(out, ",\"logprobs\":null");
        return;
    }
    bytes_append_text(out, ",\"logprobs\":{");
    if (reply_of(j)->is_text)
        figures_write_chance_columns(j, c, out);
    bytes_append_text(out, "\"content\":");
    figures_send_chances(j, c, out);
    bytes_append_text(out, "}");
}

static void close_finished(job *j, choice *c, bytes *out)
{
    write_chances(j, c, out);
    bytes_format(out, ",\"finish_reason\":\"%s\"}", choice_was_cut(c) ? "length" : c->calls ? "tool_calls" : "stop");
}

void openai_open_chunk(job *j, choice *c, bytes *out)
{
    bytes_append_text(out, "data: ");
    bytes_append_text(out, reply_of(j)->head);
    bytes_format(out, "{\"index\":%d,", c->index);
}

void openai_close_chunk(job *j, choice *c, bytes *out)
{
    write_chances(j, c, out);
    bytes_append_text(out, ",\"finish_reason\":null}]");
    if (c->has_begun)
        figures_write_running_timings(j, c, out);
    bytes_append_text(out, "}\n\n");
}

void openai_write_whole(job *j, bytes *out)
{
    bytes_append_text(out, reply_of(j)->head);
    for (choice *c = j->choices; c < j->choices + j->count; c++) {
        bytes_format(out, "%s{\"index\":%d,", c->index ? "," : "", c->index);
        reply_of(j)->write_content(j, c, out);
        close_finished(j, c, out);
    }
    bytes_append_text(out, "]");
    figures_write_usage(j, out);
    figures_write_timings(&j->choices->latest, out);
    bytes_append_text(out, "}");
}

void openai_write_progress(job *j, choice *c, bytes *out)
{
    openai_open_chunk(j, c, out);
    bytes_format(out, "%s,\"logprobs\":null,\"finish_reason\":null}]", reply_of(j)->nothing);
    figures_write_progress(&c->latest, out);
    bytes_append_text(out, "}\n\n");
}

void openai_write_finish(job *j, choice *c, bytes *out)
{
    openai_open_chunk(j, c, out);
    bytes_append_text(out, reply_of(j)->nothing);
    close_finished(j, c, out);
    bytes_append_text(out, "]");
    if (reply_of(j)->is_text && !j->generation.include_usage && j->ended == j->count)
        figures_write_usage(j, out);
    figures_write_timings(&c->latest, out);
    bytes_append_text(out, "}\n\n");
}

void openai_write_ending(job *j, bytes *out)
{
    if (j->generation.include_usage) {
        bytes_format(out, "data: %s]", reply_of(j)->head);
        figures_write_usage(j, out);
        figures_write_timings(&j->choices->latest, out);
        bytes_append_text(out, "}\n\n");
    }
    bytes_append_text(out, "data: [DONE]\n\n");
}
