/* The `tokenizer.*` keys that a checkpoint's reader writes and the tokenizer reads. */
#pragma once

/* The values of `tokenizer.ggml.token_type`, which are SentencePiece's. */
typedef enum token_kind {
    TOKEN_NORMAL = 1,
    TOKEN_UNKNOWN,
    TOKEN_CONTROL,
    TOKEN_ADDED, /* matched whole wherever its text stands; "user defined" in GGUF */
    TOKEN_UNUSED,
    TOKEN_BYTE,
} token_kind;

enum { VOCABULARY_SIZE_LIMIT = 1 << 22 };

/* U+2581, which stands for a space in SentencePiece's and Gemma's vocabularies. */
#define SPACE_MARK "\xe2\x96\x81"

/* What GGUF has no key for. Other engines ignore these. */
#define WHOLE_WORDS_KEY "tokenizer.hearth.whole_words"       /* overrides word_rule.whole_words */
#define END_TOKENS_KEY "tokenizer.hearth.end_token_ids"      /* every token that ends a reply */
#define STRIP_BEFORE_KEY "tokenizer.hearth.lstrip_token_ids" /* tokens that swallow the white space before them */
#define STRIP_AFTER_KEY "tokenizer.hearth.rstrip_token_ids"  /* and after them */
