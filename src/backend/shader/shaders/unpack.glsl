/* Unpacks every weight type of quant/blocks.h, in the file's layout, from 32-bit words.
 *
 * A line is cut into pieces of 16 values. A chunk is two pieces that share their bytes, so that a thread uses all that
 * it loads. A quantized type costs one function, which gives a chunk's codes and each piece's scale and offset.
 * These functions have no branches, not even `?:`, into which compilers would move the loads and then wait for each.
 * The includer calls fill_nibble_tables, and then a barrier, before it unpacks. */

const uint F32 = 0, F16 = 1, Q4_0 = 2, Q4_1 = 3, Q5_0 = 6, Q5_1 = 7, Q8_0 = 8, Q2_K = 10, Q3_K = 11, Q4_K = 12,
           Q5_K = 13, Q6_K = 14, IQ2_XXS = 16, IQ2_XS = 17, IQ3_XXS = 18, IQ1_S = 19, IQ4_NL = 20, IQ3_S = 21,
           IQ2_S = 22, IQ4_XS = 23, IQ1_M = 29, BF16 = 30, TQ1_0 = 34, TQ2_0 = 35, MXFP4 = 39, NVFP4 = 40, Q1_0 = 41,
           Q2_0 = 42, F8_E4M3 = 43;

/* Value i of piece h is scale[h] * (signed byte i of codes[h]) + offset[h]. */
struct chunk {
    uvec4 codes[2];
    vec2 scale, offset;
};

bool is_float(uint type)
{
    return type == F32 || type == F16 || type == BF16 || type == F8_E4M3;
}

/* Whether the type has an offset. No code of such a type is negative. */
bool has_offset(uint type)
{
    return type == Q4_0 || type == Q4_1 || type == Q5_0 || type == Q5_1 || (type >= Q2_K && type <= Q6_K) ||
           type == TQ1_0 || type == TQ2_0 || type == Q1_0 || type == Q2_0;
}

/* Which piece of the line is piece h of chunk c. */
uint piece_of(uint type, uint c, uint h)
{
    uint gap = type == Q6_K ? 4 : type == Q4_K || type == Q5_K ? 2 : 1;
    return c + (c & ~(gap - 1)) + h * gap;
}

/* ---- Bytes at any address. WEIGHT_SLACK lets a load pass the end of a matrix ---- */

READS_BANKS(uint, weight_words);
READS_BANKS(uvec4, weight_quads);
READS(SLOT_CODEBOOKS, uint, codebooks);

/* In words, as codebooks_range has them. */
const uint BOOK_IQ1 = 0, BOOK_IQ2_XXS = 4096, BOOK_IQ2_XS = 4608, BOOK_IQ2_S = 5632, BOOK_IQ3_XXS = 7680,
           BOOK_IQ3_S = 7936;

struct address {
    int bank;
    uint at;
};

/* Only for types whose blocks are multiples of 16 bytes. */
uvec4 quad_at(address line, uint at)
{
    return weight_quads[line.bank].at[line.at / 16 + at / 16];
}

uint word_at(address line, uint at)
{
    return weight_words[line.bank].at[(line.at + at) / 4];
}

uint misalignment(address line, uint at)
{
    return (line.at + at) % 4;
}

uint byte_at(address line, uint at)
{
    return bitfieldExtract(word_at(line, at), int(8 * misalignment(line, at)), 8);
}

uint short_at(address line, uint at)
{
    return bitfieldExtract(word_at(line, at), int(8 * misalignment(line, at)), 16);
}

float half_at(address line, uint at)
{
    return unpackHalf2x16(short_at(line, at)).x;
}

uint even_word_at(address line, uint at)
{
    return short_at(line, at) | short_at(line, at + 2) << 16;
}

uvec4 words_from(address line, uint first)
{
    return uvec4(weight_words[line.bank].at[first], weight_words[line.bank].at[first + 1],
                 weight_words[line.bank].at[first + 2], weight_words[line.bank].at[first + 3]);
}

uvec4 words_around(address line, uint at)
{
    return words_from(line, (line.at + at) / 4);
}

/* The 16 bytes from the start of five words, or from two bytes further on. */
uvec4 skewed(uvec4 words, uint last, bool is_skewed)
{
    return mix(words, words >> 16 | uvec4(words.yzw, last) << 16, bvec4(is_skewed));
}

