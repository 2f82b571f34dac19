#include "text/token_memo.h"

#include "base/thread.h"

#include <jansson.h>
#include <stdlib.h>

enum { ENTRY_BYTES = 160 }; /* what Jansson adds to each */

/* Two tables from a text to its tokens, as the bytes of a string. When the newer is full, the older is dropped. */
struct token_memo {
    monitor *lock;
    json_t *newer, *older;
    size_t newer_bytes;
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
    json_decref(memo->newer);
    json_decref(memo->older);
    free(memo);
}

/* Takes over `tokens`. */
static void add(token_memo *memo, key_text text, json_t *tokens)
{
    size_t entry_bytes = ENTRY_BYTES + text.length + json_string_length(tokens);
    if (!memo->newer || memo->newer_bytes + entry_bytes > TOKEN_MEMO_BYTES) {
        json_decref(memo->older);
        memo->older = memo->newer;
        memo->newer = json_object();
        memo->newer_bytes = 0;
    }
    memo->newer_bytes += entry_bytes;
    json_object_setn_new_nocheck(memo->newer, text.data, text.length, tokens);
}

bool token_memo_recall(token_memo *memo, key_text text, bytes *tokens)
{
    monitor_lock(memo->lock);
    json_t *newer = json_object_getn(memo->newer, text.data, text.length);
    json_t *found = newer ? newer : json_object_getn(memo->older, text.data, text.length);
    bytes_append(tokens, json_string_value(found), json_string_length(found));
    if (found && !newer)
        add(memo, text, json_incref(found));
    monitor_unlock(memo->lock);
    return found;
}

void token_memo_keep(token_memo *memo, key_text text, const void *tokens, size_t token_bytes)
{
    if (ENTRY_BYTES + text.length + token_bytes > TOKEN_MEMO_BYTES)
        return;
    monitor_lock(memo->lock);
    add(memo, text, json_stringn_nocheck(tokens, token_bytes));
    monitor_unlock(memo->lock);
}
