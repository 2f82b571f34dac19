/* Aho and Corasick's automaton: a trie in which each node knows its longest proper suffix. */
#include "sample/matcher.h"

#include "base/arena.h"
#include "base/common.h"

#include <stdlib.h>
#include <string.h>

typedef struct node {
    const char *found;
    int32_t found_bytes, depth;
    matcher_state child, sibling, suffix;
    uint8_t byte;
} node;

struct matcher {
    arena memory;
    bool any_case;
    node *nodes;
    int count;
    matcher_state roots[256]; /* the children of node 0 again, where most steps start */
};

static uint8_t fold(const matcher *m, char c)
{
    return (uint8_t)(m->any_case && c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
}

static matcher_state child_of(const matcher *m, matcher_state parent, uint8_t byte)
{
    matcher_state at = parent ? m->nodes[parent].child : m->roots[byte];
    while (at && m->nodes[at].byte != byte)
        at = m->nodes[at].sibling;
    return at;
}

matcher_state matcher_step(const matcher *m, matcher_state state, char next)
{
    uint8_t byte = fold(m, next);
    for (; state; state = m->nodes[state].suffix) {
        matcher_state child = child_of(m, state, byte);
        if (child)
            return child;
    }
    return m->roots[byte];
}

static void insert(matcher *m, const char *text)
{
    matcher_state at = 0;
    for (const char *c = text; *c; c++) {
        uint8_t byte = fold(m, *c);
        matcher_state next = child_of(m, at, byte);
        if (!next) {
            next = m->count++;
            m->nodes[next] = (node){.depth = m->nodes[at].depth + 1, .sibling = m->nodes[at].child, .byte = byte};
            m->nodes[at].child = next;
            if (!at)
                m->roots[byte] = next;
        }
        at = next;
    }
    m->nodes[at].found = at ? text : NULL;
    m->nodes[at].found_bytes = m->nodes[at].depth;
}

/* Level by level, since a suffix is shallower than its node. */
static bool link_suffixes(matcher *m, error *err)
{
    matcher_state *queue = calloc((size_t)m->count, sizeof *queue);
    if (!queue)
        return FAIL_NO_MEMORY(err);
    for (int done = 0, queued = 1; done < queued; done++) {
        const node *parent = &m->nodes[queue[done]];
        for (matcher_state at = parent->child; at; at = m->nodes[at].sibling) {
            node *n = &m->nodes[at];
            n->suffix = done ? matcher_step(m, parent->suffix, (char)n->byte) : 0;
            if (!n->found) {
                n->found = m->nodes[n->suffix].found;
                n->found_bytes = m->nodes[n->suffix].found_bytes;
            }
            queue[queued++] = at;
        }
    }
    free(queue);
    return true;
}

static bool measure(matcher_texts given, size_t *total_bytes, error *err)
{
    if (given.count < 0 || (given.count && !given.texts))
        return FAIL(err, HEARTH_INVALID, "the count of the %s does not match them", given.name);
    for (int i = 0; i < given.count; i++) {
        if (!given.texts[i])
            return FAIL(err, HEARTH_INVALID, "one of the %s is NULL", given.name);
        *total_bytes += strlen(given.texts[i]);
        if (*total_bytes > MAX_MATCHER_BYTES)
            return FAIL(err, HEARTH_INVALID, "the %s pass the limit of %d bytes in all", given.name, MAX_MATCHER_BYTES);
    }
    return true;
}

static bool build(matcher *m, matcher_texts given, error *err)
{
    size_t total_bytes = 0;
    if (!measure(given, &total_bytes, err))
        return false;
    m->any_case = given.any_case;
    m->nodes = arena_alloc(&m->memory, total_bytes + 1, sizeof *m->nodes);
    m->count = 1;
    if (!m->nodes)
        return FAIL_NO_MEMORY(err);
    for (int i = 0; i < given.count; i++) {
        const char *text = *given.texts[i] ? arena_text(&m->memory, given.texts[i], strlen(given.texts[i])) : "";
        if (!text)
            return FAIL_NO_MEMORY(err);
        insert(m, text);
    }
    return link_suffixes(m, err);
}

matcher *matcher_open(matcher_texts given, error *err)
{
    matcher *m = calloc(1, sizeof *m);
    if (m ? build(m, given, err) : FAIL_NO_MEMORY(err))
        return m;
    matcher_close(m);
    return NULL;
}

void matcher_close(matcher *m)
{
    if (m)
        arena_free(&m->memory);
    free(m);
}

const char *matcher_found(const matcher *m, matcher_state state)
{
    return m->nodes[state].found;
}

size_t matcher_partial_bytes(const matcher *m, matcher_state state)
{
    return (size_t)m->nodes[state].depth;
}

match matcher_feed(const matcher *m, matcher_state *state, const char *data, size_t length)
{
    match first = {0};
    for (size_t i = 0; i < length; i++) {
        *state = matcher_step(m, *state, data[i]);
        const node *n = &m->nodes[*state];
        size_t back_bytes = (size_t)n->found_bytes + length - i - 1;
        if (n->found && back_bytes > first.back_bytes)
            first = (match){n->found, back_bytes};
    }
    return first;
}
