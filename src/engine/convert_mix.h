/* Which type each tensor gets in a converted file. The names and the choices are those of llama-quantize, so that
 * a file's name means the same size whoever made it. */
#pragma once

#include "format/source.h"

typedef struct convert_mix convert_mix;

/* By a name such as "Q4_K_M", in either case. The error lists the names. */
const convert_mix *convert_mix_find(const char *name, error *err);

/* The type of most matrices. For "EXL3", which keeps every type, it is F16. */
quant_type convert_mix_base(const convert_mix *mix);

/* Describes the file to write: the keys of `input`, and its tensors in their order with their new types.
 * A matrix that becomes a trellis is padded, and followed by the scales of its inputs and of its outputs. */
source *convert_mix_apply(const convert_mix *mix, const source *input, error *err);
