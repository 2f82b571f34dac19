/* Products of float weights and float activations. */
#include "backend/cpu/kernels/floats.h"

enum {
    PANEL_DEPTH = 64, /* inputs in a panel, which must leave room in the first-level cache */
    AHEAD_BYTES = 512,
};

/* Adds the products of `grains` grains, lane by lane, to sums[line * row_count + row]. Both counts are constants.
 * Memory `ahead` bytes past each line is asked for on the way. */
INLINE void dot_grains(quant_type type, const uint8_t *const *lines, int line_count, const float *const *rows,
                       int row_count, int grains, size_t ahead, vfloat *sums)
{
    for (size_t g = 0; g < (size_t)grains; g++) {
        UNROLLED_FOR (int l = 0; l < line_count; l++) {
            const uint8_t *at = lines[l] + g * grain_bytes(type);
            UNROLLED_FOR (size_t i = 0; i < grain_bytes(type); i += ALIGNMENT)
                prefetch(at, ahead + i);
        }
        UNROLLED_FOR (int v = 0; v < GRAIN_VECTORS; v++) {
            UNROLLED_FOR (int l = 0; l < line_count; l++) {
                vfloat w = load_grain(type, lines[l] + g * grain_bytes(type), v);
                UNROLLED_FOR (int r = 0; r < row_count; r++)
                    sums[l * row_count + r] = fmadd(w, load(rows[r] + g * GRAIN + v * LANES), sums[l * row_count + r]);
            }
        }
    }
}

/* sums[r][column] += the sum over k < depth of rows[r][k] * panel[k][column], for TILE_ROWS rows. */
typedef struct float_tile {
    const float *rows[TILE_ROWS];
    int depth, columns;
    float (*panel)[PANEL], (*sums)[PANEL];
} float_tile;

static void add_tile(const float_tile *t)
{
    for (int column = 0; column < t->columns; column += TILE_VECTORS * LANES) {
        vfloat sums[TILE_ROWS][TILE_VECTORS];
        UNROLLED_FOR (int r = 0; r < TILE_ROWS; r++)
            UNROLLED_FOR (int v = 0; v < TILE_VECTORS; v++)
                sums[r][v] = load(&t->sums[r][column + v * LANES]);
        for (size_t k = 0; k < (size_t)t->depth; k++) {
            vfloat w[TILE_VECTORS];
            UNROLLED_FOR (int v = 0; v < TILE_VECTORS; v++)
                w[v] = load(&t->panel[k][column + v * LANES]);
            UNROLLED_FOR (int r = 0; r < TILE_ROWS; r++) {
                vfloat x = splat(t->rows[r][k]);
                UNROLLED_FOR (int v = 0; v < TILE_VECTORS; v++)
                    sums[r][v] = fmadd(w[v], x, sums[r][v]);
            }
        }
        float(*out)[PANEL] = t->sums;
        UNROLLED_FOR (int r = 0; r < TILE_ROWS; r++)
            UNROLLED_FOR (int v = 0; v < TILE_VECTORS; v++)
                store(&out[r][column + v * LANES], sums[r][v]);
    }
}

/* Lines past the last repeat it. */
INLINE const uint8_t *line_at(const product *p, int line)
{
    return p->lines + (size_t)MIN(line, p->outputs - 1) * p->line_bytes;
}

/* What is left of a line from `offset` on, filled up with zeros to a grain. */
static const uint8_t *padded_tail(const product *p, const uint8_t *line, size_t offset, uint8_t spare[4 * GRAIN])
{
    memset(spare, 0, 4 * GRAIN);
    return memcpy(spare, line + offset, p->line_bytes - offset);
}

/* One chain of additions for each lane, line and row, however many of them run side by side. The lines are far apart,
 * so that each goes on a long stream of memory. */
