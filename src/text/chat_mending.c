/* chat_mend_messages. A message is mended by what comes before it, so earlier turns keep their text and their cache. */
#include "text/chat_messages.h"

#include "text/json.h"

#include <stdint.h>

typedef struct mender {
    chat_mending mending;
    json_t *mended;
    json_t *open; /* the last of `mended`, whose content is still in `text` */
    bytes text;
    bool past_top; /* a message other than the system's has come */
    bool failed;
} mender;

static void close_message(mender *m)
{
    if (m->open && m->mending >= MEND_TURNS && chat_role_of(m->open) == ROLE_ASSISTANT && !m->text.length &&
        !json_array_size(json_object_get(m->open, "tool_calls")))
        bytes_append_text(&m->text, " ");
    if (m->open)
        m->failed |= json_object_set_new(m->open, "content", json_from_bytes(m->text.data, m->text.length)) != 0;
    bytes_truncate(&m->text, 0);
}

/* Takes over `message`. */
static void open_message(mender *m, json_t *message)
{
    close_message(m);
    m->failed |= json_array_append_new(m->mended, message) != 0;
    m->open = m->failed ? NULL : message;
}

static json_t *new_message(const char *role)
{
    return json_pack("{ss}", "role", role);
}

/* Mistral's templates take only ids of nine letters and digits. */
static void shorten_id(mender *m, json_t *holder, const char *key)
{
    const json_t *id = json_object_get(holder, key);
    if (json_string_length(id) == 9)
        return;
    uint64_t sum = 0xcbf29ce484222325u; /* FNV-1a */
    for (size_t i = 0; i < json_string_length(id); i++)
        sum = (sum ^ (unsigned char)json_string_value(id)[i]) * 0x100000001b3u;
    char letters[10] = {0};
    for (size_t i = 0; i < 9; i++, sum /= 26)
        letters[i] = (char)('a' + sum % 26);
    m->failed |= json_object_set_new(holder, key, json_string(letters)) != 0;
}

static void append_calls_as_text(bytes *text, const json_t *calls)
{
    for (size_t i = 0; i < json_array_size(calls); i++) {
        bytes_append_text(text, text->length ? "\n" : "");
        json_write(text, chat_function_of(json_array_get(calls, i)));
    }
}

static chat_role mended_role(const mender *m, chat_role role)
{
    if (role == ROLE_SYSTEM && (m->past_top || m->mending >= MEND_NO_SYSTEM))
        return ROLE_USER;
    return role == ROLE_TOOL && m->mending >= MEND_TOOLS ? ROLE_USER : role;
}

static bool joins_open_message(const mender *m, chat_role role)
{
    if (!m->open || chat_role_of(m->open) != role || json_array_size(json_object_get(m->open, "tool_calls")))
        return false;
    return role == ROLE_SYSTEM || (m->mending >= MEND_TURNS && (role == ROLE_USER || role == ROLE_ASSISTANT));
}

static void add_tool_fields(mender *m, const json_t *calls)
{
    if (m->mending >= MEND_TOOLS) {
        append_calls_as_text(&m->text, calls);
        json_object_del(m->open, "tool_calls");
        return;
    }
    json_t *copies = json_array_size(calls) ? json_deep_copy(calls) : NULL;
    for (size_t i = 0; m->mending >= MEND_TURNS && i < json_array_size(copies); i++)
        shorten_id(m, json_array_get(copies, i), "id");
    if (json_array_size(calls))
        m->failed |= json_object_set_new(m->open, "tool_calls", copies) != 0;
    if (m->mending >= MEND_TURNS && m->open && chat_role_of(m->open) == ROLE_TOOL)
        shorten_id(m, m->open, "tool_call_id");
}

static void add_message(mender *m, json_t *message, bool has_user)
{
    chat_role given = chat_role_of(message), role = mended_role(m, given);
    bool user_came = m->open && chat_role_of(m->open) != ROLE_SYSTEM;
    if (role != ROLE_SYSTEM && role != ROLE_USER && !user_came && (!has_user || m->mending >= MEND_TURNS))
        open_message(m, new_message("user"));
    m->past_top |= given != ROLE_SYSTEM;

    if (joins_open_message(m, role))
        bytes_append_text(&m->text, m->text.length ? "\n\n" : "");
    else
        open_message(m, role == given ? json_shallow_copy(message) : new_message("user"));
    chat_append_content(&m->text, message);
    add_tool_fields(m, json_object_get(message, "tool_calls"));
    if (m->mending >= MEND_TURNS && role == ROLE_ASSISTANT &&
        (m->mending >= MEND_TOOLS || !json_is_string(json_object_get(m->open, "reasoning_content"))))
        m->failed |= json_object_set_new(m->open, "reasoning_content", json_string("")) != 0;
}

json_t *chat_mend_messages(const json_t *messages, chat_mending mending)
{
    if (mending == MEND_NOTHING)
        return json_shallow_copy(messages);
    bool has_user = false;
    for (size_t i = 0; i < json_array_size(messages); i++)
        has_user |= chat_role_of(json_array_get(messages, i)) == ROLE_USER;

    mender m = {.mending = mending, .mended = json_array()};
    for (size_t i = 0; i < json_array_size(messages); i++)
        add_message(&m, json_array_get(messages, i), has_user);
    if (m.open && chat_role_of(m.open) == ROLE_SYSTEM)
        open_message(&m, new_message("user"));
    close_message(&m);
    m.failed |= m.text.failed;
    bytes_free(&m.text);
    if (!m.failed)
        return m.mended;
    json_decref(m.mended);
    return NULL;
}
