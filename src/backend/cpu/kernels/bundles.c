/* Products by way of bundles of bytes in the first-level cache. Only their filling knows the weight type. */
#include "backend/cpu/kernels/integer_tiles.h"

enum { PANEL_BUNDLES = PANEL / PACKED_LINES };

typedef struct byte_tiles {
    tile_adders *narrow, *broad; /* over one bundle, and over BROAD_BUNDLES */
} byte_tiles;

#if VECTOR_BYTES == 64
enum { BROAD_BUNDLES = PANEL_BUNDLES };
#define BYTE_TILES(name, ...)                                                                                          \
    TILE_ADDERS(name, ((code_layout){0, 1, {__VA_ARGS__}}))                                                            \
    TILE_ADDERS(name##_broad, ((code_layout){0, BROAD_BUNDLES, {__VA_ARGS__}}))                                        \
    static const byte_tiles name##_bytes = {&name##_tiles, &name##_broad_tiles};
#else
enum { BROAD_BUNDLES = 1 };
#define BYTE_TILES(name, ...)                                                                                          \
    TILE_ADDERS(name, ((code_layout){0, 1, {__VA_ARGS__}}))                                                            \
    static const byte_tiles name##_bytes = {&name##_tiles, &name##_tiles};
#endif

#if DOT_IS_WIDE
BYTE_TILES(unsigned, CODES_7_BITS, false)
BYTE_TILES(unsigned_fine, CODES_7_BITS, true)
BYTE_TILES(signed, CODES_SIGNED, false)

static const byte_tiles *tiles_for(code_format f)
{
    return !has_offset(f.range) ? &signed_bytes : f.fine ? &unsigned_fine_bytes : &unsigned_bytes;
}
#else
BYTE_TILES(four_bit, CODES_4_BITS, false)
BYTE_TILES(five_bit, CODES_5_BITS, false)
BYTE_TILES(five_bit_fine, CODES_5_BITS, true)
BYTE_TILES(six_bit_fine, CODES_6_BITS, true)
BYTE_TILES(seven_bit, CODES_7_BITS, false)
BYTE_TILES(seven_bit_fine, CODES_7_BITS, true)
BYTE_TILES(signed, CODES_SIGNED, false)

static const byte_tiles *tiles_for(code_format f)
{
    static const byte_tiles *const table[][2] = {
        [CODES_4_BITS] = {&four_bit_bytes, &five_bit_fine_bytes},
        [CODES_5_BITS] = {&five_bit_bytes, &five_bit_fine_bytes},
        [CODES_6_BITS] = {&seven_bit_bytes, &six_bit_fine_bytes},
        [CODES_7_BITS] = {&seven_bit_bytes, &seven_bit_fine_bytes},
        [CODES_SIGNED] = {&signed_bytes},
    };
    return table[f.range][f.fine];
}
#endif

/* The weights of the next panel, as runs of memory that are asked for a few cache lines at a time. */
typedef struct lookahead {
    uintptr_t run;
    size_t within;
    size_t run_bytes, gap; /* from one run's start to the next */
    int lines_left;
} lookahead;

static lookahead look_past(const product *p, int n)
{
    size_t together = p->packed ? PACKED_LINES : 1, size = together * quant_bytes(p->type, PACKET_VALUES);
    size_t offset = (n + 1) * PACKET_VALUES < p->inputs ? (size_t)(n + 1) * size : PANEL * p->line_bytes;
    lookahead a = {
        .run = address_ahead(p, offset), .run_bytes = ROUND_UP(size, ALIGNMENT), .gap = together * p->line_bytes};
    a.lines_left = a.run ? (int)(a.run_bytes / ALIGNMENT * PANEL / together) : 0;
    return a;
}

INLINE void look_ahead(lookahead *a, int lines)
{
    for (; lines > 0 && a->lines_left > 0; lines--, a->lines_left--) {
        prefetch_far((const void *)a->run, a->within + ALIGNMENT - 1);
        a->within += ALIGNMENT;
        if (a->within == a->run_bytes) {
            a->within = 0;
            a->run += a->gap;
        }
    }
}

/* A panel times packet `n` of every row. Each tile asks for the packets of the next. */
static void add_panel(const product *p, tile_adders *add, const bundle *panel, int n)
{
    lookahead ahead = look_past(p, n);
    int each = DIVIDE_UP(ahead.lines_left, DIVIDE_UP(p->rows, TILE_ROWS));
    tile t = {.blocks = blocks_in(p, n), .ahead_step = ALIGNMENT};
    for (int r = 0, rows; r < p->rows; r += rows) {
        rows = next_tile_rows(p->rows - r);
        for (int i = 0, next = r + rows; i < STREAMS; i++, next++)
            t.ahead[i] = next < p->rows ? (const packet *)p->in[next] + n
                                        : (const packet *)p->in[MIN(next - p->rows, p->rows - 1)] + n + 1;
        look_ahead(&ahead, each);
        for (int line = 0; line < p->outputs; line += BROAD_BUNDLES * PACKED_LINES) {
            t.scaled_by = &panel[line / PACKED_LINES];
            t.codes = (const uint8_t *)t.scaled_by->codes;
            run_tile(add, &t, p, line, n, r, rows);
        }
    }
}

static void multiply_tiled(const product *p, const byte_tiles *tiles, bundle_filler *fill)
{
    bundle panel[PANEL_BUNDLES];
    int filled = DIVIDE_UP(p->outputs, PACKED_LINES);
    memset(panel + filled, 0, (size_t)(ROUND_UP(filled, BROAD_BUNDLES) - filled) * sizeof *panel);
    for (int n = 0; n * PACKET_VALUES < p->inputs; n++) {
        for (int i = 0; i < filled; i++)
            fill(p, i * PACKED_LINES, n, &panel[i]);
        add_panel(p, tiles->broad, panel, n);
    }
}

static void multiply_few(const product *p, const byte_tiles *tiles, bundle_filler *fill)
{
    bundle b;
    size_t packet_bytes = quant_bytes(p->type, PACKET_VALUES);
    tile t = {.codes = (const uint8_t *)b.codes, .scaled_by = &b};
    for (int line = 0; line < p->outputs; line += PACKED_LINES) {
        for (int n = 0; n * PACKET_VALUES < p->inputs; n++) {
            share ahead = share_of(p, line, n, packet_bytes);
            for (size_t i = 0; i < STREAMS; i++)
                t.ahead[i] = (const void *)(ahead.first + i * ahead.apart + ahead.piece_bytes * FILLER_EIGHTHS / 8);
            t.ahead_step = ahead.piece_bytes * (8 - FILLER_EIGHTHS) / 64;
            fill(p, line, n, &b);
            t.blocks = blocks_in(p, n);
            run_tiles(tiles->narrow, &t, p, line, n);
        }
    }
}

void IN_VARIANT(multiply_bundles)(const product *p, code_format f, bundle_filler *fill)
{
    memset(p->sums, 0, (size_t)p->rows * sizeof p->sums[0]);
    (p->tiled ? multiply_tiled : multiply_few)(p, tiles_for(f), fill);
}
