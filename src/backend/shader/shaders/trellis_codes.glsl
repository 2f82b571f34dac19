/* From an EXL3 tile to its codes. A slab has 64 *lanes*, eight for each tile. A lane is 32 neighbouring positions,
 * which are all 16 inputs of two outputs. It starts on a word, or at half widths on half of one, so every shift is a
 * constant, and neighbouring threads load neighbouring words. */

const int HALF_BITS = FORM_0 >> 8 & 255, CODEBOOK = FORM_0 >> 16;
const int CODEBOOK_MUL1 = 0, CODEBOOK_MCG = 1;
const int SLAB_LANES = 64, SLABS = 8 * RUNS, TILE_WORDS = 4 * HALF_BITS, LANE_WORDS = (HALF_BITS + 1) / 2;

/* The word that precedes the lane in the tile's ring, and its own. */
uint next_words[1 + LANE_WORDS], lane_words[1 + LANE_WORDS];

/* The first of a lane's outputs. The other is 8 further on. */
uint output_of_lane(uint lane)
{
    return lane / 8 * 16 + lane % 8;
}

void fetch_lane(job j, uint slab, uint lane)
{
    uint tile = j.gate.at / 4 + ((uint(j.first) / BLOCK * SLABS + slab) * 8 + lane / 8) * TILE_WORDS;
    uint first = lane % 8 * HALF_BITS / 2;
    next_words[0] = weight_words[j.gate.bank].at[tile + (first == 0 ? TILE_WORDS : first) - 1];
    if (HALF_BITS % 8 == 0) {
        [[unroll]] for (int n = 0; n < LANE_WORDS / 4; n++) {
            uvec4 four = weight_quads[j.gate.bank].at[(tile + first) / 4 + n];
            [[unroll]] for (int i = 0; i < 4; i++)
                next_words[1 + 4 * n + i] = four[i];
        }
    } else {
        [[unroll]] for (int n = 0; n < LANE_WORDS; n++)
            next_words[1 + n] = weight_words[j.gate.bank].at[tile + first + n];
    }
}

/* At half widths the odd lanes start in the middle of a word, and after this the even ones do too. */
void take_lane(uint lane)
{
    lane_words[0] = next_words[0];
    [[unroll]] for (int n = 1; n <= LANE_WORDS; n++) {
        uint moved = next_words[n - 1] << 16 | next_words[n] >> 16;
        lane_words[n] = HALF_BITS % 2 != 0 && lane % 2 == 0 ? moved : next_words[n];
    }
}

/* The state, times the codebook's factor. `side` tells the lane's outputs apart. */
uint scrambled(int side, int input_in_slab)
{
    int position = input_in_slab % 8 / 2 * 8 + side * 4 + input_in_slab / 8 * 2 + input_in_slab % 2;
    int end = HALF_BITS % 2 * 16 + (position + 1) * HALF_BITS / 2, word = (end + 31) / 32, shift = 32 * word - end;
    uint astride = lane_words[word - 1] << 16 | lane_words[word] >> 16;
    uint state = bitfieldExtract(shift > 16 ? astride : lane_words[word], shift > 16 ? shift - 16 : shift, 16);
    if (CODEBOOK == CODEBOOK_MUL1)
        return state * 0x83dcd12du;
    return (CODEBOOK == CODEBOOK_MCG ? state * 0xcbac1fedu : state * 89226354u + 64248484u) & 0x8fff8fffu ^ 0x3b603b60u;
}

/* `times` is below 256. */
uint add_bytes(uint sum, uint bytes, uint times)
{
#ifdef HAS_DOT
    return sum + dotPacked4x8EXT(bytes, times * 0x01010101u);
#else
    uint two = (bytes & 0x00ff00ff) + (bytes >> 8 & 0x00ff00ff);
    return sum + (two + (two << 16) >> 16) * times;
#endif
}

/* A code is RAW_STEP * (raw_code - RAW_ZERO), before the format rounds it to f16. For mul1 the sum of the bytes is
 * added to the bits of 1, which spares a conversion. */
const float MUL1_STEP = 0.00676727294921875, MUL1_LEAST = -3.453125;
#define RAW_STEP (CODEBOOK == CODEBOOK_MUL1 ? 65536 * MUL1_STEP : 1.0)
#define RAW_ZERO (CODEBOOK == CODEBOOK_MUL1 ? 1 - MUL1_LEAST / (65536 * MUL1_STEP) : 0.0)

float raw_code(int side, int input_in_slab)
{
    uint x = scrambled(side, input_in_slab);
    if (CODEBOOK == CODEBOOK_MUL1)
        return uintBitsToFloat(add_bytes(0x3f800000, x, 128));
    precise float sum = unpackHalf2x16(x).x + unpackHalf2x16(x).y;
    return sum;
}

/* Of an even input and the next, as f16. */
uint two_codes(int side, int input_in_slab)
{
#ifdef HAS_HALF
    uint a = scrambled(side, input_in_slab), b = scrambled(side, input_in_slab + 1);
    if (CODEBOOK != CODEBOOK_MUL1)
        return packFloat2x16(unpackFloat2x16(a & 0xffff | b << 16) + unpackFloat2x16(a >> 16 | b & 0xffff0000));

    /* Added to the bits of 1024, a sum counts as itself. Centred first, it survives an fma that rounds twice. */
    precise f16vec2 centred = unpackFloat2x16(add_bytes(0x64006400, a, 1) + (add_bytes(0, b, 1) << 16)) - f16vec2(1534);
    return packFloat2x16(fma(centred, f16vec2(MUL1_STEP), f16vec2(MUL1_LEAST + 510 * MUL1_STEP)));
#else
    vec2 raw = vec2(raw_code(side, input_in_slab), raw_code(side, input_in_slab + 1));
    return packHalf2x16(CODEBOOK == CODEBOOK_MUL1 ? fma(raw, vec2(RAW_STEP), vec2(MUL1_LEAST - RAW_STEP)) : raw);
#endif
}