INLINE void dot_lines(quant_type type, const product *p, int line, int line_count, int row, int row_count)
{
    const uint8_t *lines[4];
    const float *rows[4];
    vfloat sums[LANES] = {0};
    int apart = DIVIDE_UP(p->outputs, line_count);
    UNROLLED_FOR (int l = 0; l < line_count; l++)
        lines[l] = line_at(p, line + l * apart);
    UNROLLED_FOR (int r = 0; r < row_count; r++)
        rows[r] = p->in[MIN(row + r, p->rows - 1)];
    int grains = p->inputs / GRAIN;
    dot_grains(type, lines, line_count, rows, row_count, grains, AHEAD_BYTES, sums);
    if (p->inputs % GRAIN) {
        uint8_t spare[4][4 * GRAIN];
        UNROLLED_FOR (int l = 0; l < line_count; l++)
            lines[l] = padded_tail(p, lines[l], (size_t)grains * grain_bytes(type), spare[l]);
        UNROLLED_FOR (int r = 0; r < row_count; r++)
            rows[r] += grains * GRAIN;
        dot_grains(type, lines, line_count, rows, row_count, 1, 0, sums);
    }
    vfloat totals = sum_each(sums);
    UNROLLED_FOR (int l = 0; l < line_count; l++)
        UNROLLED_FOR (int r = 0; r < row_count; r++)
            p->sums[row + r][line + l * apart] = totals[l * row_count + r];
}

/* A grain of LANES lines becomes GRAIN rows of the panel. */
INLINE void turn_grain(quant_type type, const product *p, int first_line, int input, float (*panel)[PANEL])
{
    vbits values[GRAIN_VECTORS][LANES];
    size_t offset = (size_t)(input / GRAIN) * grain_bytes(type);
    for (int l = 0; l < LANES; l++) {
        uint8_t spare[4 * GRAIN];
        const uint8_t *line = line_at(p, first_line + l);
        const uint8_t *at = input + GRAIN <= p->inputs ? line + offset : padded_tail(p, line, offset, spare);
        prefetch_far(at, PANEL_DEPTH / GRAIN * grain_bytes(type));
        UNROLLED_FOR (int v = 0; v < GRAIN_VECTORS; v++)
            values[v][l] = (vbits)load_grain(type, at, v);
    }
    for (int v = 0; v < GRAIN_VECTORS; v++) {
        transpose(values[v]);
        UNROLLED_FOR (int i = 0; i < LANES; i++)
            store_bits(&panel[v * LANES + i][first_line], values[v][i]);
    }
}

static void add_panel(const product *p, int input, int depth, float (*panel)[PANEL])
{
    float_tile t = {.depth = depth, .columns = p->outputs, .panel = panel};
    for (int r = 0; r < p->rows; r += TILE_ROWS) {
        for (int i = 0; i < TILE_ROWS; i++) {
            t.rows[i] = (const float *)p->in[MIN(r + i, p->rows - 1)] + input;
            const float *next = (const float *)p->in[MIN(r + TILE_ROWS + i, p->rows - 1)] + input;
            for (int k = 0; k < depth; k += ALIGNMENT / 4)
                prefetch(next + k, 0);
        }
        t.sums = p->sums + r;
        add_tile(&t);
    }
}

INLINE void multiply_tiled(quant_type type, const product *p)
{
    alignas(ALIGNMENT) float panel[PANEL_DEPTH][PANEL];
    memset(p->sums, 0, (size_t)ROUND_UP(p->rows, TILE_ROWS) * sizeof p->sums[0]);
    for (int input = 0; input < p->inputs; input += PANEL_DEPTH) {
        int depth = MIN(PANEL_DEPTH, p->inputs - input);
        for (int line = 0; line < ROUND_UP(p->outputs, TILE_VECTORS * LANES); line += LANES)
            for (int k = 0; k < depth; k += GRAIN)
                turn_grain(type, p, line, input + k, panel + k);
        add_panel(p, input, depth, panel);
    }
}

INLINE void multiply_type(quant_type type, const product *p)
{
    if (p->tiled) {
        multiply_tiled(type, p);
    } else if (p->rows == 1) {
        for (int line = 0; 4 * line < p->outputs; line++)
            dot_lines(type, p, line, 4, 0, 1);
    } else {
        for (int line = 0; QUADS * line < p->outputs; line++)
            for (int row = 0; row < p->rows; row += TILE_ROWS)
                dot_lines(type, p, line, QUADS, row, TILE_ROWS);
    }
}

static void multiply_floats(const product *p)
{
    if (p->type == QUANT_F32)
        multiply_type(QUANT_F32, p);
    else if (p->type == QUANT_F16)
        multiply_type(QUANT_F16, p);
    else if (p->type == QUANT_BF16)
        multiply_type(QUANT_BF16, p);
    else
        multiply_type(QUANT_F8_E4M3, p);
}

void IN_VARIANT(install_floats)(kernels *k)
{
    k->multiply_floats = multiply_floats;
}
