#include "grammar/program.h"

#include <utf8proc.h>

bool program_start(program *p)
{
    return LIST_ADD(p->nodes, (node){NODE_ACCEPT}) && LIST_RESERVE(p->rules, 1);
}

void program_free(program *p)
{
    free(p->nodes.at);
    free(p->rules.at);
    ranges_free(&p->token_ranges);
    ranges_free(&p->named_tokens);
}

static uint32_t add(program *p, node n)
{
    p->failed = p->failed || p->nodes.count == NODE_LIMIT || !LIST_ADD(p->nodes, n);
    return p->failed ? 0 : (uint32_t)p->nodes.count - 1;
}

piece program_node(program *p, node n)
{
    uint32_t id = add(p, n);
    return (piece){id, id};
}

piece program_sequence(program *p, piece a, piece b)
{
    p->nodes.at[a.last].next = b.first;
    return (piece){a.first, b.last};
}

piece program_choice(program *p, piece a, piece b)
{
    uint32_t fork = add(p, (node){NODE_FORK, a.first, b.first}), join = add(p, (node){NODE_EMPTY});
    p->nodes.at[a.last].next = p->nodes.at[b.last].next = join;
    return (piece){fork, join};
}

uint32_t program_rule(program *p, const char *name)
{
    p->failed = p->failed || !LIST_ADD(p->rules, (rule){.name = name});
    return p->failed ? 0 : (uint32_t)p->rules.count - 1;
}

void program_define(program *p, uint32_t id, piece body)
{
    p->rules.at[id].start = program_sequence(p, body, program_node(p, (node){NODE_RETURN, .target = id})).first;
}

piece program_repeat(program *p, piece body, uint32_t least, uint32_t most, const char *name)
{
    if (most == 0)
        return program_node(p, (node){NODE_EMPTY});
    if (most == 1)
        return least ? body : program_choice(p, body, program_node(p, (node){NODE_EMPTY}));
    if (most == UNBOUNDED && least <= 1) {
        piece fork = program_node(p, (node){NODE_FORK, .target = body.first});
        piece once_or_more = program_sequence(p, body, fork);
        return least ? once_or_more : fork;
    }
    uint32_t once = program_rule(p, name), loop = program_rule(p, name);
    program_define(p, once, body);
    program_define(p, loop, program_node(p, (node){NODE_LOOP, .target = once, .low = least, .high = most}));
    return program_node(p, (node){NODE_CALL, .target = loop});
}

/* ---- Characters, as the bytes of their UTF-8 ---- */

typedef struct spelling {
    uint32_t first;    /* leads to every character so far, or 0 */
    uint32_t tails[4]; /* takes any so many continuation bytes, or 0 until needed */
} spelling;

/* Each byte of the characters from `first` to `last` has a range of its own. */
static void add_block(program *p, spelling *s, uint32_t first, uint32_t last)
{
    uint8_t low[4], high[4];
    int length = (int)utf8proc_encode_char((int32_t)first, low), tail = 0;
    utf8proc_encode_char((int32_t)last, high);
    for (; tail + 1 < length && low[length - 1 - tail] == 0x80 && high[length - 1 - tail] == 0xbf; tail++)
        if (!s->tails[tail + 1])
            s->tails[tail + 1] = add(p, (node){NODE_BYTE, s->tails[tail], .low = 0x80, .high = 0xbf});
    uint32_t next = s->tails[tail];
    for (int i = length - 1 - tail; i >= 0; i--)
        next = add(p, (node){NODE_BYTE, next, .low = low[i], .high = high[i]});
    s->first = s->first ? add(p, (node){NODE_FORK, s->first, next}) : next;
}

/* Where the block that starts at `first` ends, no later than `last`. */
static uint32_t block_end(uint32_t first, uint32_t last)
{
    last = MIN(last, first < 0x80 ? 0x7fu : first < 0x800 ? 0x7ffu : first < 0x10000 ? 0xffffu : last);
    for (uint32_t tail = 0x3f; first >= 0x80 && (first | tail) < last; tail = tail << 6 | 0x3f) {
        if (first & tail)
            return first | tail;
        if ((last & tail) != tail)
            last = (last & ~tail) - 1;
    }
    return last;
}

