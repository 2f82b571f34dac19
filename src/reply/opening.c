#include "reply/opening.h"

#include "base/common.h"
#include "text/chat_messages.h"

#include <string.h>

static size_t trailing_space(const bytes *text)
{
    return space_before(text->data, text->data + text->length, SPACE_BYTES_LIMIT);
}

/* But for white space. */
static bool ends_with(const bytes *text, const char *tag)
{
    size_t length = text->length - trailing_space(text), tag_bytes = strlen(tag);
    return length >= tag_bytes && !memcmp(text->data + length - tag_bytes, tag, tag_bytes);
}

static void remove_last(bytes *text, const char *tag)
{
    if (ends_with(text, tag))
        bytes_truncate(text, text->length - trailing_space(text) - strlen(tag));
}

/* Leaves the reader what the prompt has not yet written of a seam. */
static void stop_at(reply_setup *setup, reply_place place, const seam *s, const bytes *prompt)
{
    setup->place = place;
    setup->lead_bytes = s->most_bytes - MIN(s->most_bytes, trailing_space(prompt));
}

static void find_place(const bytes *prompt, const reply_style *style, reply_setup *setup)
{
    stop_at(setup, PLACE_START, &(seam){0}, prompt);
    if (ends_with(prompt, style->reasoning->start))
        stop_at(setup, PLACE_IN_REASONING, &style->seams.after_start, prompt);
    else if (ends_with(prompt, style->reasoning->end))
        stop_at(setup, PLACE_AFTER_REASONING, &style->seams.after_end, prompt);
}

static void remove_reasoning(bytes *prompt, const reasoning_format *format)
{
    remove_last(prompt, format->end);
    remove_last(prompt, format->start);
}

/* A prefill that spells out its own tags goes in as it is. */
static bool write_with_tags(bytes *prompt, const reply_style *style, const bytes *content, reply_setup *setup)
{
    const reasoning_format *format = style->reasoning;
    const char *first = content->data + space_after(content->data, content->data + content->length, SIZE_MAX);
    bool opens = !strncmp(first, format->start, strlen(format->start)), closes = strstr(first, format->end);
    if (!opens && !(closes && setup->place == PLACE_IN_REASONING))
        return false;
    if (opens)
        remove_reasoning(prompt, format);
    bytes_append(prompt, content->data, content->length);
    find_place(prompt, style, setup);
    if (setup->place == PLACE_START)
        setup->place = closes ? PLACE_IN_TEXT : PLACE_IN_REASONING;
    return true;
}

static void write_reasoning(bytes *prompt, const reply_style *style, const json_t *reasoning, reply_setup *setup)
{
    if (setup->place != PLACE_IN_REASONING) {
        remove_reasoning(prompt, style->reasoning);
        bytes_format(prompt, "%s%s", style->reasoning->start, style->seams.after_start.text);
    }
    bytes_append(prompt, json_string_value(reasoning), json_string_length(reasoning));
    stop_at(setup, PLACE_IN_REASONING, &(seam){0}, prompt);
}

static void close_reasoning(bytes *prompt, const reply_style *style)
{
    const reasoning_format *format = style->reasoning;
    const reply_seams *seams = &style->seams;
    bytes_format(prompt, "%s%s%s%s", seams->before_end.text, format->end, format->resume, seams->after_end.text);
}

static void write_text(bytes *prompt, const reply_style *style, const bytes *content, reply_setup *setup)
{
    const reasoning_format *format = style->reasoning;
    const reply_seams *seams = &style->seams;
    if (setup->place == PLACE_IN_REASONING)
        close_reasoning(prompt, style);
    else if (setup->lead_bytes == strlen(seams->after_end.text))
        bytes_append_text(prompt, seams->after_end.text);
    pattern_write(prompt, format->text_start, "");
    bytes_append(prompt, content->data, content->length);
    stop_at(setup, PLACE_IN_TEXT, &(seam){0}, prompt);
}

void opening_write(bytes *prompt, const reply_style *style, const chat_request *request, reply_setup *setup)
{
    const char *turn_end = style->reasoning->turn_end;
    if (turn_end && json_is_true(json_object_get(request->variables, "add_generation_prompt")) &&
        ends_with(prompt, turn_end))
        bytes_append_text(prompt, style->reasoning->turn_start);
    const json_t *reasoning = json_object_get(request->prefill, "reasoning_content");
    bytes content = {0};
    chat_append_content(&content, request->prefill);
    find_place(prompt, style, setup);
    bool is_prefilled = content.length || json_string_length(reasoning);
    if (setup->place == PLACE_IN_REASONING && !is_prefilled &&
        json_is_false(json_object_get(request->variables, "enable_thinking"))) { /* the template has no such switch */
        close_reasoning(prompt, style);
        stop_at(setup, PLACE_AFTER_REASONING, &style->seams.after_end, prompt);
    }
    setup->repeats_start = setup->place == PLACE_IN_REASONING && !is_prefilled;
    if (json_string_length(reasoning))
        write_reasoning(prompt, style, reasoning, setup);
    if (content.length && (json_string_length(reasoning) || !write_with_tags(prompt, style, &content, setup)))
        write_text(prompt, style, &content, setup);
    prompt->failed |= content.failed;
    bytes_free(&content);
}
