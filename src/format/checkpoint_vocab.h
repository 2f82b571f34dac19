/* A checkpoint's tokenizer files, as GGUF's `tokenizer.*` keys. */
#pragma once

#include "format/source.h"

/* Reads tokenizer.json (or else tokenizer.model), tokenizer_config.json, chat_template.jinja, config.json and
 * generation_config.json from `folder`. Only the tokenizer itself must exist.
 * `vocabulary_size` is the number of rows in the embedding; ids that the tokenizer lacks become unused tokens. */
bool checkpoint_add_vocabulary(source *s, const char *folder, int vocabulary_size, error *err);