uvec4 even_quad_at(address line, uint at)
{
    return skewed(words_around(line, at), word_at(line, at + 14), misalignment(line, at) != 0);
}

/* The 16 bytes after a half that lies `shift` bits into five words. */
uvec4 after_half(uvec4 words, uint last, uint shift)
{
    uvec4 next = uvec4(words.yzw, last);
    return mix(next, words >> 16 | next << 16, bvec4(shift == 0));
}

/* ---- Loading a chunk long before it is unpacked ---- */

/* What a type does not use of this is never loaded. The rarer types use none of it, and load as they unpack. */
struct fetched {
    uvec4 a, b, c, d;
};

fetched fetch_block(address line, uint at)
{
    uint first = (line.at + at) / 4 + ZERO_BITS;
    return fetched(words_from(line, first), words_from(line, first + 4), words_from(line, first + 8), uvec4(0));
}

/* These count quads from the line's start. */
fetched fetch_quads(address line, uvec4 quads)
{
    quads += line.at / 16;
    return fetched(weight_quads[line.bank].at[quads.x], weight_quads[line.bank].at[quads.y],
                   weight_quads[line.bank].at[quads.z], weight_quads[line.bank].at[quads.w]);
}

/* Written so that a compiler sees which words two neighbouring chunks share. */
fetched fetch_q6_k(address line, uint c)
{
    uint first = (line.at + c / 8 * 210) / 4 + ZERO_BITS, skew = misalignment(line, c / 8 * 210);
    uint low = first + (c & 6) * 4 + c % 2 * 4, high = first + 32 + (c & 4) * 2 + c % 2 * 4;
    uvec2 scales = words_from(line, first + 48 + (c & 4) / 2 + (skew + (c & 2)) / 4).xy;
    return fetched(words_from(line, low), words_from(line, high),
                   uvec4(words_from(line, low + 4).x, words_from(line, high + 4).x, scales),
                   words_from(line, first + 52));
}

/* `type` is a specialization constant, so one case is left. Of F32 it takes every other quad, which brings the rest
 * into the nearest cache. */
fetched fetch(uint type, address line, uint c)
{
    const uvec4 EACH = uvec4(0, 1, 2, 3);
    switch (type) {
    case F32: return fetch_quads(line, 8 * c + 2 * EACH);
    case F16:
    case BF16: return fetch_quads(line, 4 * c + EACH);
    case F8_E4M3: return fetch_quads(line, 2 * c + EACH);
    case Q4_K: return fetch_quads(line, c / 8 * 9 + uvec4(0, 1 + c % 8, 0, 0));
    case Q5_K: return fetch_quads(line, c / 8 * 11 + uvec4(0, 3 + c % 8, 1 + c % 2, 0));
    case Q6_K: return fetch_q6_k(line, c);
    case IQ4_XS:
        return fetched(words_around(line, c / 8 * 136), words_around(line, c / 8 * 136 + 8 + c % 8 * 16), EACH, EACH);
    default:
        return fetch_block(line, c * (type == Q8_0    ? 34
                                      : type == Q5_1  ? 24
                                      : type == Q5_0  ? 22
                                      : type == Q4_1  ? 20
                                      : type == MXFP4 ? 17
                                                      : 18));
    }
}

/* ---- The packings ---- */

const uint LOW_NIBBLES = 0x0f0f0f0f, LOW_PAIRS = 0x03030303, LOW_BITS = 0x01010101;

chunk of_nibbles(uvec4 bytes, vec2 scale, vec2 offset)
{
    return chunk(uvec4[2](bytes & LOW_NIBBLES, bytes >> 4 & LOW_NIBBLES), scale, offset);
}

/* Sixteen bits, each to the lowest of a byte. */
uvec4 spread_bits(uint bits)
{
    return (uvec4(bits) >> uvec4(0, 4, 8, 12) & 15) * 0x204081 & LOW_BITS;
}

chunk with_fifth_bits(chunk k, uint bits)
{
    k.codes[0] |= spread_bits(bits) << 4;
    k.codes[1] |= spread_bits(bits >> 16) << 4;
    return k;
}

