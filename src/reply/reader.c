#include "reply/reader.h"

#include "base/common.h"
#include "reply/tagged.h"

#include <stdlib.h>
#include <string.h>

typedef enum reader_state { BETWEEN_PARTS, IN_REASONING, IN_TEXT, IN_ARGUMENTS, AT_TAIL, AFTER_CALL } reader_state;

/* Its text, and then a call's id, lie in the reader's `texts`, each with a NUL after it. */
typedef struct queued_part {
    hearth_part_kind kind;
    size_t offset, length;
} queued_part;

struct hearth_reader {
    reply_setup setup;
    json_t *tools;
    reader_state state;
    size_t lead_bytes;
    bool may_reason, has_text;
    tagged tags;
    literal arguments;
    bytes unread, json;

    bytes queue, texts;
    size_t handed_out;
    hearth_part part;
};

static size_t queued(const reply_reader *r)
{
    return r->queue.length / sizeof(queued_part);
}

static queued_part *queued_at(const reply_reader *r, size_t index)
{
    return (queued_part *)(void *)r->queue.data + index;
}

static void emit(reply_reader *r, hearth_part_kind kind, const char *text, size_t length)
{
    if (!length || r->texts.failed || r->queue.failed)
        return;
    queued_part *last = queued(r) > r->handed_out ? queued_at(r, queued(r) - 1) : NULL;
    if (last && last->kind == kind && kind != HEARTH_PART_CALL) {
        bytes_truncate(&r->texts, r->texts.length - 1);
        last->length += length;
    } else {
        bytes_append(&r->queue, &(queued_part){kind, r->texts.length, length}, sizeof(queued_part));
    }
    bytes_append(&r->texts, text, length);
    bytes_append(&r->texts, "", 1);
}

static void emit_tag(reply_reader *r, const char *tag)
{
    if (r->setup.reasoning_in_text)
        emit(r, HEARTH_PART_TEXT, tag, strlen(tag));
}

static void enter(reply_reader *r, reader_state state, size_t lead_bytes)
{
    r->state = state;
    r->lead_bytes = lead_bytes;
}

/* Once the reply has ended, markup that is unfinished is none. */
static match settled(const cursor *c, match found)
{
    return found == MATCH_UNFINISHED && c->is_last ? MATCH_NO : found;
}

/* `before`, and then a call up to its arguments. */
static match match_call(const reply_reader *r, cursor *c, const char *before)
{
    const call_format *format = r->setup.calls;
    cursor trial = *c;
    trial.id = (key_text){0};
    match found = cursor_match(&trial, before);
    if (found == MATCH_YES)
        found = cursor_match(&trial, format->head);
    if (found == MATCH_YES && format->notation != NOTATION_TAGS) {
        trial.at += space_after(trial.at, trial.end, SPACE_BYTES_LIMIT);
        found = cursor_take(&(cursor){trial.at, trial.end}, format->notation == NOTATION_PYTHON ? "(" : "{");
    }
    if (found == MATCH_YES)
        *c = trial;
    return settled(c, found);
}

static void start_call(reply_reader *r, const cursor *c)
{
    emit(r, HEARTH_PART_CALL, c->name.data, c->name.length);
    bytes_append(&r->texts, c->id.data, c->id.length);
    bytes_append(&r->texts, "", 1);
    r->tags = (tagged){r->setup.calls, json_object_getn(r->tools, c->name.data, c->name.length)};
    r->arguments = (literal){0};
    r->may_reason = false;
    r->state = IN_ARGUMENTS;
}

typedef enum markup { MARKUP_REASONING, MARKUP_CALL, MARKUP_FILLER } markup;

/* Whatever may interrupt the text. */
static match match_markup(const reply_reader *r, cursor *c, markup *kind)
{
    const reasoning_format *reasoning = r->setup.reasoning;
    match found = MATCH_NO;
    if (r->may_reason) {
        *kind = MARKUP_REASONING;
        found = settled(c, cursor_take(c, reasoning->start));
    }
    if (found == MATCH_NO && r->setup.calls && !(r->setup.text_or_calls && r->has_text)) {
        *kind = MARKUP_CALL;
        found = match_call(r, c, r->setup.calls->open);
    }
    if (found == MATCH_NO && reasoning && reasoning->filler) {
        *kind = MARKUP_FILLER;
        found = settled(c, cursor_match(c, reasoning->filler));
    }
    return found;
}