piece program_characters(program *p, const ranges *set)
{
    spelling s = {.tails = {add(p, (node){NODE_EMPTY})}};
    for (size_t i = 0; i < set->list.count; i++) {
        for (uint32_t first = set->list.at[i].first; first <= set->list.at[i].last;) {
            uint32_t last = block_end(first, set->list.at[i].last);
            add_block(p, &s, first, last);
            first = last + 1;
        }
    }
    return (piece){s.first, s.tails[0]};
}

/* ---- Finishing ---- */

/* An empty node always leads to a later node, so one pass from the end shortens every chain of them. */
static void skip_empty_nodes(program *p)
{
    node *nodes = p->nodes.at;
    for (size_t i = p->nodes.count; i--;)
        if (nodes[i].kind == NODE_EMPTY && nodes[nodes[i].next].kind == NODE_EMPTY)
            nodes[i].next = nodes[nodes[i].next].next;
    for (size_t i = 0; i < p->nodes.count; i++)
        if (nodes[nodes[i].next].kind == NODE_EMPTY)
            nodes[i].next = nodes[nodes[i].next].next;
}

/* A depth-first search of what each rule reaches before taking anything. Chains of rules may be too long for the
 * machine's stack, so it keeps its own: of nodes, and of ENDS_RULE plus a rule. */
typedef struct search {
    program *p;
    LIST(uint32_t) stack;
    bool *seen;
    uint32_t ranked;
} search;

enum { ENDS_RULE = 1 << 30, UNRANKED = 0, BEING_RANKED = 1 << 30 };

static void push(search *s, uint32_t entry)
{
    s->p->failed |= !LIST_ADD(s->stack, entry);
}

static void enter(search *s, uint32_t id)
{
    s->p->rules.at[id].rank = BEING_RANKED;
    push(s, ENDS_RULE + id);
    push(s, s->p->rules.at[id].start);
}

/* False on left recursion. */
static bool visit(search *s, uint32_t id)
{
    node *n = &s->p->nodes.at[id];
    bool goes_on = n->kind == NODE_EMPTY || n->kind == NODE_FORK;
    if (n->kind == NODE_CALL || n->kind == NODE_LOOP) {
        const rule *called = &s->p->rules.at[n->target];
        if (called->rank == BEING_RANKED)
            return false;
        if (called->rank == UNRANKED) {
            push(s, id);
            enter(s, n->target);
            return true;
        }
        if (called->may_be_empty)
            n->low = 0; /* empty turns make up any count */
        goes_on = called->may_be_empty || (n->kind == NODE_LOOP && n->low == 0);
    }
    s->seen[id] = true;
    if (goes_on)
        push(s, n->next);
    if (n->kind == NODE_FORK)
        push(s, n->target);
    if (n->kind == NODE_RETURN)
        s->p->rules.at[n->target].may_be_empty = true;
    return true;
}

const rule *program_finish(program *p)
{
    skip_empty_nodes(p);
    search s = {p, .seen = calloc(p->nodes.count + 1, sizeof *s.seen)};
    p->failed |= !s.seen;
    const rule *recursive = NULL;
    for (uint32_t id = 0; id < p->rules.count && !p->failed && !recursive; id++) {
        if (p->rules.at[id].rank == UNRANKED)
            enter(&s, id);
        while (s.stack.count && !p->failed && !recursive) {
            uint32_t entry = s.stack.at[--s.stack.count];
            if (entry >= ENDS_RULE)
                p->rules.at[entry - ENDS_RULE].rank = ++s.ranked;
            else if (!s.seen[entry] && !visit(&s, entry))
                recursive = &p->rules.at[p->nodes.at[entry].target];
        }
    }
    free(s.seen);
    free(s.stack.at);
    return recursive;
}