chunk of_pairs(address line, uint at, uint c, vec2 scale, vec2 offset)
{
    at += (c & 4) * 8;
    uint shift = c % 4 * 2;
    uvec4 first = even_quad_at(line, at), second = even_quad_at(line, at + 16);
    return chunk(uvec4[2](first >> shift & LOW_PAIRS, second >> shift & LOW_PAIRS), scale, offset);
}

/* For each byte, the entries of its low and its high nibble, 16 bits apart: first for IQ4, then for FP4. */
const uint IQ4_TABLE = 0, FP4_TABLE = 256;
const bool USES_NIBBLE_TABLES = (OPTIONS & WITH_NIBBLE_TABLES) != 0;
shared uint nibble_tables[USES_NIBBLE_TABLES ? 512 : 1];

uint nibble_entry(uint table, uint nibble)
{
    uvec4 book = table == IQ4_TABLE ? uvec4(0xbfad9881, 0xf6eaddcf, 0x26190d01, 0x71594535)
                                    : uvec4(0x03020100, 0x0c080604, 0xfdfeff00, 0xf4f8fafc);
    uvec2 eight = nibble < 8 ? book.xy : book.zw;
    return ((nibble & 4) == 0 ? eight.x : eight.y) >> nibble % 4 * 8 & 255;
}

void fill_nibble_tables()
{
    if (USES_NIBBLE_TABLES)
        for (uint i = THREAD; i < 512; i += THREADS)
            nibble_tables[i] = nibble_entry(i & 256, i & 15) | nibble_entry(i & 256, i >> 4 & 15) << 16;
}

chunk of_table(uvec4 bytes, uint table, vec2 scale)
{
    chunk k = chunk(uvec4[2](uvec4(0), uvec4(0)), scale, vec2(0));
    [[unroll]] for (int i = 0; i < 4; i++) {
        uint front = nibble_tables[table + (bytes[i] & 255)] | nibble_tables[table + (bytes[i] >> 8 & 255)] << 8;
        uint back = nibble_tables[table + (bytes[i] >> 16 & 255)] | nibble_tables[table + (bytes[i] >> 24)] << 8;
        k.codes[0][i] = (front & 0xffff) | back << 16;
        k.codes[1][i] = front >> 16 | (back & 0xffff0000);
    }
    return k;
}

/* Negates the bytes, none of them zero, whose bits are set in `signs`. */
uvec4 with_signs(uvec4 sizes, uint signs)
{
    uvec4 ones = spread_bits(signs);
    return (sizes ^ ones * 255) + ones;
}

/* Two runs of seven signs, each with its eighth. */
uint complete_signs(uint first, uint second)
{
    uvec2 seven = uvec2(first, second) & 127, eight = seven | uvec2(bitCount(seven) & 1) << 7;
    return eight.x | eight.y << 8;
}

uvec4 two_entries(uint book, uint first, uint second)
{
    uvec2 at = book + 2 * uvec2(first, second);
    return uvec4(codebooks[at.x], codebooks[at.x + 1], codebooks[at.y], codebooks[at.y + 1]);
}

uvec4 four_entries(uint book, uvec4 index)
{
    uvec4 at = book + index;
    return uvec4(codebooks[at.x], codebooks[at.y], codebooks[at.z], codebooks[at.w]);
}

uvec4 bytes_of(uint word)
{
    return uvec4(word) >> uvec4(0, 8, 16, 24) & 255;
}

vec2 odd_scales(uint nibbles)
{
    return vec2(2 * (uvec2(nibbles, nibbles >> 4) & 15) + 1);
}

/* `word` has 4 x 7 signs with a scale on top. */
chunk of_signed_word(uvec4 first, uvec4 second, uint word, float d)
{
    return chunk(uvec4[2](with_signs(first, complete_signs(word, word >> 7)),
                          with_signs(second, complete_signs(word >> 14, word >> 21))),
                 vec2(d * float(2 * (word >> 28) + 1)), vec2(0));
}

/* Eight times the entries, plus one, or minus one where `below` is 1. */
uvec4 iq1_codes(uvec2 index, uvec2 below)
{
    uvec4 eightfold = (two_entries(BOOK_IQ1, index.x, index.y) & 0x1f1f1f1f) << 3;
    uvec4 biased = (eightfold ^ 0x80808080) + LOW_BITS - below.xxyy * (2 * LOW_BITS);
    return biased ^ 0x80808080;
}

