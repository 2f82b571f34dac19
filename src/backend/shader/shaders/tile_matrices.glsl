/* A tile's sums in cooperative matrices of M rows by N lines. */

CONSTANT(CONSTANT_MATRIX, M);
CONSTANT(14, N);
CONSTANT(15, K);

const int SUBGROUPS = THREADS / SUBGROUP;
const int ACROSS = SUBGROUPS > 8 ? LINES / N : SUBGROUPS > 4 ? 4 : SUBGROUPS > 2 && LINES < 128 ? 2 : SUBGROUPS;
const int DOWN = SUBGROUPS / ACROSS, OWN_LINES = LINES / N / ACROSS, OWN_ROWS = ROWS / M / DOWN;
#define LINE_OF(i) (((i) * ACROSS + int(gl_SubgroupID % ACROSS)) * N)
#define ROW_OF(r) (((r) * DOWN + int(gl_SubgroupID / ACROSS)) * M)

#define SUMS coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>
SUMS sums[OWN_ROWS * OWN_LINES];

void clear_sums()
{
    [[unroll]] for (int i = 0; i < OWN_ROWS * OWN_LINES; i++)
        sums[i] = SUMS(0);
}

void multiply_tile(uint type)
{
    [[unroll]] for (int k = 0; k < 8; k += K / 8) {
        coopmat<float16_t, gl_ScopeSubgroup, K, N, gl_MatrixUseB> w[OWN_LINES];
        [[unroll]] for (int i = 0; i < OWN_LINES; i++)
            coopMatLoad(w[i], tile, LINE_OF(i) * PITCH + k, PITCH, gl_CooperativeMatrixLayoutColumnMajor);
        [[unroll]] for (int r = 0; r < OWN_ROWS; r++) {
            coopmat<float16_t, gl_ScopeSubgroup, M, K, gl_MatrixUseA> x;
            coopMatLoad(x, tile, ROWS_AT + ROW_OF(r) * PITCH + k, PITCH, gl_CooperativeMatrixLayoutRowMajor);
            [[unroll]] for (int i = 0; i < OWN_LINES; i++)
                sums[r * OWN_LINES + i] = coopMatMulAdd(x, w[i], sums[r * OWN_LINES + i]);
        }
    }
}

uint place_of(uint slot)
{
    return slot;
}

void store_sums(int first)
{
    [[unroll]] for (int r = 0; r < OWN_ROWS; r++)
        if (ROW_OF(r) / ROUND_ROWS * ROUND_ROWS == first)
            [[unroll]] for (int i = 0; i < OWN_LINES; i++)
                coopMatStore(sums[r * OWN_LINES + i], tile, (ROW_OF(r) - first) * SUMS_PITCH + LINE_OF(i) / 4,
                             SUMS_PITCH, gl_CooperativeMatrixLayoutRowMajor);
}
