#include "reply/style.h"

#include "text/json.h"

#include <string.h>

#define QUESTION "h3question"
#define THOUGHT "h3thought"
#define ANSWER "h3answer"
#define RESULT "h3result"
#define PURPOSE "h3purpose"

#define CALL(id, name)                                                                                                 \
    "{\"id\":\"" id "\",\"type\":\"function\",\"function\":{\"name\":\"" name "\",\"arguments\":{\"x\":\"y\"}}}"
#define FIRST_CALL CALL("call12345", "h3first")
#define TOOL(name)                                                                                                     \
    "{\"type\":\"function\",\"function\":{\"name\":\"" name "\",\"description\":\"" PURPOSE "\",\"parameters\":"       \
    "{\"type\":\"object\",\"properties\":{\"x\":{\"type\":\"string\",\"description\":\"d\"}},\"required\":[\"x\"]}}}"

typedef struct prober {
    const chat_template *template;
    bool with_tools;
    bytes *seen;
    size_t start; /* of the last trial's prompt */
    bool ran_away, out_of_memory;
} prober;

/* Renders a question and a message with these fields. Gives what follows the question, until the next trial. */
static const char *try_reply(prober *p, const char *fields, const char *more_messages)
{
    bytes text = {0};
    bytes_format(&text,
                 "{\"messages\":[{\"role\":\"user\",\"content\":\"" QUESTION "\"},{\"role\":\"assistant\",%s}%s],"
                 "\"add_generation_prompt\":false,\"tools\":[%s]}",
                 fields, more_messages, p->with_tools ? TOOL("h3first") "," TOOL("h3second") : "");
    error err = {HEARTH_NO_MEMORY};
    json_t *request = text.failed ? NULL : json_parse(text.data, text.length, &err);
    p->start = p->seen->length;
    if (!p->ran_away && !(request && chat_template_render_unmended(p->template, request, p->seen, &err))) {
        p->ran_away = err.status == HEARTH_UNSUPPORTED;
        p->out_of_memory |= err.status == HEARTH_NO_MEMORY;
    }
    json_decref(request);
    bytes_free(&text);
    const char *question = p->seen->length > p->start ? strstr(p->seen->data + p->start, QUESTION) : NULL;
    return question ? question : "";
}

/* How many of the trial's calls a reader of this format finds. */
static int count_calls(prober *p, const call_format *format, const char *reply)
{
    reply_reader *reader = reply_reader_open(&(reply_setup){.calls = format}, "{\"h3first\":{},\"h3second\":{}}", NULL);
    p->out_of_memory |= !reader || !reply_reader_feed(reader, reply, strlen(reply), true, NULL);
    int count = 0;
    for (const hearth_part *part; reader && (part = reply_reader_next(reader));)
        count += part->kind == HEARTH_PART_ARGUMENTS && strstr(part->text, "\"y\"}");
    reply_reader_close(reader);
    return count;
}

static void set_seam(seam *s, const char *start, size_t length)
{
    if (length >= sizeof s->text)
        return;
    *s = (seam){.most_bytes = length};
    memcpy(s->text, start, length);
}

static void read_seam_before(seam *s, const char *reply, const char *word)
{
    size_t length = space_before(reply, word, SIZE_MAX);
    set_seam(s, word - length, length);
}

static void read_seam_after(seam *s, const char *word, size_t word_bytes)
{
    set_seam(s, word + word_bytes, strspn(word + word_bytes, " \t\r\n"));
}

static void probe_reasoning(prober *p, reply_style *style)
{
    const reasoning_format *format;
    const char *text = chat_template_text(p->template);
    style->reasoning = reasoning_format_at(0);
    for (size_t i = 0; (format = reasoning_format_at(i)); i++) {
        if (strstr(text, format->start) || (!format->filler && strstr(text, format->end))) {
            style->reasoning = format;
            style->reasons = true;
        }
    }
    const char *reply = try_reply(p, "\"reasoning_content\":\"" THOUGHT "\",\"content\":\"" ANSWER "\"", "");
    if (!strstr(reply, THOUGHT))
        reply = try_reply(p, "\"reasoning_content\":\"" THOUGHT "\",\"tool_calls\":[" FIRST_CALL "]", "");
    const char *thought = strstr(reply, THOUGHT), *answer = strstr(reply, ANSWER);
    if (!thought)
        return;
    read_seam_before(&style->seams.after_start, reply, thought);
    read_seam_after(&style->seams.before_end, thought, strlen(THOUGHT));
    if (answer)
        read_seam_before(&style->seams.after_end, reply, answer);
    else
        style->seams.after_end.text[0] = 0;
}

static void choose_calls(prober *p, reply_style *style)
{
    const char *reply = try_reply(p, "\"tool_calls\":[" FIRST_CALL "]",
                                  ",{\"role\":\"tool\",\"tool_call_id\":\"call12345\",\"name\":\"h3first\","
                                  "\"content\":\"" RESULT "\"}");
    style->shows_results = strstr(reply, RESULT);
    for (size_t i = 0; (style->calls = call_format_at(i)); i++)
        if ((style->shows_calls = count_calls(p, style->calls, reply)))
            return;
    bool has_other_format = strstr(reply, "h3first");
    for (size_t i = 0; !has_other_format && (style->calls = call_format_at(i)); i++)
        if (style->calls->sign && strstr(chat_template_text(p->template), style->calls->sign))
            return;
    style->calls = &taught_call_format;
    style->is_taught = true;
    style->shows_results = false;
}

static void probe_calls(prober *p, reply_style *style)
{
    choose_calls(p, style);
    bool has_question = *try_reply(p, "\"content\":\"" ANSWER "\"", "");
    style->shows_tools = !style->is_taught && has_question && strstr(p->seen->data + p->start, PURPOSE);
    if (!style->shows_calls) {
        set_seam(&style->seams.before_calls, "\n", *style->calls->between == '\n');
        return;
    }
    const char *reply = try_reply(p, "\"tool_calls\":[" FIRST_CALL "," CALL("call67890", "h3second") "]", "");
    style->shows_parallel_calls = count_calls(p, style->calls, reply) == 2;
    const char *answer = strstr(try_reply(p, "\"content\":\"" ANSWER "\",\"tool_calls\":[" FIRST_CALL "]", ""), ANSWER);
    if (answer && count_calls(p, style->calls, answer))
        read_seam_after(&style->seams.before_calls, answer, strlen(ANSWER));
}

bool reply_style_probe(reply_style *style, const chat_template *template, bool with_tools, bytes *seen, error *err)
{
    /* Where the template does not show a seam, all white space is dropped. */
    const seam line = {"\n", SPACE_BYTES_LIMIT}, paragraph = {"\n\n", SPACE_BYTES_LIMIT};
    *style = (reply_style){.seams = {line, line, paragraph, line}};
    prober p = {template, with_tools, seen};
    probe_reasoning(&p, style);
    probe_calls(&p, style);
    return !(p.out_of_memory || seen->failed) || FAIL_NO_MEMORY(err);
}
