#include "grammar/schema/builder.h"

#include "base/log.h"
#include "grammar/program.h"
#include "text/unicode.h"

#include <stdarg.h>
#include <stdio.h>

enum {
    TOTAL_WORK = 1 << 21,
    TEXT_BYTES = NODE_LIMIT / 2, /* these rules take under two nodes a byte */
    BYTES_PER_WORK = 8,
    NOTE_LIMIT = 200,
};

/* White space and digits are bounded, so that a model cannot loop in them. A pair of surrogates is one character. */
static const char COMMON_RULES[] =
    "json-value ::= json-object | json-array | json-string | json-number | \"true\" | \"false\" | \"null\"\n"
    "json-object ::= \"{\" json-space (json-member (json-comma json-member)* json-space)? \"}\"\n"
    "json-member ::= json-string \":\" json-space json-value\n"
    "json-array ::= \"[\" json-space (json-value (json-comma json-value)* json-space)? \"]\"\n"
    "json-string ::= \"\\\"\" json-character* \"\\\"\"\n"
    "json-character ::= [^\"\\\\\\x00-\\x1f] | \"\\\\\" ([\"\\\\/bfnrt] | \"u\" json-code)\n"
    "json-code ::= ([0-9a-cefA-CEF] json-hex | [dD] [0-7] |\n"
    "    [dD] [89abAB] json-hex json-hex \"\\\\u\" [dD] [c-fC-F]) json-hex json-hex\n"
    "json-hex ::= [0-9a-fA-F]\n"
    "json-number ::= \"-\"? json-magnitude\n"
    "json-magnitude ::= json-digits (\".\" [0-9]{1,20})? ([eE] [-+]? [0-9] [0-9]?)?\n"
    "json-integer ::= \"-\"? json-digits\n"
    "json-digits ::= \"0\" | [1-9] [0-9]{0,18}\n"
    "json-comma ::= \",\" json-space\n"
    "json-space ::= (\" \" | \"\\n\" \"\\n\"? [ \\t]{0,40})?\n";

schema_builder *schema_open(error *err)
{
    schema_builder *b = calloc(1, sizeof *b);
    if (!b) {
        (void)FAIL_NO_MEMORY(err);
        return NULL;
    }
    b->names = json_object();
    b->failed = !b->names;
    bytes_append_text(&b->text, COMMON_RULES);
    return b;
}

char *schema_finish(schema_builder *b, const char *own_rules, error *err)
{
    bytes_append_text(&b->text, own_rules);
    if (b->failed || b->text.failed || b->path.failed) {
        bytes_free(&b->text);
        (void)FAIL_NO_MEMORY(err);
    }
    char *text = b->text.data;
    json_decref(b->names);
    bytes_free(&b->path);
    arena_free(&b->memory);
    free(b);
    return text;
}

bool builder_spend(schema_builder *b, size_t work)
{
    b->total_work += work;
    bool is_too_much = work > b->work_left || b->total_work > TOTAL_WORK || b->text.length > TEXT_BYTES;
    b->work_left -= MIN(work, b->work_left);
    if (is_too_much && !b->is_spent)
        builder_note(b, "the schema has grown too costly; none of it is enforced");
    b->is_spent |= is_too_much;
    return !b->is_spent && !b->failed;
}

size_t builder_enter(schema_builder *b, const char *name)
{
    size_t length = b->path.length;
    bytes_format(&b->path, "%s%.64s", name && length ? "." : "", name ? name : "[]");
    return length;
}

void builder_note(schema_builder *b, const char *format, ...)
{
    if (!b->label || b->note_count > NOTE_LIMIT)
        return;
    if (b->note_count++ == NOTE_LIMIT) {
        log_line(LOG_INFO, "%.100s: more is loosened, here and in later schemas, than is listed", b->label);
        return;
    }
    char what[256];
    va_list args;
    va_start(args, format);
    vsnprintf(what, sizeof what, format, args);
    va_end(args);
    const char *path = b->path.length ? b->path.data : "";
    log_line(LOG_INFO, "%.100s%s%.200s: loosened, since %s", b->label, *path ? ", property " : "", path, what);
}

const char *builder_keep(schema_builder *b, const char *name)
{
    const char *copy = arena_text(&b->memory, name, strlen(name));
    b->failed |= !copy;
    return copy ? copy : ANY_VALUE;
}

const char *builder_new_name(schema_builder *b)
{
    char name[32];
    snprintf(name, sizeof name, "json-%d", ++b->rule_count);
    return builder_keep(b, name);
}

void builder_define(schema_builder *b, const char *name, const char *body)
{
    bytes_format(&b->text, "%s ::= %s\n", name, body);
}

static const char *find_rule(schema_builder *b, const char *body)
{
    const char *name = json_string_value(json_object_get(b->names, body));
    if (name)
        return name;
    if (strncmp(body, "json-", 5) == 0 && !body[5 + strspn(body + 5, "abcdefghijklmnopqrstuvwxyz0123456789")])
        return builder_keep(b, body);
    name = builder_new_name(b);
    builder_define(b, name, body);
    b->failed |= json_object_set_new_nocheck(b->names, body, json_string_nocheck(name)) != 0;
    return name;
}

const char *builder_rule(schema_builder *b, bytes *body)
{
    b->failed |= body->failed;
    builder_spend(b, 1 + body->length / BYTES_PER_WORK);
    const char *name = body->failed ? ANY_VALUE : body->length ? find_rule(b, body->data) : NULL;
    bytes_free(body);
    return name;
}

const char *builder_format(schema_builder *b, const char *format, ...)
{
    char body[256]; /* a few names */
    va_list args;
    va_start(args, format);
    vsnprintf(body, sizeof body, format, args);
    va_end(args);
    builder_spend(b, 4);
    return find_rule(b, body);
}

