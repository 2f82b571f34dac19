#include "text/tokenizer_markers.h"

#include "base/common.h"

#include <stdlib.h>
#include <string.h>

static bool is_marker(const vocab *v, int32_t token)
{
    token_kind kind = v->kinds[token];
    key_text text = v->spellings[token];
    return (kind == TOKEN_CONTROL || kind == TOKEN_ADDED || kind == TOKEN_UNKNOWN) && text.length;
}

static int compare_markers(const void *left, const void *right)
{
    const marker *a = left, *b = right;
    int order = memcmp(a->text.data, b->text.data, MIN(a->text.length, b->text.length));
    if (!order)
        order = (int)a->text.length - (int)b->text.length;
    return order ? order : a->token - b->token;
}

bool markers_load(marker_set *set, vocab *v, error *err)
{
    size_t count = 0;
    for (int32_t token = 0; token < v->size; token++)
        count += is_marker(v, token);
    set->sorted = arena_alloc(&v->memory, count + 1, sizeof *set->sorted);
    if (!set->sorted)
        return FAIL_NO_MEMORY(err);
    for (int32_t token = 0; token < v->size; token++) {
        if (!is_marker(v, token))
            continue;
        key_text text = v->spellings[token];
        if (text.length > MARKER_BYTES_LIMIT)
            return FAIL(err, HEARTH_INVALID, "special token %d is over the limit of %d bytes", token,
                        MARKER_BYTES_LIMIT);
        set->sorted[set->count++] = (marker){text, token, v->kinds[token] != TOKEN_ADDED};
        set->starts_one[(uint8_t)text.data[0]] = true;
    }
    qsort(set->sorted, set->count, sizeof *set->sorted, compare_markers);
    return true;
}

/* Of markers that agree on their first `depth` bytes, the first whose next byte is at least `byte`. */
static const marker *first_from(const marker *low, const marker *high, size_t depth, int byte)
{
    while (low < high) {
        const marker *middle = low + (high - low) / 2;
        if (middle->text.length > depth && (uint8_t)middle->text.data[depth] >= byte)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

bool markers_start_with(const marker_set *set, const char *text, size_t length)
{
    const marker *low = set->sorted, *high = low + (set->starts_one[(uint8_t)*text] ? set->count : 0);
    for (size_t depth = 0; depth < length && low < high; depth++) {
        low = first_from(low, high, depth, (uint8_t)text[depth]);
        high = first_from(low, high, depth, (uint8_t)text[depth] + 1);
    }
    return low < high && high[-1].text.length > length;
}

static const marker *longest_prefix(const marker_set *set, const char *text, size_t length, bool with_control)
{
    const marker *low = set->sorted, *high = low + set->count, *longest = NULL;
    for (size_t depth = 0; depth < length && low < high; depth++) {
        low = first_from(low, high, depth, (uint8_t)text[depth]);
        high = first_from(low, high, depth, (uint8_t)text[depth] + 1);
        if (low < high && low->text.length == depth + 1 && (with_control || !low->is_control))
            longest = low;
    }
    return longest;
}

const marker *markers_find(const marker_set *set, key_text text, size_t *at, bool with_control)
{
    for (; *at < text.length; ++*at) {
        if (!set->starts_one[(uint8_t)text.data[*at]])
            continue;
        const marker *found = longest_prefix(set, text.data + *at, text.length - *at, with_control);
        if (found)
            return found;
    }
    return NULL;
}
