#include "server/api/prompt.h"

#include "base/common.h"
#include "server/api/errors.h"
#include "server/api/fields.h"
#include "server/api/prompt_images.h"

#include <string.h>

void prompt_free(prompt *p)
{
    for (int i = 0; i < prompt_image_count(p); i++)
        hearth_image_close(prompt_images(p)[i]);
    bytes_free(&p->images);
    bytes_free(&p->tokens);
    hearth_free(p->rendered);
    *p = (prompt){0};
}

void prompt_spell(const hearth_model *model, const prompt *p, bytes *out)
{
    bytes_append_text(out, "");
    for (size_t i = 0; i < prompt_count(p); i++) {
        size_t length = 0;
        const char *piece = hearth_piece(model, prompt_tokens(p)[i], &length);
        bytes_append(out, piece, length);
    }
}

static bool append_text(const service *s, const char *text, size_t length, unsigned flags, prompt *out, error *err)
{
    size_t count;
    int32_t *tokens = hearth_tokenize(s->model, text, length, flags, &count, err);
    if (!tokens)
        return false;
    /* A front end that writes the begin token itself must not end up with two. */
    bool repeats_begin = flags & HEARTH_ADD_SPECIAL && s->info->adds_begin && count > 1 && tokens[0] == tokens[1];
    bytes_append(&out->tokens, tokens + repeats_begin, (count - repeats_begin) * sizeof *tokens);
    hearth_free(tokens);
    return true;
}

bool prompt_adopt(hearth_prompt *rendered, prompt *out, error *err)
{
    out->rendered = rendered;
    if (rendered)
        bytes_append(&out->tokens, rendered->tokens, rendered->token_count * sizeof(int32_t));
    return rendered && (!out->tokens.failed || FAIL_NO_MEMORY(err));
}

bool prompt_from_value(const service *s, const json_t *value, const char *name, unsigned flags, prompt *out, error *err)
{
    if (!value)
        return FAIL(err, HEARTH_INVALID, "'%s' is required", name);
    size_t count = json_is_array(value) ? json_array_size(value) : 1;
    for (size_t i = 0; i < count; i++, flags &= ~(unsigned)HEARTH_ADD_SPECIAL) {
        const json_t *item = json_is_array(value) ? json_array_get(value, i) : value;
        double id = json_number_value(item);
        if (json_is_string(item)) {
            if (!append_text(s, json_string_value(item), json_string_length(item), flags, out, err))
                return false;
        } else if (item == value || !value_is_whole(item)) {
            return FAIL(err, HEARTH_INVALID, "'%s' must be a string, or an array of strings and token ids", name);
        } else if (id < 0 || id >= s->info->vocabulary) {
            return FAIL(err, HEARTH_INVALID, "'%s' has token %g, outside the vocabulary of %d", name, id,
                        s->info->vocabulary);
        } else {
            bytes_append(&out->tokens, &(int32_t){(int32_t)id}, sizeof(int32_t));
        }
    }
    return !out->tokens.failed || FAIL_NO_MEMORY(err);
}

static bool is_list_of_prompts(const json_t *value)
{
    for (size_t i = 0; i < json_array_size(value); i++)
        if (json_is_number(json_array_get(value, i)))
            return false;
    return json_array_size(value);
}

/* As strstr, in a text that may hold NULs and is followed by one. */
static const char *find_marker(const char *text, const char *end)
{
    for (; text < end; text += strlen(text) + 1) {
        const char *found = strstr(text, HEARTH_IMAGE_MARKER);
        if (found)
            return found;
    }
    return NULL;
}

/* Each marker in the string stands for the next of `files`. */
static bool read_with_images(exchange *x, const json_t *string, const json_t *files, unsigned flags, prompt *out,
                             error *err)
{
    const char *text = json_string_value(string), *end = text + json_string_length(string);
    size_t markers = 0;
    for (const char *at = text; (at = find_marker(at, end)); at++)
        markers++;
    if (markers != json_array_size(files))
        return FAIL(err, HEARTH_INVALID, "'multimodal_data' has %zu images, but 'prompt_string' has %zu of %s",
                    json_array_size(files), markers, HEARTH_IMAGE_MARKER);
    bytes stretch = {0};
    bool ok = true;
    for (size_t i = 0; ok && i <= markers; i++, flags &= ~(unsigned)HEARTH_ADD_SPECIAL) {
        if (i < markers && !(ok = prompt_add_image(x, json_array_get(files, i), false, out, err)))
            break;
        const hearth_image *image = i < markers ? prompt_images(out)[i] : NULL;
        const char *stop = image ? find_marker(text, end) : end;
        bytes_append(&stretch, text, (size_t)(stop - text));
        bytes_append_text(&stretch, image ? image->opening : "");
        ok = stretch.failed ? FAIL_NO_MEMORY(err)
                            : append_text(x->service, stretch.data, stretch.length, flags, out, err);
        if (!image)
            break;
        bytes_append(&out->tokens, image->tokens, image->token_count * sizeof *image->tokens);
        bytes_truncate(&stretch, 0);
        bytes_append_text(&stretch, image->closing);
        text = stop + strlen(HEARTH_IMAGE_MARKER);
    }
    bytes_free(&stretch);
    return ok && (!out->tokens.failed || FAIL_NO_MEMORY(err));
}