static void follow_markup(reply_reader *r, const cursor *c, markup kind)
{
    r->may_reason = kind == MARKUP_FILLER;
    if (kind == MARKUP_CALL) {
        start_call(r, c);
    } else if (kind == MARKUP_FILLER) {
        enter(r, BETWEEN_PARTS, 0);
    } else {
        emit_tag(r, r->setup.reasoning->start);
        enter(r, IN_REASONING, r->setup.seams.after_start.most_bytes);
    }
}

/* Each read_ function returns whether there may be more to read. */

/* White space is dropped if markup follows it. */
static bool read_between_parts(reply_reader *r, cursor *c)
{
    cursor next = *c;
    next.at += space_after(c->at, c->end, SPACE_BYTES_LIMIT);
    markup kind;
    match found = next.at == next.end ? settled(c, MATCH_UNFINISHED) : match_markup(r, &next, &kind);
    if (found == MATCH_YES) {
        *c = next;
        follow_markup(r, c, kind);
    } else if (found == MATCH_NO) {
        c->at += space_after(c->at, c->end, r->lead_bytes);
        r->may_reason = false;
        r->has_text |= c->at < c->end;
        r->state = IN_TEXT;
    }
    return found != MATCH_UNFINISHED;
}

static bool read_reasoning(reply_reader *r, cursor *c)
{
    size_t dropped = space_after(c->at, c->end, r->lead_bytes);
    c->at += dropped;
    r->lead_bytes = c->at == c->end ? r->lead_bytes - dropped : 0;

    cursor stop = *c;
    bool ends = cursor_find(&stop, r->setup.reasoning->end) == MATCH_YES;
    size_t held = ends || !c->is_last ? space_before(c->at, stop.at, r->setup.seams.before_end.most_bytes) : 0;
    hearth_part_kind kind = r->setup.reasoning_in_text ? HEARTH_PART_TEXT : HEARTH_PART_REASONING;
    emit(r, kind, c->at, (size_t)(stop.at - c->at) - held);
    c->at = ends ? stop.at + strlen(r->setup.reasoning->end) : stop.at - held;
    if (ends) {
        emit_tag(r, r->setup.reasoning->end);
        enter(r, BETWEEN_PARTS, r->setup.seams.after_end.most_bytes);
    }
    return ends;
}

static bool read_text(reply_reader *r, cursor *c)
{
    cursor next = *c;
    const char *stop = c->at;
    markup kind = MARKUP_CALL;
    match found = MATCH_NO;
    while (stop < c->end && (found = match_markup(r, &next, &kind)) == MATCH_NO)
        next.at = ++stop;
    bool may_precede_call = found == MATCH_YES ? kind == MARKUP_CALL : r->setup.calls && !c->is_last;
    size_t held = may_precede_call ? space_before(c->at, stop, r->setup.seams.before_calls.most_bytes) : 0;
    emit(r, HEARTH_PART_TEXT, c->at, (size_t)(stop - c->at) - held);
    if (found != MATCH_YES) {
        c->at = stop - held;
        return false;
    }
    *c = next;
    follow_markup(r, c, kind);
    return true;
}

/* Arguments that go wrong or are cut off stay unfinished, so that nobody takes them for whole. The rest is text. */
static bool read_arguments(reply_reader *r, cursor *c)
{
    bool has_tags = r->setup.calls->notation == NOTATION_TAGS;
    bytes_truncate(&r->json, 0);
    match found = has_tags ? tagged_read(&r->tags, c, &r->json) : literal_read(&r->arguments, c, &r->json);
    emit(r, HEARTH_PART_ARGUMENTS, r->json.data, r->json.length);
    if (found == MATCH_UNFINISHED && c->is_last && (!has_tags || r->tags.place == IN_LITERAL)) {
        emit(r, HEARTH_PART_ARGUMENTS, c->at, (size_t)(c->end - c->at));
        c->at = c->end;
    }
    if (settled(c, found) == MATCH_UNFINISHED)
        return false;
    r->state = found == MATCH_YES ? AT_TAIL : IN_TEXT;
    return true;
}

