/* A model of src/backend/gpu/hip/amdgcn.cuh, for the chip that the emulator is told to be. The layouts of WMMA are
 * those of AMD's matrix instruction calculator, version 1.3.2. An instruction that the chip lacks ends the test. */
#pragma once

#include "gpu/host.cuh"

#include <assert.h>

#define GENERATION emulated.generation
#define HAS_DOT emulated.has_dot
#define MODEL static __attribute__((noinline, unused))

DEVICE uint4 load_piece(const void *from)
{
    return *(const uint4 *)from;
}

DEVICE float v_sin(float turns)
{
    return sinf(turns * 2 * (float)M_PI);
}

DEVICE float v_cos(float turns)
{
    return cosf(turns * 2 * (float)M_PI);
}

/* The kernels have no use for selectors from 8, which give signs and constants. */
MODEL uint32_t v_perm(uint32_t high, uint32_t low, uint32_t selector)
{
    assert(!(selector & 0xf8f8f8f8));
    __m128i bytes = _mm_setr_epi32((int)low, (int)high, 0, 0);
    return (uint32_t)_mm_cvtsi128_si32(_mm_shuffle_epi8(bytes, _mm_cvtsi32_si128((int)selector)));
}

MODEL float v_dot2(uint32_t a, uint32_t b, float sum)
{
    assert(emulated.has_dot);
    __m128 products = widen(a) * widen(b);
    return products[0] + products[1] + sum;
}

/* ---- Between lanes, which are numbered within the wave ---- */

DEVICE unsigned wave_lane()
{
    return threadIdx.x & (unsigned)(emulated.wave - 1);
}

MODEL uint32_t read_lane(uint32_t value, unsigned lane)
{
    assert(lane / 32 == wave_lane() / 32 && "the other half of a wave may be elsewhere");
    return from_lanes<uint32_t>(value)[lane];
}

DEVICE uint32_t ds_bpermute(int byte_address, uint32_t value)
{
    return read_lane(value, (unsigned)byte_address / 4 & (unsigned)(emulated.wave - 1));
}

DEVICE uint32_t v_readlane(uint32_t value, int lane)
{
    return read_lane(value, (unsigned)lane);
}

/* With bit 15 clear, three masks of five bits: and, or, xor. */
template <int PATTERN>
DEVICE uint32_t ds_swizzle(uint32_t value)
{
    static_assert(PATTERN < 0x8000, "only the mode of masks is modelled");
    unsigned lane = wave_lane();
    return read_lane(value, (lane & 32) | (((lane & PATTERN & 31) | (PATTERN >> 5 & 31)) ^ PATTERN >> 10));
}

MODEL uint32_t dpp(uint32_t value, unsigned control)
{
    unsigned lane = wave_lane();
    if (control < 0x100) /* quad_perm */
        return read_lane(value, (lane & ~3u) | (control >> lane % 4 * 2 & 3));
    assert(emulated.generation >= 10 && control >= 0x150 && control < 0x170);
    return read_lane(value, control < 0x160 ? (lane & ~15u) | control % 16 /* row_share */
                                            : lane ^ control % 16 /* row_xmask */);
}

template <int CONTROL>
DEVICE uint32_t v_mov_dpp(uint32_t value)
{
    return dpp(value, CONTROL);
}

/* A nibble for each lane of a row names a lane of the other row. */
MODEL uint32_t v_permlanex16(uint32_t value, uint32_t low_selector, uint32_t high_selector)
{
    assert(emulated.generation >= 10);
    unsigned lane = wave_lane();
    return read_lane(value, ((lane & ~15u) ^ 16) | ((lane & 8 ? high_selector : low_selector) >> lane % 8 * 4 & 15));
}

/* D[i][j] = C[i][j] + the sum over k of A[i][k] * B[k][j], in waves of 32.
 *
 *            A[i][k] or B[k][i]                                               D[i][j]
 *   RDNA3    register k / 2 of lanes i and i + 16, which must agree           register i / 2 of lane j + 16 * (i % 2)
 *   RDNA4    register k / 8 * 2 + k / 2 % 2 of lane i + 16 * (k / 4 % 2)      register i % 8 of lane j + 16 * (i / 8)
 */
MODEL void v_wmma(float (&c)[8], const uint32_t (&a)[8], const uint32_t (&b)[8])
{
    assert(emulated.generation >= 11 && emulated.wave == 32);
    struct registers {
        uint32_t of[2][8];
    } mine;
    memcpy(mine.of[0], a, sizeof a);
    memcpy(mine.of[1], b, sizeof b);
    from_lanes<registers> all(mine);
    bool is_rdna3 = emulated.generation == 11;
    unsigned lane = wave_lane();
    assert(!is_rdna3 || memcmp(&mine, &all[lane ^ 16], sizeof mine) == 0);
    auto four_from = [&](int matrix, unsigned i, unsigned k) {
        const uint32_t *words = is_rdna3 ? all[i].of[matrix] + k / 2 : all[i + 16 * (k / 4 % 2)].of[matrix] + k / 8 * 2;
        return _mm_cvtph_ps(_mm_loadl_epi64((const __m128i *)words));
    };
    __m128 column[4];
    for (unsigned k = 0; k < 16; k += 4)
        column[k / 4] = four_from(1, lane % 16, k);
    for (unsigned number = 0; number < 8; number++) {
        unsigned i = is_rdna3 ? 2 * number + lane / 16 : number + lane / 16 * 8;
        __m128 sum = four_from(0, i, 0) * column[0] + four_from(0, i, 4) * column[1] + four_from(0, i, 8) * column[2] +
                     four_from(0, i, 12) * column[3];
        c[number] += sum[0] + sum[1] + sum[2] + sum[3];
    }
}
