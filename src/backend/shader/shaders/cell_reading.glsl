/* Reads the pieces of cells.glsl. */

/* A piece as it was loaded. Decoding it is a step apart, so that many loads can be under way in few registers. */
struct raw_piece {
    uvec4 first, second;
};

raw_piece read_piece(run r, int cell, int piece)
{
    int number = piece_number(r, cell, piece);
    if (r.type == F32)
        return raw_piece(quads[r.bank].at[r.at + 2 * number], quads[r.bank].at[r.at + 2 * number + 1]);
    if (r.type == F16 || r.type == BF16)
        return raw_piece(quads[r.bank].at[r.at + number], uvec4(0));
    uvec2 codes = r.type == Q8_0 ? pairs[r.bank].at[r.at * 2 + number] : uvec2(words[r.bank].at[r.at * 4 + number]);
    int scale = scale_number(r, cell, piece);
    return raw_piece(uvec4(codes, words[r.bank].at[scale >> 1], (scale & 1) * 16), uvec4(0));
}

/* From `later` banks after that of the run, which is below `banks` and may differ among the threads. */
raw_piece gather_piece(run r, int banks, int later, int cell, int piece)
{
    raw_piece raw = raw_piece(uvec4(0), uvec4(0));
    [[dont_unroll]] for (int bank = 0; bank < banks; bank++, r.bank++)
        if (banks == 1 || bank == later)
            raw = read_piece(r, cell, piece);
    return raw;
}

/* A code in the low bits of the half 1024 is 1024 more than itself, which spares the slow conversion from integers. */
vec2 code_pair(uint word, uint mask, float zero, float scale)
{
    return fma(unpackHalf2x16(word & mask | 0x64006400u), vec2(scale), vec2(-(1024.0 + zero) * scale));
}

mat2x4 decode_piece(int type, raw_piece raw)
{
    uvec4 w = raw.first;
    if (type == F32)
        return mat2x4(uintBitsToFloat(w), uintBitsToFloat(raw.second));
    if (type == F16)
        return mat2x4(unpack_halves(w.xy), unpack_halves(w.zw));
    if (type == BF16) {
        vec4 even = uintBitsToFloat(w << 16), odd = uintBitsToFloat(w & 0xffff0000u);
        return mat2x4(vec4(even.xy, odd.xy).xzyw, vec4(even.zw, odd.zw).xzyw);
    }
    float scale = unpackHalf2x16(w.z >> w.w).x;
    if (type == Q8_0) {
        const uint BYTES = 0x00ff00ffu;
        return mat2x4(vec4(code_pair(w.x, BYTES, 128.0, scale), code_pair(w.x >> 8, BYTES, 128.0, scale)).xzyw,
                      vec4(code_pair(w.y, BYTES, 128.0, scale), code_pair(w.y >> 8, BYTES, 128.0, scale)).xzyw);
    }
    const uint NIBBLES = 0x000f000fu;
    vec2 a = code_pair(w.x, NIBBLES, 8.0, scale), b = code_pair(w.x >> 4, NIBBLES, 8.0, scale);
    vec2 c = code_pair(w.x >> 8, NIBBLES, 8.0, scale), d = code_pair(w.x >> 12, NIBBLES, 8.0, scale);
    return mat2x4(vec4(a.x, b.x, c.x, d.x), vec4(a.y, b.y, c.y, d.y));
}
