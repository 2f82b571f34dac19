/* The tables that the IQ and FP4 types index (blocks.h). A wide entry is 8 or 4 int8 values, the first lowest.
 * The IQ tables are part of the GGUF format. Iwan Kawrakow found them for ggml (MIT license, the ggml authors). */
#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

extern const int8_t codebook_iq4[16];
extern const int8_t codebook_fp4[16];

extern const uint64_t codebook_iq1[2048];    /* -1, 0 or 1 */
extern const uint64_t codebook_iq2_xxs[256]; /* 8, 25 or 43, as are the next two */
extern const uint64_t codebook_iq2_xs[512];
extern const uint64_t codebook_iq2_s[1024];
extern const uint32_t codebook_iq3_xxs[256]; /* 4 to 62 */
extern const uint32_t codebook_iq3_s[512];   /* odd, 1 to 15 */

#ifdef __cplusplus
}
#endif
