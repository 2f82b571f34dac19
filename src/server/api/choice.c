#include "server/api/choice.h"

#include "base/entropy.h"
#include "text/json.h"

#include <string.h>

enum { CALL_ID_LENGTH = 9 }; /* Mistral's templates refuse any other */

bool id_draw(char *out, size_t length, error *err)
{
    static const char digits[] = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    if (!entropy_fill(out, length, err))
        return false;
    for (size_t i = 0; i < length; i++)
        out[i] = digits[(unsigned char)out[i] % (sizeof digits - 1)];
    out[length] = 0;
    return true;
}

static void add_chances(choice *c, const hearth_event *event)
{
    bytes_append(&c->chances, &(chance){{event->token, event->log_probability}, event->top_count}, sizeof(chance));
    for (int i = 0; i < event->top_count; i++)
        bytes_append(&c->chances, &(chance){event->top[i]}, sizeof(chance));
}

bool choice_note(choice *c, const hearth_event *event, bool with_chances, arena *memory, error *err)
{
    c->has_begun = true;
    c->latest = *event;
    if (event->token >= 0)
        bytes_format(&c->tokens, c->tokens.length ? ",%d" : "%d", event->token);
    if (event->token >= 0 && with_chances)
        add_chances(c, event);
    c->latest.stop = event->finish == HEARTH_FINISH_STOP ? arena_text(memory, event->stop, strlen(event->stop)) : "";
    return (c->latest.stop && !c->tokens.failed && !c->chances.failed) || FAIL_NO_MEMORY(err);
}

bool choice_needs_block(const choice *c, const hearth_part *part)
{
    int count = choice_block_count(c);
    return !count || part->kind == HEARTH_PART_CALL ||
           (part->kind != HEARTH_PART_ARGUMENTS && part->kind != choice_block(c, count - 1)->kind);
}

static bool name_call(block *b, const hearth_part *part, arena *memory, error *err)
{
    char drawn[CALL_ID_LENGTH + 1];
    if (!part->call_id && !id_draw(drawn, CALL_ID_LENGTH, err))
        return false;
    const char *id = part->call_id ? part->call_id : drawn;
    b->call_id = arena_text(memory, id, strlen(id));
    b->name = arena_text(memory, part->text, part->length);
    return (b->call_id && b->name) || FAIL_NO_MEMORY(err);
}

static bool open_block(choice *c, const hearth_part *part, arena *memory, error *err)
{
    int count = choice_block_count(c);
    block b = {part->kind, c->text.length, .first_chance = count ? choice_block(c, count - 1)->end_chance : 0};
    if (part->kind == HEARTH_PART_CALL && !name_call(&b, part, memory, err))
        return false;
    c->calls += part->kind == HEARTH_PART_CALL;
    bytes_append(&c->blocks, &b, sizeof b);
    return !c->blocks.failed || FAIL_NO_MEMORY(err);
}

bool choice_add(choice *c, const hearth_part *part, arena *memory, error *err)
{
    if (choice_needs_block(c, part) && !open_block(c, part, memory, err))
        return false;
    bytes_append(&c->text, part->text, part->kind == HEARTH_PART_CALL ? 0 : part->length);
    block *b = choice_block(c, choice_block_count(c) - 1);
    b->length = c->text.length - b->start;
    b->end_chance = choice_chance_count(c);
    b->tokens += c->latest.generated_tokens - c->placed_tokens;
    c->placed_tokens = c->latest.generated_tokens;
    return !c->text.failed || FAIL_NO_MEMORY(err);
}

bool choice_meets_line_limit(choice *c, const hearth_event *event, int least_indent, int most_ms, size_t *length)
{
    bool is_late = most_ms > 0 && event->generate_us > 1000LL * most_ms;
    for (size_t i = 0; i < event->length; i++) {
        char next = event->text[i];
        if (next == ' ' || next == '\t') {
            c->indent += c->indent >= 0;
            continue;
        }
        bool is_shallow = c->indent >= 0 && c->indent < least_indent;
        if (is_shallow || (is_late && next == '\n')) {
            *length = i + !is_shallow;
            return true;
        }
        c->indent = next == '\n' ? 0 : -1;
    }
    return false;
}

void choice_write_joined(const choice *c, hearth_part_kind kind, bytes *out)
{
    bytes text = {0};
    bytes_append_text(&text, "");
    for (int i = 0; i < choice_block_count(c); i++) {
        const block *b = choice_block(c, i);
        if (b->kind == kind)
            bytes_append(&text, block_text(c, b), b->length);
    }
    out->failed |= text.failed;
    json_write_string(out, text.data, text.length);
    bytes_free(&text);
}

bool choice_has(const choice *c, hearth_part_kind kind)
{
    for (int i = 0; i < choice_block_count(c); i++)
        if (choice_block(c, i)->kind == kind)
            return true;
    return false;
}

void choice_stop(choice *c)
{
    hearth_request_close(c->request);
    task_close(c->task);
    hearth_reader_close(c->reader);
    c->request = NULL;
    c->task = NULL;
    c->reader = NULL;
}

void choice_free(choice *c)
{
    choice_stop(c);
    bytes_free(&c->text);
    bytes_free(&c->blocks);
    bytes_free(&c->chances);
    bytes_free(&c->tokens);
}
