#include "cli/flags.h"

#include "base/bytes.h"
#include "base/common.h"
#include "cli/words.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

static void *field(const flag *f, settings *s)
{
    return (char *)s + f->offset;
}

bool parse_truth(const char *text, bool *truth)
{
    *truth = words_find("1 on true enabled", text) >= 0;
    return *truth || words_find("0 off false disabled", text) >= 0;
}

bool set_switch(const flag *f, const char *value, settings *s, error *err)
{
    return parse_truth(value, field(f, s)) || FAIL(err, HEARTH_INVALID, "'%s' is neither on nor off", value);
}

bool set_switch_off(const flag *f, const char *value, settings *s, error *err)
{
    if (!set_switch(f, value, s, err))
        return false;
    bool *truth = field(f, s);
    *truth = !*truth;
    return true;
}

static bool parse_whole(const flag *f, const char *value, long long *number, error *err)
{
    char *end;
    errno = 0;
    *number = strtoll(value, &end, 10);
    if (end == value || *end || errno || (double)*number < f->least || (double)*number > f->most)
        return FAIL(err, HEARTH_INVALID, "'%s' is not a whole number from %.0f to %.0f", value, f->least, f->most);
    return true;
}

bool set_int(const flag *f, const char *value, settings *s, error *err)
{
    long long number;
    if (!parse_whole(f, value, &number, err))
        return false;
    *(int *)field(f, s) = (int)number;
    return true;
}

bool set_seed(const flag *f, const char *value, settings *s, error *err)
{
    long long number;
    if (!parse_whole(f, value, &number, err))
        return false;
    *(uint32_t *)field(f, s) = (uint32_t)number;
    return true;
}

/* llama.cpp's -1 (auto), -2 (all) and 0 (none), as hearth_options has them. */
bool set_gpu_layers(const flag *f, const char *value, settings *s, error *err)
{
    long long layers = !strcmp(value, "auto") ? -1 : -2;
    if (words_find("auto all", value) < 0 && !parse_whole(f, value, &layers, err))
        return false;
    *(int *)field(f, s) = (int)(layers == -2 ? f->most : layers == -1 ? 0 : layers == 0 ? -1 : (double)layers);
    return true;
}

/* llama.cpp's 0 (none) and -1 (no limit), as hearth_options has them. */
bool set_limit(const flag *f, const char *value, settings *s, error *err)
{
    if (!set_int(f, value, s, err))
        return false;
    int *limit = field(f, s);
    *limit = *limit == 0 ? -1 : *limit < 0 ? INT_MAX : *limit;
    return true;
}

/* auto or -1 leave the choice to Hearth, and 0 is none. */
bool set_budget(const flag *f, const char *value, settings *s, error *err)
{
    *(int *)field(f, s) = 0;
    return words_find("auto -1", value) >= 0 || set_limit(f, value, s, err);
}

bool set_float(const flag *f, const char *value, settings *s, error *err)
{
    char *end;
    double number = strtod(value, &end);
    if (end == value || *end || !(number >= f->least && number <= f->most))
        return FAIL(err, HEARTH_INVALID, "'%s' is not a number from %g to %g", value, f->least, f->most);
    *(float *)field(f, s) = (float)number;
    return true;
}

bool set_reciprocal(const flag *f, const char *value, settings *s, error *err)
{
    if (!set_float(f, value, s, err))
        return false;
    float *number = field(f, s);
    *number = *number > 0 ? 1 / *number : 0;
    return true;
}

bool set_text(const flag *f, const char *value, settings *s, error *err)
{
    (void)err;
    *(const char **)field(f, s) = value;
    return true;
}

static bool check_choice(const flag *f, const char *value, error *err)
{
    return words_find(f->value_name, value) >= 0 ||
           FAIL(err, HEARTH_INVALID, "'%s' is not one of %s", value, f->value_name);
}

bool set_choice(const flag *f, const char *value, settings *s, error *err)
{
    return check_choice(f, value, err) && set_text(f, value, s, err);
}

bool set_format(const flag *f, const char *value, settings *s, error *err)
{
    if (!check_choice(f, value, err))
        return false;
    *(output_format *)field(f, s) = (output_format)words_find(f->value_name, value);
    return true;
}

bool set_device(const flag *f, const char *value, settings *s, error *err)
{
    return set_text(f, strcmp(value, "auto") ? value : NULL, s, err);
}