void body_add_choice(bytes *body, const char *rule_name)
{
    if (rule_name)
        bytes_format(body, "%s%s", body->length ? " | " : "", rule_name);
}

/* No reply is as long as COUNT_LIMIT, so larger counts need not be told apart. */
void body_add_counts(bytes *body, double least, double most)
{
    if (most > COUNT_LIMIT)
        bytes_format(body, "{%.0f,}", MIN(least, COUNT_LIMIT));
    else if (least != 1 || most != 1)
        bytes_format(body, "{%.0f,%.0f}", least, most);
}

void schema_quote(bytes *out, const char *text, size_t length)
{
    bytes_append_text(out, "\"");
    for (size_t i = 0; i < length; i++) {
        if ((uint8_t)text[i] < ' ') {
            bytes_format(out, "\\x%02x", text[i]);
            continue;
        }
        bytes_append(out, "\\", text[i] == '"' || text[i] == '\\');
        bytes_append(out, &text[i], 1);
    }
    bytes_append_text(out, "\"");
}

static void add_class_character(bytes *body, uint32_t code)
{
    if (code >= 0x80 || code < ' ' || strchr("[]^-\\", (int)code))
        bytes_format(body, code < 0x100 ? "\\x%02x" : "\\U%08x", code);
    else
        bytes_format(body, "%c", (char)code);
}

/* Starts another alternative, unless the set holds no character. */
static void add_class(bytes *body, ranges *set)
{
    ranges_remove(set, FIRST_SURROGATE, LAST_SURROGATE);
    body->failed |= set->failed;
    if (!set->list.count)
        return;
    body_add_choice(body, "[");
    for (size_t i = 0; i < set->list.count; i++) {
        add_class_character(body, set->list.at[i].first);
        if (set->list.at[i].last > set->list.at[i].first) {
            bytes_append_text(body, "-");
            add_class_character(body, set->list.at[i].last);
        }
    }
    bytes_append_text(body, "]");
}

/* Starts another alternative, for the letters in `set` after the literal `prefix`. */
static void add_escapes(bytes *body, const char *prefix, ranges *set)
{
    bytes letters = {0};
    add_class(&letters, set);
    if (letters.length) {
        body_add_choice(body, prefix);
        bytes_format(body, " %s", letters.data);
    }
    body->failed |= letters.failed;
    bytes_free(&letters);
    ranges_free(set);
}

const char *builder_characters(schema_builder *b, ranges *set)
{
    static const char ESCAPED[] = "\"\\\b\f\n\r\t", LETTERS[] = "\"\\bfnrt", HEX[] = "0123456789abcdef";
    ranges_sort(set);
    builder_spend(b, 8 + set->list.count);
    ranges letters = {0}, last_digits[2] = {0};
    for (int i = 0; ESCAPED[i]; i++)
        if (ranges_have(set->list.at, set->list.count, ESCAPED[i]))
            ranges_add(&letters, LETTERS[i], LETTERS[i]);
    for (uint32_t code = 0; code < ' '; code++)
        if (ranges_have(set->list.at, set->list.count, code))
            ranges_add(&last_digits[code / 16], HEX[code % 16], HEX[code % 16]);
    ranges_remove(set, 0, ' ' - 1);
    ranges_remove(set, '"', '"');
    ranges_remove(set, '\\', '\\');

    bytes body = {0};
    add_class(&body, set);
    add_escapes(&body, "\"\\\\\"", &letters);
    add_escapes(&body, "\"\\\\u000\"", &last_digits[0]);
    add_escapes(&body, "\"\\\\u001\"", &last_digits[1]);
    ranges_free(set);
    return builder_rule(b, &body);
}

/* What may follow once the text ends in the first `matched` bytes of `end`. `names` has a rule for each such count. */
static void write_until_step(bytes *body, const char *end, size_t matched, const char *const *names)
{
    size_t length = strlen(end);
    ranges others = {0};
    for (size_t overlap = matched + 1; overlap--;) {
        character c = unicode_read(end + overlap, length - overlap);
        if (c.code < 0 || memcmp(end, end + matched - overlap, overlap) != 0 ||
            ranges_have(others.list.at, others.list.count, (uint32_t)c.code))
            continue;
        ranges_add(&others, (uint32_t)c.code, (uint32_t)c.code);
        ranges_sort(&others);
        body_add_choice(body, "");
        schema_quote(body, end + overlap, c.width);
        if (overlap + c.width < length)
            bytes_format(body, " %s", names[overlap + c.width]);
    }
    ranges_invert(&others, LAST_CHARACTER);
    add_class(body, &others);
    bytes_format(body, " %s", names[0]);
    ranges_free(&others);
}

const char *schema_until_rule(schema_builder *b, const char *end)
{
    bytes key = {0}, body = {0};
    bytes_format(&key, "#%s", end); /* no body starts so */
    const char *name = key.failed ? NULL : json_string_value(json_object_get(b->names, key.data));
    size_t length = strlen(end);
    const char **names = name || key.failed ? NULL : arena_alloc(&b->memory, length + 1, sizeof *names);
    for (size_t i = 0; names && i < length; i++)
        names[i] = builder_new_name(b);
    for (size_t i = 0; names && i < length; i += unicode_read(end + i, length - i).width) {
        bytes_truncate(&body, 0);
        write_until_step(&body, end, i, names);
        builder_define(b, names[i], body.failed ? "" : body.data);
    }
    if (names) {
        name = names[0];
        b->failed |= json_object_set_new_nocheck(b->names, key.data, json_string_nocheck(name)) != 0;
    }
    b->failed |= !name || body.failed;
    bytes_free(&key);
    bytes_free(&body);
    return name ? name : ANY_VALUE;
}