/* Markup that closes a call holds nothing, so it is dropped even if it is cut off. */
static bool skip_closing(cursor *c, const char *pattern)
{
    bool is_unfinished = cursor_match(c, pattern) == MATCH_UNFINISHED;
    if (is_unfinished && c->is_last)
        c->at = c->end;
    return !is_unfinished;
}

static bool read_tail(reply_reader *r, cursor *c)
{
    if (!skip_closing(c, r->setup.calls->tail))
        return false;
    r->state = AFTER_CALL;
    return true;
}

static bool read_after_call(reply_reader *r, cursor *c)
{
    match found = match_call(r, c, r->setup.calls->between);
    if (found == MATCH_YES)
        start_call(r, c);
    if (found != MATCH_NO)
        return found == MATCH_YES;
    if (!skip_closing(c, r->setup.calls->close))
        return false;
    enter(r, BETWEEN_PARTS, SPACE_BYTES_LIMIT);
    return true;
}

reply_reader *reply_reader_open(const reply_setup *setup, const char *tools, error *err)
{
    reply_reader *r = calloc(1, sizeof *r);
    if (!r || !(r->tools = json_parse(tools, strlen(tools), err))) {
        free(r);
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    r->setup = *setup;
    r->has_text = setup->place == PLACE_IN_TEXT;
    r->may_reason = setup->reasoning && (setup->place == PLACE_START || setup->place == PLACE_AFTER_REASONING);
    enter(r,
          r->has_text                          ? IN_TEXT
          : setup->place == PLACE_IN_REASONING ? IN_REASONING
                                               : BETWEEN_PARTS,
          setup->lead_bytes);
    if (!setup->reasoning || !setup->reasoning_in_text)
        return r;
    r->setup.seams = (reply_seams){.before_calls = setup->seams.before_calls};
    r->lead_bytes = r->state == IN_REASONING ? 0 : r->lead_bytes;
    if (setup->repeats_start) {
        emit_tag(r, setup->reasoning->start);
        emit_tag(r, setup->seams.after_start.text);
    }
    return r;
}

void reply_reader_close(reply_reader *r)
{
    if (!r)
        return;
    json_decref(r->tools);
    bytes_free(&r->unread);
    bytes_free(&r->json);
    bytes_free(&r->queue);
    bytes_free(&r->texts);
    free(r);
}

/* Of a last character whose other bytes are yet to come. */
static size_t unfinished_bytes(const bytes *text)
{
    for (size_t back = 1; back <= MIN(3, text->length); back++) {
        uint8_t byte = (uint8_t)text->data[text->length - back];
        if ((byte & 0xc0) != 0x80)
            return back < (byte >= 0xf0 ? 4u : byte >= 0xe0 ? 3u : byte >= 0xc0 ? 2u : 1u) ? back : 0;
    }
    return 0;
}

bool reply_reader_feed(reply_reader *r, const char *text, size_t length, bool is_last, error *err)
{
    static bool (*const by_state[])(reply_reader *, cursor *) = {
        [BETWEEN_PARTS] = read_between_parts, [IN_REASONING] = read_reasoning, [IN_TEXT] = read_text,
        [IN_ARGUMENTS] = read_arguments,      [AT_TAIL] = read_tail,           [AFTER_CALL] = read_after_call,
    };
    if (r->handed_out == queued(r)) {
        bytes_truncate(&r->queue, 0);
        bytes_truncate(&r->texts, 0);
        r->handed_out = 0;
    }
    bytes *unread = &r->unread;
    bytes_append(unread, text, length);
    if (unread->failed)
        return FAIL_NO_MEMORY(err);
    cursor c = {unread->data, unread->data + unread->length - (is_last ? 0 : unfinished_bytes(unread)), is_last,
                r->tools};
    while (by_state[r->state](r, &c))
        continue;
    bytes_drop_front(unread, (size_t)(c.at - unread->data));
    return !(r->json.failed || r->queue.failed || r->texts.failed) || FAIL_NO_MEMORY(err);
}

const hearth_part *reply_reader_next(reply_reader *r)
{
    if (r->handed_out == queued(r) || r->texts.failed)
        return NULL;
    const queued_part *next = queued_at(r, r->handed_out++);
    const char *text = r->texts.data + next->offset, *id = text + next->length + 1;
    r->part = (hearth_part){next->kind, text, next->length, next->kind == HEARTH_PART_CALL && *id ? id : NULL};
    return &r->part;
}
