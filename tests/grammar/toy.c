#include "grammar/toy.h"

#include "base/common.h"
#include "base/random.h"

#include <assert.h>
#include <string.h>

static const char *const PIECES[] = {
    "a",
    "b",
    "ab",
    "ba",
    "aa",
    "abc",
    "abab",
    "aab",
    "foo",
    " the",
    "name",
    "true",
    "false",
    "null",
    "0",
    "10",
    "99",
    "123",
    ".5",
    "e-",
    "-1",
    "00",
    "\":",
    "\": ",
    "\":\"",
    "\",",
    "\", \"",
    "\"}",
    "\"]",
    "{\"",
    "[\"",
    "[]",
    "{}",
    "},",
    "],",
    "}}",
    "]}",
    "\\n",
    "\\\"",
    "\\\\",
    "\\u",
    "00e9",
    "\\ud83d",
    "\\ude00",
    "\n\n",
    "\n  ",
    "    ",
    " \"",
    "a\"",
    "()",
    "))",
    "(a",
    "</",
    "a<",
    "p>",
    "é",
    "éé",
    "日",
    "日本語",
    "😀",
    "a😀",
    "\xe6\x97",
    "\xa5\xe6",
    "\x9f\x98\x80",
    "a\xc3",
    "\xa9\"",
    "aaaaaaaaaaaaaaaaaaaaaaa",
    "aaaaaaaaaaaaaaaaaaaaaaaa",
    "aaaaaaaaaaaaaaaaaaaaaaaaa",
};

static void add(toy *t, const char *text, bool is_control, bool ends_reply)
{
    t->tokens[t->count++] = (lexicon_token){text, strlen(text), is_control, ends_reply};
}

void toy_open(toy *t)
{
    static char all_bytes[256];
    for (t->count = 0; t->count < 256; t->count++) {
        all_bytes[t->count] = (char)t->count;
        t->tokens[t->count] = (lexicon_token){&all_bytes[t->count], 1};
    }
    add(t, "<|end|>", true, true);
    add(t, "<|call|>", true, true);
    add(t, "<think>", true, false);
    add(t, "</think>", true, false);
    add(t, "", false, false);
    add(t, "<b>", false, false);
    for (size_t i = 0; i < COUNT_OF(PIECES); i++)
        add(t, PIECES[i], false, false);
    t->words = lexicon_open(t->tokens, t->count, NULL);
    assert(t->words);
}

int32_t toy_find(const toy *t, const char *text)
{
    int32_t id = t->count - 1;
    while (id && (t->tokens[id].length != strlen(text) || memcmp(t->tokens[id].text, text, strlen(text)) != 0))
        id--;
    assert(id);
    return id;
}

int32_t toy_pick(const toy *t, const uint64_t *mask, double haste, uint64_t *seed)
{
    static const int32_t CLOSERS[] = {TOY_END, '}', ']', '"', ','};
    for (size_t i = 0; i < COUNT_OF(CLOSERS); i++)
        if (toy_in_mask(mask, CLOSERS[i]) && random_unit(seed) < haste)
            return CLOSERS[i];
    int32_t allowed[COUNT_OF(t->tokens)];
    size_t count = 0;
    for (int32_t id = 0; id < t->count; id++)
        if (toy_in_mask(mask, id))
            allowed[count++] = id;
    return count ? allowed[random_bits(seed) % count] : -1;
}