/* llama-server has two forms of object for a prompt that may hold images. The one with `content` is refused. */
static bool read_one(exchange *x, const json_t *value, const char *name, prompt *out, error *err)
{
    const unsigned flags = HEARTH_ADD_SPECIAL | HEARTH_PARSE_SPECIAL;
    json_t *text, *files = NULL;
    if (json_is_object(value)) {
        if (!field_refuse(value, "content", err) || !field_of_type(value, "multimodal_data", JSON_ARRAY, &files, err) ||
            !field_required(value, "prompt_string", JSON_STRING, &text, err))
            return field_within(name, err);
        value = text;
    }
    return prompt_check_size(x, value, err) &&
           (json_array_size(files) ? read_with_images(x, value, files, flags, out, err)
                                   : prompt_from_value(x->service, value, name, flags, out, err)) &&
           (prompt_count(out) || FAIL(err, HEARTH_INVALID, "'%s' is empty", name)) &&
           (prompt_count(out) <= (size_t)x->service->info->context || refuse_length(x, prompt_count(out), true, err));
}

bool prompts_read(exchange *x, const char *name, size_t most, prompt_list *out, error *err)
{
    const json_t *value = field_get(x->request, name);
    bool is_list = is_list_of_prompts(value);
    size_t count = is_list ? json_array_size(value) : 1;
    if (count > most)
        return FAIL(err, HEARTH_INVALID, "'%s' may hold up to %zu prompts", name, most);
    if (!prompts_start(x, count, out, err))
        return false;
    for (size_t i = 0; i < count; i++)
        if (!read_one(x, is_list ? json_array_get(value, i) : value, name, &out->items[i], err))
            return false;
    return true;
}

bool prompts_start(exchange *x, size_t count, prompt_list *out, error *err)
{
    out->items = arena_alloc(&x->memory, count, sizeof *out->items);
    out->count = out->items ? (int)count : 0;
    return out->items || FAIL_NO_MEMORY(err);
}

void prompts_free(prompt_list *list)
{
    for (int i = 0; i < list->count; i++)
        prompt_free(&list->items[i]);
}

/* The bytes up to the last tag that may close a reply's reasoning, which templates drop. */
static size_t reasoning_bytes(const char *reply)
{
    static const char *const closers[] = {"think>", "THINK]", "|>"};
    const char *rest = reply;
    for (size_t i = 0; i < COUNT_OF(closers); i++)
        for (const char *found; (found = strstr(rest, closers[i]));)
            rest = found + strlen(closers[i]);
    return (size_t)(rest - reply);
}

/* Adds the tokens of a string, or of the ids, strings, parts and messages in an array, until `total` passes `enough`.
 */
static void count_tokens(const service *s, const json_t *value, bool is_reply, size_t enough, size_t *total)
{
    enum { PIECE_BYTES = 64 << 10 };
    const char *text = json_string_value(value);
    size_t length = json_string_length(value);
    *total += json_is_number(value);
    for (size_t at = text && is_reply ? reasoning_bytes(text) : 0; at < length && *total <= enough; at += PIECE_BYTES) {
        size_t count;
        int32_t *tokens =
            hearth_tokenize(s->model, text + at, MIN(PIECE_BYTES, length - at), HEARTH_PARSE_SPECIAL, &count, NULL);
        *total += tokens ? count : 0;
        hearth_free(tokens);
    }
    for (size_t i = 0; i < json_array_size(value) && *total <= enough; i++)
        count_tokens(s, json_array_get(value, i), is_reply, enough, total);
    if (json_is_object(value)) {
        is_reply |= value_is_text(field_get(value, "role"), "assistant");
        count_tokens(s, field_get(value, "content"), is_reply, enough, total);
        count_tokens(s, field_get(value, "text"), is_reply, enough, total);
    }
}

bool prompt_check_size(exchange *x, const json_t *value, error *err)
{
    enum { QUICK_BYTES = 1 << 20, USUAL_TOKEN_BYTES = 4 };
    size_t enough = 2 * (size_t)x->service->info->context, total = 0;
    if (x->request_bytes > QUICK_BYTES + USUAL_TOKEN_BYTES * enough)
        count_tokens(x->service, value, false, enough, &total);
    return total <= enough || refuse_length(x, total, false, err);
}
