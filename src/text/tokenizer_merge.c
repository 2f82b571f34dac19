/* A word starts as a list of characters. The best pair of neighbours, and of equals the leftmost, is joined until
 * none is left. A heap of (rank, position) finds it; an entry is stale if its symbol now has another rank. */
#include "text/tokenizer_merge.h"

#include "base/common.h"
#include "text/unicode.h"

#include <stdlib.h>
#include <string.h>

#define NO_SYMBOL UINT32_MAX

/* Indexed by the offset of its first byte in the word. */
typedef struct symbol {
    uint32_t previous, next;
    uint32_t rank; /* of joining it with the next */
} symbol;

static void heap_push(merger *m, uint64_t entry)
{
    size_t at = m->heap_count++;
    for (; at && m->heap[(at - 1) / 2] > entry; at = (at - 1) / 2)
        m->heap[at] = m->heap[(at - 1) / 2];
    m->heap[at] = entry;
}

static uint64_t heap_pop(merger *m)
{
    uint64_t best = m->heap[0], last = m->heap[--m->heap_count];
    size_t at = 0;
    for (size_t child = 1; child < m->heap_count; at = child, child = 2 * child + 1) {
        child += child + 1 < m->heap_count && m->heap[child + 1] < m->heap[child];
        if (last <= m->heap[child])
            break;
        m->heap[at] = m->heap[child];
    }
    m->heap[at] = last;
    return best;
}

/* The heap starts with fewer entries than symbols, and each join takes one and adds at most two. */
static bool reserve(merger *m, size_t length)
{
    if (length <= m->capacity)
        return true;
    merger_free(m);
    size_t capacity = length + length / 4 + 64;
    m->symbols = calloc(capacity, sizeof *m->symbols);
    m->heap = calloc(2 * capacity, sizeof *m->heap);
    m->capacity = m->symbols && m->heap ? capacity : 0;
    return m->capacity != 0;
}

static void rank_pair(merger *m, const char *word, size_t length, uint32_t left)
{
    symbol *s = &m->symbols[left];
    s->rank = NO_MERGE;
    if (s->next < length)
        s->rank = vocab_merge_rank(m->vocab, word + left, s->next - left, m->symbols[s->next].next - s->next);
    if (s->rank != NO_MERGE)
        heap_push(m, (uint64_t)s->rank << 32 | left);
}

static void join_pairs(merger *m, const char *word, size_t length)
{
    while (m->heap_count) {
        uint64_t entry = heap_pop(m);
        uint32_t left = (uint32_t)entry;
        symbol *s = &m->symbols[left];
        if (s->rank != entry >> 32)
            continue;
        m->symbols[s->next].rank = NO_MERGE;
        s->next = m->symbols[s->next].next;
        if (s->next < length)
            m->symbols[s->next].previous = left;
        rank_pair(m, word, length, left);
        if (s->previous != NO_SYMBOL)
            rank_pair(m, word, length, s->previous);
    }
}

void merger_emit(merger *m, int32_t token)
{
    bytes_append(&m->tokens, &token, sizeof token);
}

bool merger_ends_in_unknown(const merger *m)
{
    size_t size = sizeof m->unknown;
    return m->tokens.length && memcmp(m->tokens.data + m->tokens.length - size, &m->unknown, size) == 0;
}

/* A run of unknown characters gives one unknown token. */
static void emit_unknown(merger *m)
{
    if (m->unknown >= 0 && !merger_ends_in_unknown(m))
        merger_emit(m, m->unknown);
}

/* For a symbol that is no token: its characters, or failing those its bytes. */
static void emit_parts(merger *m, const char *spelling, size_t length)
{
    const vocab *v = m->vocab;
    for (size_t at = 0, width = 0; at < length; at += width) {
        width = unicode_read(spelling + at, length - at).width;
        int32_t token = vocab_find_plain(v, spelling + at, width);
        if (token >= 0) {
            merger_emit(m, token);
            continue;
        }
        for (size_t i = at; i < at + width; i++) {
            token = v->byte_tokens[(uint8_t)spelling[i]];
            if (token >= 0)
                merger_emit(m, token);
            else
                emit_unknown(m);
        }
    }
}

static bool merge(merger *m, const char *word, size_t length)
{
    if (!reserve(m, length)) {
        m->tokens.failed = true;
        return false;
    }
    for (uint32_t at = 0, previous = NO_SYMBOL; at < length; previous = at, at = m->symbols[at].next)
        m->symbols[at] = (symbol){previous, at + unicode_read(word + at, length - at).width, NO_MERGE};
    for (uint32_t at = 0; at < length; at = m->symbols[at].next)
        rank_pair(m, word, length, at);
    join_pairs(m, word, length);
    return true;
}

/* Emits the merged symbols that end within `length` bytes, and returns where the next one starts. */
static uint32_t emit_symbols(merger *m, const char *word, size_t length)
{
    uint32_t at = 0;
    for (; at < length && m->symbols[at].next <= length; at = m->symbols[at].next) {
        size_t symbol_bytes = m->symbols[at].next - at;
        int32_t token = vocab_find_plain(m->vocab, word + at, symbol_bytes);
        if (token >= 0)
            merger_emit(m, token);
        else
            emit_parts(m, word + at, symbol_bytes);
    }
    return at;
}

/* Keeps the heap small, and so the time linear. Each window starts again at a symbol near the end of the one before.
 * If that symbol comes out the same, the result is exact: the first join across any border would also have happened
 * in a window that holds both its neighbours. If not, which takes a contrived vocabulary, returns false. */
static bool add_by_windows(merger *m, const char *word, size_t length)
{
    size_t margin_bytes = 2 * m->vocab->longest_bytes + 16;
    for (size_t start = 0, seam_bytes = 0; start < length;) {
        size_t end = MIN(start + 16 * margin_bytes, length);
        for (int ahead = 0; ahead < 3 && end < length && (word[end] & 0xc0) == 0x80; ahead++)
            end++;
        if (!merge(m, word + start, end - start) || (start && m->symbols[0].next != seam_bytes))
            return false;
        uint32_t emitted = emit_symbols(m, word + start, end - start - (end < length ? margin_bytes : 0));
        seam_bytes = end < length ? m->symbols[emitted].next - emitted : 0;
        start += emitted;
    }
    return true;
}

void merger_add_word(merger *m, const char *word, size_t length)
{
    size_t before = m->tokens.length;
    if (add_by_windows(m, word, length))
        return;
    bytes_truncate(&m->tokens, before);
    if (merge(m, word, length))
        emit_symbols(m, word, length);
}

void merger_free(merger *m)
{
    free(m->symbols);
    free(m->heap);
}
