/* Fill-in-the-middle prompts; see hearth_infill_prompt. */
#pragma once

#include "hearth.h"

/* Whether the vocabulary has the tokens for them. False if the model has no tokenizer open. */
bool engine_can_infill(const hearth_model *m);
