/* What a GGUF file with EXL3 weights has besides them, under RANMA's names. */
#pragma once

#include "format/source.h"

#include <stdio.h>
#include <string.h>

/* The first two are required: they tell these type numbers from those of other programs. */
#define TRELLIS_VERSION_KEY "quantize.exl3.version"
#define TRELLIS_CODEBOOK_KEY "quantize.exl3.codebook"
#define TRELLIS_BITS_KEY "quantize.exl3.bits"

enum { TRELLIS_NAME_BYTES = 256 };

/* The scales on one side of NAME.weight: NAME.rot_in or NAME.rot_out, which is written to `name`. */
static inline source_tensor trellis_side_tensor(const source_tensor *tiles, bool of_outputs,
                                                char name[TRELLIS_NAME_BYTES])
{
    const char *dot = strrchr(tiles->name, '.');
    snprintf(name, TRELLIS_NAME_BYTES, "%.*s.%s", dot ? (int)(dot - tiles->name) : 0, tiles->name,
             of_outputs ? "rot_out" : "rot_in");
    int64_t matrices = tiles->rank > 2 ? tiles->shape[2] : 1;
    return (source_tensor){name, QUANT_F16, tiles->rank > 2 ? 2 : 1, {tiles->shape[of_outputs], matrices, 1, 1}};
}
