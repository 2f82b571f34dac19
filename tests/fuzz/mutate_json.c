/* Nearly every change of a byte makes JSON invalid, and so reaches nothing behind the parser. These changes do not. */
#include "fuzz/fuzz.h"

#include "base/random.h"

enum { MOST_PARTS = 16 };

typedef struct mutation {
    json_t *root;
    const json_t *words;
    uint64_t seed;
} mutation;

/* Where a value is held. */
typedef struct place {
    json_t *holder, *value;
    const char *key; /* NULL in an array */
    size_t index;
} place;

static size_t below(mutation *m, size_t limit)
{
    return random_bits(&m->seed) % limit;
}

static size_t size_of(const json_t *value)
{
    return json_array_size(value) + json_object_size(value);
}

/* By a walk from the root, so that a long list does not draw all the changes. */
static place pick(mutation *m)
{
    place p = {.value = m->root};
    do {
        p = (place){p.value, .index = below(m, size_of(p.value))};
        void *at = json_object_iter(p.holder);
        for (size_t i = 0; at && i < p.index; i++)
            at = json_object_iter_next(p.holder, at);
        p.key = json_object_iter_key(at);
        p.value = at ? json_object_iter_value(at) : json_array_get(p.holder, p.index);
    } while (size_of(p.value) && below(m, 5));
    return p;
}

static const char *any_word(mutation *m)
{
    return json_string_value(json_array_get(m->words, below(m, json_array_size(m->words))));
}

static json_t *any_number(mutation *m, const json_t *old)
{
    static const double reals[] = {0, -1, 0.5, 1, 1e-9, 1e-46, 1e-320, 1.5, 1e9, 3e38, 1e39, 1e308, -1e308, 1e19};
    if (!below(m, json_is_real(old) ? 2 : 8))
        return json_real(reals[below(m, COUNT_OF(reals))]);
    uint64_t n = (uint64_t)json_integer_value(old), power = (uint64_t)1 << below(m, below(m, 2) ? 33 : 64);
    const uint64_t wholes[] = {0, 1, -1, n - 1, n + 1, n / 2, 2 * n, below(m, 70), power, power - 1, -power, INT32_MAX};
    return json_integer((json_int_t)wholes[below(m, COUNT_OF(wholes))]);
}

static json_t *changed_text(mutation *m, const json_t *old)
{
    static const char *const odd[] = {"",           " ", "\n", "\"", "\\", "é", "😀", "0",
                                      "9999999999", ".", "/",  "(",  "{",  "[", "*"};
    const char *text = json_string_value(old), *added = below(m, 2) ? any_word(m) : odd[below(m, COUNT_OF(odd))];
    size_t length = json_string_length(old), from = below(m, length + 1);
    size_t to = from + below(m, MIN(length - from, 8) + 1);
    bytes made = {0};
    bytes_append(&made, text, from);
    for (size_t count = below(m, 16) ? 1 : 300; count > 0; count--)
        bytes_append(&made, added, MAX(strlen(added), !below(m, 4)));
    bytes_append(&made, text + to, length - to);
    json_t *value = json_stringn(made.data, made.length);
    bytes_free(&made);
    return value;
}

/* A new reference, or NULL. Mostly of the same type as `old`. */
static json_t *any_value(mutation *m, const json_t *old)
{
    if (json_is_number(old) && below(m, 8))
        return any_number(m, old);
    if (json_is_string(old) && below(m, 2))
        return changed_text(m, old);
    switch (below(m, 12)) {
    case 0:
        return below(m, 2) ? json_null() : below(m, 2) ? json_array() : json_object();
    case 1:
    case 2:
        return json_boolean(below(m, 2));
    case 3:
    case 4:
    case 5:
        return any_number(m, NULL);
    case 6:
    case 7:
        return json_string(any_word(m));
    case 8:
        return json_pack("[o]", old ? json_deep_copy(old) : any_value(m, NULL));
    case 9:
        return json_pack("{so}", any_word(m), any_value(m, old));
    default:
        return json_deep_copy(pick(m).value);
    }
}

static void change(mutation *m)
{
    place p = pick(m);
    size_t how = below(m, 10);
    if (how == 0 && p.key) {
        json_object_del(p.holder, p.key);
    } else if (how == 0) {
        json_array_remove(p.holder, p.index);
    } else if (how < 4 && p.key) {
        json_t *key = how == 1 ? json_string(p.key) : NULL, *twin = key ? changed_text(m, key) : NULL;
        json_object_set_new(p.holder, twin ? json_string_value(twin) : any_word(m),
                            twin ? json_deep_copy(p.value) : any_value(m, NULL));
        json_decref(key);
        json_decref(twin);
    } else if (how < 3) {
        json_array_insert_new(p.holder, below(m, size_of(p.holder) + 1), json_deep_copy(p.value));
    } else if (p.key) {
        json_object_set_new(p.holder, p.key, any_value(m, p.value));
    } else {
        json_array_set_new(p.holder, p.index, any_value(m, p.value));
    }
}

size_t mutate_json(char *input, size_t length, size_t room, const json_t *words, uint64_t seed)
{
    mutation m = {.words = words, .seed = seed};
    key_text parts[MOST_PARTS], rest = {input, length};
    size_t count = 0;
    while (count < MOST_PARTS && (rest.length || !count))
        parts[count++] = take_part(&rest);
    key_text part = parts[below(&m, count)];
    if (part.length && *part.data != '{' && *part.data != '[')
        take_line(&part);
    m.root = json_loadb(part.data, part.length, JSON_ALLOW_NUL, NULL);
    if (size_of(m.root))
        change(&m);
    char *text = json_dumps(m.root, JSON_COMPACT);
    json_decref(m.root);
    size_t start = (size_t)(part.data - input), new_length = text ? length - part.length + strlen(text) : 0;
    if (text && new_length <= room) {
        memmove(input + start + strlen(text), part.data + part.length, length - start - part.length);
        memcpy(input + start, text, strlen(text));
    }
    free(text);
    return new_length <= room ? new_length : 0;
}
