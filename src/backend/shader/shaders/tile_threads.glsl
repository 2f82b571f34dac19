/* A tile's sums without matrix units. A thread has every ACROSS-th line and every 16th row. */

const int ACROSS = LINES / 8, OWN_ROWS = (ROWS + 15) / 16;
#define OWN_LINE (uint(THREAD) % ACROSS)
#define OWN_ROW (uint(THREAD) / ACROSS)

float sums[OWN_ROWS * 8];

void clear_sums()
{
    [[unroll]] for (int i = 0; i < OWN_ROWS * 8; i++)
        sums[i] = 0;
}

void multiply_codes(uint type)
{
    [[dont_unroll]] for (int k = 0; k < 8; k += 2) {
        uvec4 x[OWN_ROWS];
        vec2 x_scales[OWN_ROWS];
        [[unroll]] for (int r = 0; r < OWN_ROWS; r++) {
            x[r] = tile[ROWS_AT + (16 * r + OWN_ROW) * PITCH + k];
            x_scales[r] = uintBitsToFloat(tile[ROWS_AT + (16 * r + OWN_ROW) * PITCH + k + 1].xy);
        }
        [[unroll]] for (int i = 0; i < 8; i++) {
            uvec4 w = tile[(i * ACROSS + OWN_LINE) * PITCH + k];
            vec2 w_scales = uintBitsToFloat(tile[(i * ACROSS + OWN_LINE) * PITCH + k + 1].xy);
            [[unroll]] for (int r = 0; r < OWN_ROWS; r++)
                sums[8 * r + i] = add_codes(type, w, w_scales, x[r], x_scales[r], sums[8 * r + i]);
        }
    }
}

void multiply_halves()
{
    [[dont_unroll]] for (int k = 0; k < 8; k++) {
        uvec4 x[OWN_ROWS];
        [[unroll]] for (int r = 0; r < OWN_ROWS; r++)
            x[r] = tile[ROWS_AT + (16 * r + OWN_ROW) * PITCH + k];
        [[unroll]] for (int i = 0; i < 8; i++) {
            uvec4 w = tile[(i * ACROSS + OWN_LINE) * PITCH + k];
            [[unroll]] for (int n = 0; n < 4; n++) {
                [[unroll]] for (int r = 0; r < OWN_ROWS; r++) {
                    vec2 a = unpackHalf2x16(w[n]), b = unpackHalf2x16(x[r][n]);
                    sums[8 * r + i] = fma(a.y, b.y, fma(a.x, b.x, sums[8 * r + i]));
                }
            }
        }
    }
}

void multiply_tile(uint type)
{
    if (WITH(INT8))
        multiply_codes(type);
    else
        multiply_halves();
}

/* Where store_sums puts a line's sum within its row. */
uint place_of(uint slot)
{
    return slot % ACROSS * 8 + slot / ACROSS;
}

void store_sums(int first)
{
    [[unroll]] for (int i = 0; i < OWN_ROWS * 8; i += 4)
        if (i / 16 * ROUND_ROWS == first)
            tile[(i / 8 % 2 * 16 + OWN_ROW) * SUMS_PITCH + 2 * OWN_LINE + i / 4 % 2] =
                floatBitsToUint(vec4(sums[i], sums[i + 1], sums[i + 2], sums[i + 3]));
}