/* ---- The types. `c` counts the chunks of the line ---- */

chunk unpack_q4_0(fetched f, uint shift)
{
    float d = unpackHalf2x16(f.a.x >> shift).x;
    return of_nibbles(after_half(f.a, f.b.x, shift), vec2(d), vec2(-8 * d));
}

chunk unpack_q4_1(fetched f)
{
    vec2 dm = unpackHalf2x16(f.a.x);
    return of_nibbles(uvec4(f.a.yzw, f.b.x), dm.xx, dm.yy);
}

chunk unpack_q5_0(fetched f, uint shift)
{
    float d = unpackHalf2x16(f.a.x >> shift).x;
    return with_fifth_bits(of_nibbles(after_half(uvec4(f.a.yzw, f.b.x), f.b.y, shift), vec2(d), vec2(-16 * d)),
                           after_half(f.a, f.b.x, shift).x);
}

chunk unpack_q5_1(fetched f)
{
    vec2 dm = unpackHalf2x16(f.a.x);
    return with_fifth_bits(of_nibbles(uvec4(f.a.zw, f.b.xy), dm.xx, dm.yy), f.a.y);
}

chunk unpack_q8_0(fetched f, uint shift)
{
    return chunk(uvec4[2](after_half(f.a, f.b.x, shift), after_half(f.b, f.c.x, shift)),
                 vec2(unpackHalf2x16(f.a.x >> shift).x), vec2(0));
}

chunk unpack_q2_k(address line, uint c)
{
    uint at = c / 8 * 84, both = short_at(line, at + c % 8 * 2);
    vec2 dm = unpackHalf2x16(word_at(line, at + 80));
    uvec2 scales = uvec2(both & 255, both >> 8);
    return of_pairs(line, at + 16, c, dm.x * vec2(scales & 15), -dm.y * vec2(scales >> 4));
}

chunk unpack_q3_k(address line, uint c)
{
    uint at = c / 8 * 110, group = c % 8 * 2;
    uint low = short_at(line, at + 96 + group % 8) >> group / 8 * 4 & 0x0f0f;
    uint both = low | (short_at(line, at + 104 + group % 4) >> group / 4 * 2 & 0x0303) << 4;
    vec2 scale = half_at(line, at + 108) * (vec2(both & 255, both >> 8) - 32);
    chunk k = of_pairs(line, at + 32, c, scale, -4 * scale);
    k.codes[0] |= (even_quad_at(line, at) >> c % 8 & LOW_BITS) << 2;
    k.codes[1] |= (even_quad_at(line, at + 16) >> c % 8 & LOW_BITS) << 2;
    return k;
}

chunk unpack_q4_k(fetched f, uint c)
{
    uint late = c / 4 % 2, low = 0x0f0f0f0f * late, high = 0x3f3f3f3f - low;
    uvec2 two = ((uvec2(f.a.w, f.a.w >> 4) & low) | (f.a.yz >> 2 * late & high)) >> (c & 2) * 8;
    vec2 dm = unpackHalf2x16(f.a.x);
    return of_nibbles(f.b, dm.x * vec2(bytes_of(two.x).xy), -dm.y * vec2(bytes_of(two.y).xy));
}

chunk unpack_q5_k(fetched f, uint c)
{
    chunk k = unpack_q4_k(f, c);
    uvec4 high = f.c >> (c & 6);
    k.codes[0] |= high << 4 & 0x10101010;
    k.codes[1] |= high << 3 & 0x10101010;
    return k;
}

chunk unpack_q6_k(fetched f, address line, uint c)
{
    uint skew = misalignment(line, c / 8 * 210);
    ivec2 scales = bitfieldExtract(ivec2(f.c.zw), int((skew + c) % 4 * 8), 8);
    vec2 scale = unpackHalf2x16(f.d.x >> 8 * skew).x * vec2(scales);
    chunk k = of_nibbles(skewed(f.a, f.c.x, skew != 0), scale, -32 * scale);
    uvec4 high = skewed(f.b, f.c.y, skew != 0) >> (c & 2);
    k.codes[0] |= high << 4 & 0x30303030;
    k.codes[1] |= high & 0x30303030;
    return k;
}

chunk unpack_iq4_nl(fetched f, uint shift)
{
    return of_table(after_half(f.a, f.b.x, shift), IQ4_TABLE, vec2(unpackHalf2x16(f.a.x >> shift).x));
}

