/* Cuts text into words by a rule's patterns. Private to the tokenizer. Any thread may cut. */
#pragma once

#include "base/error.h"
#include "format/word_rule.h"

typedef struct word_cutter word_cutter;

word_cutter *word_cutter_open(const word_rule *rule, error *err);
void word_cutter_close(word_cutter *cutter);

typedef void word_sink(void *context, const char *word, size_t length);

/* Calls `sink` for each word in order; together they are the whole text. An invalid byte counts as a control code. */
bool word_cutter_run(const word_cutter *cutter, const char *text, size_t length, word_sink *sink, void *context,
                     error *err);