bool text_list_add(arena *memory, text_list *list, const char *text, size_t length, error *err)
{
    bool is_full = (list->count & (list->count - 1)) == 0; /* the capacity is a power of two */
    if (is_full) {
        const char **items = (const char **)arena_alloc(memory, MAX(1, 2 * (size_t)list->count), sizeof *items);
        if (!items)
            return FAIL_NO_MEMORY(err);
        for (int i = 0; i < list->count; i++)
            items[i] = list->items[i];
        list->items = items;
    }
    const char *copy = arena_text(memory, text, length);
    if (!copy)
        return FAIL_NO_MEMORY(err);
    list->items[list->count++] = copy;
    return true;
}

bool add_text(const flag *f, const char *value, settings *s, error *err)
{
    return text_list_add(&s->memory, field(f, s), value, strlen(value), err);
}

bool add_texts(const flag *f, const char *value, settings *s, error *err)
{
    word w;
    bool any = false;
    for (; words_next(&value, ",", &w); any = true)
        if (!text_list_add(&s->memory, field(f, s), w.text, w.length, err))
            return false;
    return any || FAIL(err, HEARTH_INVALID, "the value is empty");
}

static bool ends_in_scale(const flag *f, const char *text)
{
    const char *colon = strrchr(text, ':');
    char *end;
    double scale = colon ? strtod(colon + 1, &end) : 0;
    return colon && colon > text && end > colon + 1 && !*end && scale >= f->least && scale <= f->most;
}

/* A path in double quotes may hold commas. */
bool add_adapters(const flag *f, const char *value, settings *s, error *err)
{
    bytes item = {0};
    bool ok = true;
    for (bool quoted = false; ok; value++) {
        if (*value == '"') {
            quoted = !quoted;
        } else if (*value && (quoted || *value != ',')) {
            bytes_append(&item, value, 1);
        } else {
            ok = item.length || FAIL(err, HEARTH_INVALID, "a path is empty");
            bytes_append_text(&item, f->most ? "" : ":1");
            ok = ok && (!item.failed || FAIL_NO_MEMORY(err));
            if (ok && f->most && !ends_in_scale(f, item.data))
                ok = FAIL(err, HEARTH_INVALID, "'%s' is not PATH:SCALE, with a scale from %g to %g", item.data,
                          f->least, f->most);
            ok = ok && text_list_add(&s->memory, field(f, s), item.data, item.length, err);
            bytes_free(&item);
            if (!*value)
                break;
        }
    }
    return ok;
}

/* Reads digits, and gives -1 if there are none or too many. */
static long long take_digits(const char **text)
{
    size_t length = strspn(*text, "0123456789");
    long long number = length >= 1 && length <= 9 ? strtoll(*text, NULL, 10) : -1;
    *text += length;
    return number;
}

/* N, FIRST-LAST, FIRST-LAST+STEP or FIRST-LAST*FACTOR. */
static bool add_range(const flag *f, word range, number_list *list, error *err)
{
    const char *at = range.text;
    long long first = take_digits(&at), last = first, step = 1;
    bool multiplies = false;
    if (*at == '-') {
        at++;
        last = take_digits(&at);
        if (*at == '+' || *at == '*') {
            multiplies = *at++ == '*';
            step = take_digits(&at);
        }
    }
    bool advances = multiplies ? first * step > first : step > 0;
    if (at != range.text + range.length || (double)first < f->least || (double)last > f->most || last < first ||
        !advances)
        return FAIL(err, HEARTH_INVALID, "'%.*s' is not a whole number from %.0f to %.0f, or a range of them",
                    (int)range.length, range.text, f->least, f->most);
    for (long long n = first; n <= last; n = multiplies ? n * step : n + step) {
        if (list->count == MAX_LIST_NUMBERS)
            return FAIL(err, HEARTH_INVALID, "a list may have up to %d numbers", MAX_LIST_NUMBERS);
        list->items[list->count++] = (int)n;
    }
    return true;
}

bool add_numbers(const flag *f, const char *value, settings *s, error *err)
{
    word range;
    bool any = false;
    for (; words_next(&value, ",", &range); any = true)
        if (!add_range(f, range, field(f, s), err))
            return false;
    return any || FAIL(err, HEARTH_INVALID, "the list is empty");
}

bool add_pair(const flag *f, const char *value, settings *s, error *err)
{
    const number_list *list = field(f, s);
    int before = list->count;
    if (!add_numbers(f, value, s, err))
        return false;
    return list->count == before + 2 || FAIL(err, HEARTH_INVALID, "'%s' is not two numbers, such as 512,128", value);
}