chunk unpack_iq4_xs(fetched f, uint c)
{
    uint scale = (f.a.y >> c % 8 * 4 & 15) | (f.a.x >> 16 + c % 8 * 2 & 3) << 4;
    return of_table(f.b, IQ4_TABLE, vec2(unpackHalf2x16(f.a.x).x * (float(scale) - 32)));
}

chunk unpack_mxfp4(fetched f, uint shift)
{
    uint e = f.a.x >> shift & 255;
    return of_table(f.a >> 8 >> shift | uvec4(f.a.yzw, f.b.x) << 24 - shift, FP4_TABLE,
                    vec2(uintBitsToFloat(mix((e - 1) << 23, 0x200000u << (e & 1), e < 2))));
}

vec4 e4m3_to_floats(uvec4 bytes)
{
    uvec2 halves = bytes.xz | bytes.yw << 16;
    halves = (halves & 0x007f007f) << 7 | (halves & 0x00800080) << 8;
    return 256 * vec4(unpackHalf2x16(halves.x), unpackHalf2x16(halves.y));
}

chunk unpack_nvfp4(address line, uint c)
{
    uint at = c / 2 * 36;
    uvec4 scales = bytes_of(short_at(line, at + c % 2 * 2));
    vec2 scale = mix(0.5 * e4m3_to_floats(scales & 127).xy, vec2(0), equal(scales.xy, uvec2(127)));
    chunk k = of_table(words_around(line, at + 4 + c % 2 * 16), FP4_TABLE, scale);
    k.codes = uvec4[2](uvec4(k.codes[0].xy, k.codes[1].xy), uvec4(k.codes[0].zw, k.codes[1].zw));
    return k;
}

chunk unpack_iq2_xxs(address line, uint c)
{
    uint at = c / 8 * 66;
    uvec4 index = bytes_of(even_word_at(line, at + 2 + c % 8 * 8));
    return of_signed_word(two_entries(BOOK_IQ2_XXS, index.x, index.y), two_entries(BOOK_IQ2_XXS, index.z, index.w),
                          even_word_at(line, at + 6 + c % 8 * 8), half_at(line, at) / 8);
}

uvec4 iq2_xs_codes(uint word)
{
    return with_signs(two_entries(BOOK_IQ2_XS, word & 511, word >> 16 & 511), complete_signs(word >> 9, word >> 25));
}

chunk unpack_iq2_xs(address line, uint c)
{
    uint at = c / 8 * 74, codes_at = at + 2 + c % 8 * 8;
    return chunk(uvec4[2](iq2_xs_codes(even_word_at(line, codes_at)), iq2_xs_codes(even_word_at(line, codes_at + 4))),
                 half_at(line, at) / 8 * odd_scales(byte_at(line, at + 66 + c % 8)), vec2(0));
}

chunk unpack_iq2_s(address line, uint c)
{
    uint at = c / 8 * 82, signs = even_word_at(line, at + 34 + c % 8 * 4);
    uvec4 high = uvec4(byte_at(line, at + 66 + c % 8)) >> uvec4(0, 2, 4, 6) & 3;
    uvec4 index = bytes_of(even_word_at(line, at + 2 + c % 8 * 4)) | high << 8;
    return chunk(uvec4[2](with_signs(two_entries(BOOK_IQ2_S, index.x, index.y), signs),
                          with_signs(two_entries(BOOK_IQ2_S, index.z, index.w), signs >> 16)),
                 half_at(line, at) / 8 * odd_scales(byte_at(line, at + 74 + c % 8)), vec2(0));
}

chunk unpack_iq3_xxs(address line, uint c)
{
    uint at = c / 8 * 98, codes_at = at + 2 + c % 8 * 8;
    return of_signed_word(four_entries(BOOK_IQ3_XXS, bytes_of(even_word_at(line, codes_at))),
                          four_entries(BOOK_IQ3_XXS, bytes_of(even_word_at(line, codes_at + 4))),
                          even_word_at(line, at + 66 + c % 8 * 4), half_at(line, at) / 4);
}

uvec4 iq3_s_codes(uint low, uint high, uint signs)
{
    return with_signs(four_entries(BOOK_IQ3_S, bytes_of(low) | (uvec4(high) >> uvec4(0, 1, 2, 3) & 1) << 8), signs);
}

