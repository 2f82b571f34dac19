#include "text/token_memo.h"

#include "base/machine.h"
#include "base/thread.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { CHAINS = 1 << 16 };

typedef struct entry {
    uint32_t next; /* an offset in the table, or 0 */
    uint32_t text_bytes, token_bytes;
    char data[]; /* the text, then its tokens */
} entry;

/* The start of a block of TOKEN_MEMO_BYTES, whose entries follow it. On the heap they would lie among the requests'
 * short-lived blocks, and keep the freed memory around them from the system. */
typedef struct table {
    size_t used_bytes;
    uint32_t chains[CHAINS];
} table;

/* When the newer table is full, the older is emptied and they change places. */
struct token_memo {
    monitor *lock;
    table *newer, *older; /* each NULL until it is needed */
};

token_memo *token_memo_open(error *err)
{
    token_memo *memo = calloc(1, sizeof *memo);
    if (!memo)
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
    else if ((memo->lock = monitor_open(err)))
        return memo;
    free(memo);
    return NULL;
}

void token_memo_close(token_memo *memo)
{
    if (!memo)
        return;
    monitor_close(memo->lock);
    machine_free(memo->newer, TOKEN_MEMO_BYTES);
    machine_free(memo->older, TOKEN_MEMO_BYTES);
    free(memo);
}

/* The memo's address is the seed, so that a client cannot know which texts share a chain. */
static size_t chain_of(const token_memo *memo, key_text text)
{
    return XXH3_64bits_withSeed(text.data, text.length, (uintptr_t)memo) % CHAINS;
}

static const entry *find(const table *t, size_t chain, key_text text)
{
    for (uint32_t offset = t ? t->chains[chain] : 0; offset;) {
        const entry *e = (const entry *)((const char *)t + offset);
        if (e->text_bytes == text.length && !memcmp(e->data, text.data, text.length))
            return e;
        offset = e->next;
    }
    return NULL;
}

static bool turn_over(token_memo *memo)
{
    table *emptied = memo->older ? memo->older : machine_allocate(TOKEN_MEMO_BYTES, PAGES_SPARSE);
    if (!emptied)
        return false;
    memset(emptied->chains, 0, sizeof emptied->chains);
    emptied->used_bytes = sizeof *emptied;
    memo->older = memo->newer;
    memo->newer = emptied;
    return true;
}

/* `tokens` is not in a table. */
static void add(token_memo *memo, size_t chain, key_text text, const void *tokens, size_t token_bytes)
{
    size_t entry_bytes = ROUND_UP(sizeof(entry) + text.length + token_bytes, _Alignof(entry));
    if (entry_bytes > TOKEN_MEMO_BYTES - sizeof(table))
        return;
    if ((!memo->newer || memo->newer->used_bytes + entry_bytes > TOKEN_MEMO_BYTES) && !turn_over(memo))
        return;
    table *t = memo->newer;
    entry *e = (entry *)((char *)t + t->used_bytes);
    *e = (entry){t->chains[chain], (uint32_t)text.length, (uint32_t)token_bytes};
    memcpy(e->data, text.data, text.length);
    if (token_bytes)
        memcpy(e->data + text.length, tokens, token_bytes);
    t->chains[chain] = (uint32_t)t->used_bytes;
    t->used_bytes += entry_bytes;
}

bool token_memo_recall(token_memo *memo, key_text text, bytes *tokens)
{
    size_t chain = chain_of(memo, text), before = tokens->length;
    monitor_lock(memo->lock);
    const entry *newer = find(memo->newer, chain, text);
    const entry *found = newer ? newer : find(memo->older, chain, text);
    if (found)
        bytes_append(tokens, found->data + found->text_bytes, found->token_bytes);
    if (found && !newer && found->token_bytes && !tokens->failed)
        add(memo, chain, text, tokens->data + before, found->token_bytes);
    monitor_unlock(memo->lock);
    return found;
}

void token_memo_keep(token_memo *memo, key_text text, const void *tokens, size_t token_bytes)
{
    size_t chain = chain_of(memo, text);
    monitor_lock(memo->lock);
    add(memo, chain, text, tokens, token_bytes);
    monitor_unlock(memo->lock);
}
