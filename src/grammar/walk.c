#include "grammar/walk.h"

/* ---- Does a state treat all plain text alike? ---- */

enum { FRONT_LIMIT = 8 };

/* Where one more plain character may lead. */
typedef struct front {
    state_id states[FRONT_LIMIT];
    int count;
    bool some_die, is_mixed;
} front;

/* The forms of UTF-8: the ranges of the first two bytes, and the length. */
static const struct form {
    uint8_t low[2], high[2];
    int length;
} FORMS[] = {
    {{0x00}, {0x7f}, 1},
    {{0xc2, 0x80}, {0xdf, 0xbf}, 2},
    {{0xe0, 0xa0}, {0xe0, 0xbf}, 3},
    {{0xe1, 0x80}, {0xec, 0xbf}, 3},
    {{0xed, 0x80}, {0xed, 0x9f}, 3},
    {{0xee, 0x80}, {0xef, 0xbf}, 3},
    {{0xf0, 0x90}, {0xf0, 0xbf}, 4},
    {{0xf1, 0x80}, {0xf3, 0xbf}, 4},
    {{0xf4, 0x80}, {0xf4, 0x8f}, 4},
};

static void add_to_front(front *f, state_id state)
{
    int i = 0;
    while (i < f->count && f->states[i] != state)
        i++;
    if (state == DEAD)
        f->some_die = true;
    else if (i == f->count && i < FRONT_LIMIT)
        f->states[f->count++] = state;
    f->is_mixed |= i == FRONT_LIMIT || (f->some_die && f->count);
}

static void spread(automaton *a, state_id from, const struct form *form, int index, front *f)
{
    if (from == DEAD || index == form->length) {
        add_to_front(f, from);
        return;
    }
    state_id previous = NOT_KNOWN;
    int low = index < 2 ? form->low[index] : 0x80, high = index < 2 ? form->high[index] : 0xbf;
    for (int byte = low; byte <= high && !f->is_mixed; byte++) {
        state_id to = is_plain_byte((uint8_t)byte) ? automaton_move(a, from, (uint8_t)byte) : previous;
        if (to != previous)
            spread(a, to, form, index + 1, f);
        previous = to;
    }
}

/* N if the state takes all plain text of up to N characters and no longer plain token; else -1. */
static int plain_reach(automaton *a, state_id from)
{
    front now = {{from}, 1};
    for (int length = 0; length < PLAIN_CHARACTERS; length++) {
        front next = {0};
        for (int i = 0; i < now.count; i++)
            for (size_t form = 0; form < COUNT_OF(FORMS); form++)
                spread(a, now.states[i], &FORMS[form], 0, &next);
        if (next.is_mixed || next.some_die)
            return next.is_mixed ? -1 : length;
        if (memcmp(now.states, next.states, sizeof now.states) == 0)
            break;
        now = next;
    }
    return PLAIN_CHARACTERS;
}

/* ---- Token by token ---- */

static bool walk_trie(automaton *a, const trie *tokens, state_id *path, uint64_t *mask)
{
    bool trimmed = false;
    const trie_node *nodes = tokens->at;
    const state_moves *moves = a->moves.at;
    for (size_t i = 0, count = tokens->count; i < count;) {
        trie_node n = nodes[i];
        state_id to = moves[path[n.depth]].on[n.byte];
        if (to == NOT_KNOWN) {
            if (automaton_is_full(a)) {
                automaton_trim(a, path, n.depth + 1u);
                trimmed = true;
            }
            to = automaton_find_move(a, path[n.depth], n.byte);
            moves = a->moves.at;
        }
        if (to == DEAD) {
            i = n.after;
            continue;
        }
        path[n.depth + 1] = to;
        mask_add(mask, n.token);
        i++;
    }
    return trimmed;
}

bool walk_lexicon(automaton *a, const lexicon *words, state_id *path, uint64_t *mask)
{
    int reach = plain_reach(a, path[0]);
    memcpy(mask, words->plain_masks[MAX(reach, 0)], words->mask_words * sizeof *mask);
    bool trimmed = reach < 0 && walk_trie(a, &words->plain, path, mask);
    return walk_trie(a, &words->others, path, mask) || trimmed;
}