chunk unpack_iq3_s(address line, uint c)
{
    uint at = c / 8 * 110, codes_at = at + 2 + c % 8 * 8;
    uint high = byte_at(line, at + 66 + c % 8), signs = even_word_at(line, at + 74 + c % 8 * 4);
    return chunk(uvec4[2](iq3_s_codes(even_word_at(line, codes_at), high, signs),
                          iq3_s_codes(even_word_at(line, codes_at + 4), high >> 4, signs >> 16)),
                 half_at(line, at) * odd_scales(byte_at(line, at + 106 + c % 8 / 2) >> c % 2 * 4).xx, vec2(0));
}

chunk unpack_iq1_s(address line, uint c)
{
    uint at = c / 8 * 50, high = short_at(line, at + 34 + c % 8 * 2);
    uvec4 index = bytes_of(even_word_at(line, at + 2 + c % 8 * 4)) | (uvec4(high) >> uvec4(0, 3, 6, 9) & 7) << 8;
    return chunk(uvec4[2](iq1_codes(index.xy, uvec2(high >> 15)), iq1_codes(index.zw, uvec2(high >> 15))),
                 vec2(half_at(line, at) / 8 * float(2 * (high >> 12 & 7) + 1)), vec2(0));
}

chunk unpack_iq1_m(address line, uint c)
{
    uint at = c / 8 * 56, front = word_at(line, at + 48), back = word_at(line, at + 52);
    float d = unpackHalf2x16((front >> 12 & 15) | (front >> 24 & 0xf0) | (back >> 4 & 0xf00) | (back >> 16 & 0xf000)).x;
    uint scales = mix(front, back, (c & 4) != 0) >> (c & 2) * 8 + c % 2 * 6;
    uvec4 high = uvec4(short_at(line, at + 32 + c % 8 * 2)) >> uvec4(0, 4, 8, 12) & 15;
    uvec4 index = bytes_of(word_at(line, at + c % 8 * 4)) | (high & 7) << 8;
    return chunk(uvec4[2](iq1_codes(index.xy, high.xy >> 3), iq1_codes(index.zw, high.zw >> 3)),
                 d / 8 * vec2(2 * (uvec2(scales, scales >> 3) & 7) + 1), vec2(0));
}

chunk unpack_q1_0(address line, uint c)
{
    uint at = c / 4 * 18, bits = even_word_at(line, at + 2 + c % 4 * 4);
    float d = half_at(line, at);
    return chunk(uvec4[2](spread_bits(bits), spread_bits(bits >> 16)), vec2(2 * d), vec2(-d));
}

uvec4 spread_pairs(uint word)
{
    uvec4 bytes = bytes_of(word);
    bytes |= bytes << 12;
    return (bytes | bytes << 6) & LOW_PAIRS;
}

chunk unpack_q2_0(address line, uint c)
{
    uint at = c / 2 * 18, codes_at = at + 2 + c % 2 * 8;
    float d = half_at(line, at);
    return chunk(uvec4[2](spread_pairs(even_word_at(line, codes_at)), spread_pairs(even_word_at(line, codes_at + 4))),
                 vec2(d), vec2(-d));
}

uvec4 tq1_0_codes(address line, uint at, uint piece)
{
    uint digit = mix(piece - 10, piece / 2, piece < 10);
    uvec4 power = uvec4(mix(0x1b090301u >> 8 * (digit & 3) & 255, 81u, digit == 4));
    uvec4 bytes = even_quad_at(line, at + mix(32u, piece % 2 * 16, piece < 10));
    bytes = mix(bytes, uvec4(even_word_at(line, at + 48)), bvec4(piece == 15));
    power = mix(power, uvec4(1, 3, 9, 27), bvec4(piece == 15));
    const uint EVEN = 0x00ff00ff;
    return (((bytes & EVEN) * power & EVEN) * 3 >> 8 & EVEN) | (((bytes >> 8 & EVEN) * power & EVEN) * 3 & ~EVEN);
}

chunk unpack_tq1_0(address line, uint c)
{
    uint at = c / 8 * 54;
    float d = half_at(line, at + 52);
    return chunk(uvec4[2](tq1_0_codes(line, at, c % 8 * 2), tq1_0_codes(line, at, c % 8 * 2 + 1)), vec2(d), vec2(-d));
}

