/* Remembers the tokens of recent stretches of text, so that a conversation's next turn costs only what is new in it.
 * Holds at most twice TOKEN_MEMO_BYTES. Any thread may use it, but all with the same tokenizer. */
#pragma once

#include "base/bytes.h"
#include "format/source.h"

enum { TOKEN_MEMO_BYTES = 8 << 20 };

typedef struct token_memo token_memo;

token_memo *token_memo_open(error *err);
void token_memo_close(token_memo *memo);

/* If it knows the text, appends its tokens. */
bool token_memo_recall(token_memo *memo, key_text text, bytes *tokens);

/* Does nothing if memory is short. */
void token_memo_keep(token_memo *memo, key_text text, const void *tokens, size_t token_bytes);
