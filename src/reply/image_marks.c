#include "reply/image_marks.h"

#include "reply/pattern.h"
#include "text/chat_messages.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NUMBER_DIGITS = 11 }; /* octal, for any int */

/* Digits survive every escaping. Only the first is an eight, and none is the nine that starts a shield's mark. */
static void choose_lead(image_marks *m, const hearth_chat *chat)
{
    const char *texts[] = {chat->messages, chat->tools, chat->variables};
    uint64_t sum = 0;
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
        for (const char *at = texts[i]; at && *at; at++)
            sum = (sum ^ sum >> 29 ^ (uint8_t)*at) * 0x9e3779b97f4a7c15u;
    (void)snprintf(m->lead, sizeof m->lead, "8%022" PRIo64, sum);
}

static bool is_image(const json_t *part)
{
    const char *type = json_string_value(json_object_get(part, "type"));
    return type && (!strcmp(type, "image_url") || !strcmp(type, "image"));
}

bool image_marks_put(image_marks *m, const hearth_chat *chat, json_t *messages, error *err)
{
    *m = (image_marks){chat->images};
    if (chat->image_count)
        choose_lead(m, chat);
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *content = json_object_get(json_array_get(messages, i), "content");
        for (size_t j = 0; j < json_array_size(content); j++) {
            if (!is_image(json_array_get(content, j)))
                continue;
            json_t *mark = json_sprintf("%s%0*o", m->lead, NUMBER_DIGITS, (unsigned)m->count++);
            if (json_array_set_new(content, j, json_pack("{ss so sb}", "type", "text", "text", mark, CHAT_JOINS, true)))
                return FAIL_NO_MEMORY(err);
        }
    }
    if (m->count != (size_t)chat->image_count)
        return FAIL(err, HEARTH_INVALID, "the messages have %zu image parts, but %d images were given", m->count,
                    chat->image_count);
    for (size_t i = 0; i < m->count; i++)
        if (!m->images || !m->images[i])
            return FAIL(err, HEARTH_INVALID, "images[%zu] is NULL", i);
    return true;
}

static image_place find(const image_marks *m, const bytes *prompt, size_t from, size_t *number)
{
    cursor c = {prompt->data + from, prompt->data + prompt->length, true};
    for (; m->count && cursor_find(&c, m->lead) == MATCH_YES; c.at++) {
        char digits[NUMBER_DIGITS + 1], *end;
        (void)snprintf(digits, sizeof digits, "%.*s", NUMBER_DIGITS, c.at + strlen(m->lead));
        *number = (size_t)strtoull(digits, &end, 8);
        size_t start = (size_t)(c.at - prompt->data);
        if (end == digits + NUMBER_DIGITS && *number < m->count)
            return (image_place){m->images[*number], start, start + strlen(m->lead) + NUMBER_DIGITS};
    }
    return (image_place){NULL, prompt->length, prompt->length};
}

image_place image_marks_find(const image_marks *m, const bytes *prompt, size_t from)
{
    size_t number;
    return find(m, prompt, from, &number);
}

static bool check_each_once(const image_marks *m, const bytes *prompt, error *err)
{
    size_t *times = calloc(m->count, sizeof *times), number, wrong = 0;
    if (!times)
        return FAIL_NO_MEMORY(err);
    for (image_place place = {0}; (place = find(m, prompt, place.end, &number)).image;)
        times[number]++;
    while (wrong < m->count && times[wrong] == 1)
        wrong++;
    bool ok = wrong == m->count || FAIL(err, HEARTH_INVALID, "the chat template %s the message part with image %zu",
                                        times[wrong] ? "repeats" : "leaves out", wrong + 1);
    free(times);
    return ok;
}

static void rewrite(const image_marks *m, bytes *prompt, bool frames)
{
    bytes out = {.failed = prompt->failed};
    for (size_t at = 0; at < prompt->length;) {
        image_place place = image_marks_find(m, prompt, at);
        bytes_append(&out, prompt->data + at, place.start - at);
        if (place.image && frames)
            bytes_format(&out, "%s%.*s%s", place.image->opening, (int)(place.end - place.start),
                         prompt->data + place.start, place.image->closing);
        else if (place.image)
            bytes_append_text(&out, HEARTH_IMAGE_MARKER);
        at = place.end;
    }
    bytes_free(prompt);
    *prompt = out;
}

bool image_marks_frame(const image_marks *m, bytes *prompt, error *err)
{
    if (!m->count)
        return true;
    if (!check_each_once(m, prompt, err))
        return false;
    rewrite(m, prompt, true);
    return !prompt->failed || FAIL_NO_MEMORY(err);
}

void image_marks_publish(const image_marks *m, bytes *prompt)
{
    if (m->count)
        rewrite(m, prompt, false);
}
