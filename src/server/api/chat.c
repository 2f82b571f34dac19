/* OpenAI's chat completions. */
#include "base/random.h"
#include "base/thread.h"
#include "server/api/fields.h"
#include "server/api/job.h"
#include "server/api/prompt.h"
#include "server/api/routes.h"
#include "text/json.h"

#include <inttypes.h>
#include <string.h>

typedef struct chat_reply {
    const char *head; /* the fields that every object of the reply starts with, from its brace on */
    bool include_usage;
} chat_reply;

static const char *finish_reason(const hearth_event *last)
{
    return last->finish == HEARTH_FINISH_END || last->finish == HEARTH_FINISH_STOP ? "stop" : "length";
}

static void write_usage(const hearth_event *last, bytes *out)
{
    bytes_format(out,
                 ",\"usage\":{\"prompt_tokens\":%d,\"completion_tokens\":%d,\"total_tokens\":%d,"
                 "\"prompt_tokens_details\":{\"cached_tokens\":%d}}",
                 last->prompt_tokens, last->generated_tokens, last->prompt_tokens + last->generated_tokens,
                 last->cached_tokens);
}

static void open_chunk(const job *j, bytes *out)
{
    bytes_append_text(out, "data: ");
    bytes_append_text(out, ((const chat_reply *)j->context)->head);
}

static void write_opening(job *j, bytes *out)
{
    open_chunk(j, out);
    bytes_append_text(
        out, "[{\"index\":0,\"finish_reason\":null,\"delta\":{\"role\":\"assistant\",\"content\":\"\"}}]}\n\n");
}

static void write_event(job *j, const hearth_event *event, bytes *out)
{
    if (!event->length)
        return;
    open_chunk(j, out);
    bytes_append_text(out, "[{\"index\":0,\"finish_reason\":null,\"delta\":{\"content\":");
    json_write_string(out, event->text, event->length);
    bytes_append_text(out, "}}]");
    if (j->generation.timings_per_token)
        job_write_timings(event, out);
    bytes_append_text(out, "}\n\n");
}

static void write_ending(job *j, const hearth_event *last, bytes *out)
{
    open_chunk(j, out);
    bytes_format(out, "[{\"index\":0,\"finish_reason\":\"%s\",\"delta\":{}}]", finish_reason(last));
    if (((const chat_reply *)j->context)->include_usage) {
        bytes_append_text(out, "}\n\n");
        open_chunk(j, out);
        bytes_append_text(out, "[]");
        write_usage(last, out);
    }
    job_write_timings(last, out);
    bytes_append_text(out, "}\n\ndata: [DONE]\n\n");
}

static void write_whole(job *j, const hearth_event *last, bytes *out)
{
    bytes_append_text(out, ((const chat_reply *)j->context)->head);
    bytes_format(out, "[{\"index\":0,\"finish_reason\":\"%s\",\"message\":{\"role\":\"assistant\",\"content\":",
                 finish_reason(last));
    json_write_string(out, j->text.data, j->text.length);
    bytes_append_text(out, "}}]");
    write_usage(last, out);
    job_write_timings(last, out);
    bytes_append_text(out, "}");
}

static const dialect chat_dialect = {write_opening, write_event, write_ending, write_whole};

static const char *make_head(exchange *x, bool is_stream)
{
    static atomic_uint replies;
    uint64_t state = (uint64_t)clock_us() << 20 ^ replies++;
    bytes head = {0};
    bytes_format(&head,
                 "{\"id\":\"chatcmpl-%016" PRIx64 "\",\"object\":\"chat.completion%s\",\"created\":%lld,"
                 "\"system_fingerprint\":\"hearth-%s\",\"model\":",
                 random_bits(&state), is_stream ? ".chunk" : "", (long long)time(NULL), hearth_version());
    json_write_string(&head, x->service->name, strlen(x->service->name));
    bytes_append_text(&head, ",\"choices\":");
    const char *copy = head.failed ? NULL : arena_text(&x->memory, head.data, head.length);
    bytes_free(&head);
    return copy;
}

/* A call would come back as text, which a client would take for the answer. */
static bool check_no_tool_calls(const json_t *request, error *err)
{
    const json_t *choice = field_get(request, "tool_choice");
    if (value_is_text(choice, "none"))
        return true;
    if (json_array_size(field_get(request, "tools")))
        return FAIL(err, HEARTH_UNSUPPORTED, "'tools' is not supported unless it is empty or 'tool_choice' is none");
    return !choice || value_is_text(choice, "auto") ||
           FAIL(err, HEARTH_UNSUPPORTED, "'tool_choice' is not supported unless it is none or auto");
}

bool route_chat(exchange *x, error *err)
{
    generation g;
    json_t *stream_options = NULL;
    if (!generation_read(x, &g, err) || !check_no_tool_calls(x->request, err) ||
        !prompt_check_size(x, "messages", err) ||
        !field_of_type(x->request, "stream_options", JSON_OBJECT, &stream_options, err))
        return false;
    chat_reply *reply = arena_alloc(&x->memory, 1, sizeof *reply);
    if (!reply || !(reply->head = make_head(x, g.stream)))
        return FAIL_NO_MEMORY(err);
    prompt p = {0};
    bool ok = field_bool(stream_options, "include_usage", &reply->include_usage, err) &&
              prompt_from_messages(x, &p, err) &&
              job_run(x, &(job_options){&g, prompt_tokens(&p), prompt_count(&p), &chat_dialect, reply}, err);
    prompt_free(&p);
    return ok;
}

bool route_apply_template(exchange *x, error *err)
{
    prompt p = {0};
    bool ok = prompt_from_messages(x, &p, err) &&
              exchange_reply(x, json_pack("{so}", "prompt", json_from_bytes(p.text.data, p.text.length)), err);
    prompt_free(&p);
    return ok;
}