chunk unpack_tq2_0(address line, uint c)
{
    float d = half_at(line, c / 8 * 66 + 64);
    return of_pairs(line, c / 8 * 66, c, vec2(d), vec2(-d));
}

chunk unpack(uint type, fetched f, address line, uint c)
{
    uint shift = 8 * misalignment(line, type == MXFP4 ? c : 2 * c); /* of a block of 32 values */
    switch (type) {
    case Q4_0: return unpack_q4_0(f, shift);
    case Q4_1: return unpack_q4_1(f);
    case Q5_0: return unpack_q5_0(f, shift);
    case Q5_1: return unpack_q5_1(f);
    case Q2_K: return unpack_q2_k(line, c);
    case Q3_K: return unpack_q3_k(line, c);
    case Q4_K: return unpack_q4_k(f, c);
    case Q5_K: return unpack_q5_k(f, c);
    case Q6_K: return unpack_q6_k(f, line, c);
    case IQ4_NL: return unpack_iq4_nl(f, shift);
    case IQ4_XS: return unpack_iq4_xs(f, c);
    case MXFP4: return unpack_mxfp4(f, shift);
    case NVFP4: return unpack_nvfp4(line, c);
    case IQ2_XXS: return unpack_iq2_xxs(line, c);
    case IQ2_XS: return unpack_iq2_xs(line, c);
    case IQ2_S: return unpack_iq2_s(line, c);
    case IQ3_XXS: return unpack_iq3_xxs(line, c);
    case IQ3_S: return unpack_iq3_s(line, c);
    case IQ1_S: return unpack_iq1_s(line, c);
    case IQ1_M: return unpack_iq1_m(line, c);
    case Q1_0: return unpack_q1_0(line, c);
    case Q2_0: return unpack_q2_0(line, c);
    case TQ1_0: return unpack_tq1_0(line, c);
    case TQ2_0: return unpack_tq2_0(line, c);
    default: return unpack_q8_0(f, shift);
    }
}

/* Adds the product of a piece of weights and a piece of quantize_piece to `sum`. The integers are added to the bits
 * of WHOLE, which spares a conversion; its product with the scale is exact, and is shared by all lines. */
float add_codes(uint type, uvec4 w, vec2 scale_and_offset, uvec4 x, vec2 scale_and_sum, float sum)
{
    int raised = dot4(w.w, x.w, dot4(w.z, x.z, dot4(w.y, x.y, dot4(w.x, x.x, WHOLE_BITS))));
    precise float part = fma(intBitsToFloat(raised), scale_and_sum.x, -WHOLE * scale_and_sum.x);
    precise float total = fma(part, scale_and_offset.x, sum);
    if (has_offset(type))
        total = fma(scale_and_offset.y, scale_and_sum.y, total);
    return total;
}

/* ---- As floats ---- */

/* The codes of a piece, without scale and offset. */
mat4 codes_to_floats(uint type, uvec4 codes)
{
    mat4 values;
    [[unroll]] for (int i = 0; i < 4; i++)
        values[i] = has_offset(type) ? vec4(bytes_of(codes[i])) : vec4(ivec4(codes[i]) << ivec4(24, 16, 8, 0) >> 24);
    return values;
}

/* Piece h of chunk c, of a float type. */
mat4 float_piece(uint type, fetched f, address line, uint c, int h)
{
    uvec4 front = h == 0 ? f.a : f.c, back = h == 0 ? f.b : f.d, bytes = h == 0 ? f.a : f.b;
    mat4 values;
    [[unroll]] for (int i = 0; i < 4; i++) {
        uvec4 words = i < 2 ? front : back;
        uvec2 two = i % 2 == 0 ? words.xy : words.zw;
        if (type == F32)
            values[i] = uintBitsToFloat(i % 2 == 0 ? words : quad_at(line, 128 * c + 64 * h + 16 * i));
        else if (type == F8_E4M3)
            values[i] = e4m3_to_floats(bytes_of(bytes[i]));
        else if (type == F16)
            values[i] = vec4(unpackHalf2x16(two.x), unpackHalf2x16(two.y));
        else
            values[i] = uintBitsToFloat(uvec4(two << 16, two & 0xffff0000).xzyw);
    }
    return values;
}
