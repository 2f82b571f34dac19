/* The delta rule's matrix state: a sweep for one row, and the chunked form for several. */
#include "backend/cpu/kernels/tiles.h"

enum { STATE_VECTORS = STATE_COLUMNS / LANES };

INLINE void sweep_state(const state_pass *pass, bool update, bool by_line, bool read)
{
    enum { AHEAD = 16 * STATE_COLUMNS };
    state_pass p = *pass;
    vfloat change[STATE_VECTORS] = {0}, by_key[STATE_VECTORS] = {0}, by_query[STATE_VECTORS] = {0};
    UNROLLED_FOR (int v = 0; v < STATE_VECTORS; v++)
        if (update)
            change[v] = load(p.update.change + v * LANES);
    for (size_t k = 0; k < (size_t)p.key_size; k++) {
        UNROLLED_FOR (int v = 0; v < STATE_VECTORS; v++) {
            size_t at = k * STATE_COLUMNS + (size_t)v * LANES;
            if (v * VECTOR_BYTES % ALIGNMENT == 0)
                prefetch(p.from + at, AHEAD * sizeof(float));
            vfloat state = load(p.from + at);
            if (update) {
                state = fmadd(splat(p.update.key[k]), change[v],
                              state * (by_line ? p.update.line_decays[k] : p.update.decay));
                store(p.to + at, state);
            }
            if (read) {
                by_key[v] = fmadd(state, splat(p.key[k]), by_key[v]);
                by_query[v] = fmadd(state, splat(p.query[k]), by_query[v]);
            }
        }
    }
    if (!read)
        return;
    UNROLLED_FOR (int v = 0; v < STATE_VECTORS; v++) {
        vfloat due = fmadd(by_key[v], splat(-p.factors.decay), load(p.values + v * LANES)) * p.factors.beta;
        store(p.change + v * LANES, due);
        store(p.values + v * LANES, fmadd(due, splat(p.factors.overlap), by_query[v] * p.factors.decay));
    }
}

static void pass_state(const state_pass *p)
{
    if (p->update.line_decays && p->key)
        sweep_state(p, true, true, true);
    else if (p->update.line_decays)
        sweep_state(p, true, true, false);
    else if (p->update.key && p->key)
        sweep_state(p, true, false, true);
    else if (p->update.key)
        sweep_state(p, true, false, false);
    else if (p->key)
        sweep_state(p, false, false, true);
}

/* ---- Chunks. With S the state before the chunk, G(t) the product of the decays up to row t, and G(t, s) that of the
 * decays after row s up to t:
 *
 *   change(t) = beta(t) * (value(t) - G(t) S'key(t) - the sum over s < t of G(t, s) (key(t) . key(s)) change(s))
 *   result(t) = G(t) S'query(t) + the sum over s <= t of G(t, s) (query(t) . key(s)) change(s)
 *
 * That takes three multiply-adds for each row and number of the state where a sweep takes four, and an eighth of the
 * stores. Decays are only ever multiplied, so they may be zero. Where each line of the state has its own, G is a
 * vector, which multiplies the keys and queries before the products instead of their results. ---- */

typedef struct chunk_factors {
    alignas(
        ALIGNMENT) float overlaps[2 * CHUNK_ROWS][CHUNK_ROWS]; /* each key, then each query, with key s, by G(t, s) */
    float since_start[CHUNK_ROWS], until_end[CHUNK_ROWS];      /* G(t), and G(last, t) */
    float keep[STATE_COLUMNS];                                 /* G(last) */
} chunk_factors;

static void find_overlaps(const state_chunk *c, float *overlaps)
{
    size_t stride = ROUND_UP((size_t)c->key_size, GRAIN);
    for (int first = 0; first < 2 * CHUNK_ROWS * CHUNK_ROWS; first += LANES) {
        const float *rows = c->keys + (size_t)(first / CHUNK_ROWS) * stride;
        const float *keys = c->keys + (size_t)(first % CHUNK_ROWS) * stride;
        vfloat sums[LANES] = {0};
        for (size_t k = 0; k < stride; k += LANES)
            UNROLLED_FOR (size_t i = 0; i < LANES; i++)
                sums[i] =
                    fmadd(load(rows + i / CHUNK_ROWS * stride + k), load(keys + i % CHUNK_ROWS * stride + k), sums[i]);
        store(overlaps + first, sum_each(sums));
    }
}

static void find_factors(const state_chunk *c, chunk_factors *f)
{
    find_overlaps(c, (float *)f->overlaps);
    float total = 1;
    for (int t = 0; t < CHUNK_ROWS; t++) {
        f->since_start[t] = total *= c->factors[t].decay;
        f->until_end[t] = 1;
        for (int s = 0; s < t; s++) {
            f->until_end[s] *= c->factors[t].decay;
            f->overlaps[t][s] *= f->until_end[s];
            f->overlaps[CHUNK_ROWS + t][s] *= f->until_end[s];
        }
    }
    for (int i = 0; i < STATE_COLUMNS; i++)
        f->keep[i] = total;
}

/* Fills the scratch with G(t) key(t) and G(t) query(t) for each row, then with G(last, t) key(t), and last with
 * G(last). On the way, `aged` has G(t, s) key(s) for each s up to t. */
static void find_line_factors(const state_chunk *c, chunk_factors *f)
{
    size_t stride = ROUND_UP((size_t)c->key_size, GRAIN), half = CHUNK_ROWS * stride;
    float *aged = c->scratch + 2 * half, *total = aged + half;
    UNROLLED_FOR (size_t t = 0; t < CHUNK_ROWS; t++) {
        vfloat sums[2 * CHUNK_ROWS] = {0};
        for (size_t k = 0, at = t * stride; k < stride; k += LANES, at += LANES) {
            vfloat decay = load(c->line_decays + at), key = load(c->keys + at), query = load(c->keys + half + at);
            vfloat since_start = (t ? load(total + k) : splat(1)) * decay;
            store(total + k, since_start);
            store(c->scratch + at, key * since_start);
            store(c->scratch + half + at, query * since_start);
            UNROLLED_FOR (size_t s = 0; s <= t; s++) {
                vfloat older = key;
                if (s < t)
                    older = load(aged + s * stride + k) * decay;
                store(aged + s * stride + k, older);
                sums[s] = fmadd(key, older, sums[s]);
                sums[CHUNK_ROWS + s] = fmadd(query, older, sums[CHUNK_ROWS + s]);
            }
        }
        float both[2 * CHUNK_ROWS];
        UNROLLED_FOR (int i = 0; i < 2 * CHUNK_ROWS; i += LANES)
            store(both + i, sum_each(sums + i));
        memcpy(f->overlaps[t], both, sizeof f->overlaps[t]);
        memcpy(f->overlaps[CHUNK_ROWS + t], both + CHUNK_ROWS, sizeof f->overlaps[t]);
        f->since_start[t] = f->until_end[t] = 1;
    }
}

/* For one vector of columns. `seen` is S'key and S'query, and its first half becomes the changes as they stand at the
 * chunk's end. */
INLINE void solve_changes(const state_chunk *c, const chunk_factors *f, float *seen, float *values)
{
    vfloat changes[CHUNK_ROWS];
    UNROLLED_FOR (int t = 0; t < CHUNK_ROWS; t++, values += c->columns, seen += STATE_COLUMNS) {
        vfloat expected = load(seen) * f->since_start[t];
        vfloat result = load(seen + CHUNK_ROWS * STATE_COLUMNS) * f->since_start[t];
        UNROLLED_FOR (int s = 0; s < t; s++)
            expected = fmadd(changes[s], splat(f->overlaps[t][s]), expected);
        changes[t] = (load(values) - expected) * c->factors[t].beta;
        UNROLLED_FOR (int s = 0; s <= t; s++)
            result = fmadd(changes[s], splat(f->overlaps[CHUNK_ROWS + t][s]), result);
        store(values, result);
        store(seen, changes[t] * f->until_end[t]);
    }
}

/* Spread over the tiles, since a core can wait for only a dozen or two lines at once. */
INLINE void ask_for_next(const state_chunk *c, int *asked, int count)
{
    for (; count > 0 && *asked < c->later_count; count--)
        ask_for(c->later[(*asked)++]);
}

INLINE void read_state(const state_chunk *c, tile t, int *asked)
{
    _Static_assert(2 * CHUNK_ROWS == 6 + 5 + 5, "three tiles take the keys and queries");
    ask_for_next(c, asked, 2);
    multiply_tile(t, 0, 6, 2);
    for (int first = 6; first < 2 * CHUNK_ROWS; first += 5) {
        ask_for_next(c, asked, 2);
        multiply_tile(t, first, 5, 2);
    }
}

INLINE void update_state(const state_chunk *c, tile t, int *asked)
{
    int k = 0;
    for (; k + 6 <= c->key_size; k += 6) {
        ask_for_next(c, asked, k % 24 == 0);
        multiply_tile(t, k, 6, 2);
    }
    for (; k < c->key_size; k++)
        multiply_tile(t, k, 1, 2);
}

INLINE void advance_chunk(const state_chunk *c, bool by_line)
{
    chunk_factors f;
    (by_line ? find_line_factors : find_factors)(c, &f);
    size_t stride = ROUND_UP((size_t)c->key_size, GRAIN), half = CHUNK_ROWS * stride;
    const float *readers = by_line ? c->scratch : c->keys, *writers = by_line ? c->scratch + 2 * half : c->keys;
    const float *keep = by_line ? NULL : f.keep, *row_keep = by_line ? writers + half : NULL;
    int asked = 0;
    for (int column = 0; column < c->columns; column += STATE_COLUMNS) {
        alignas(ALIGNMENT) float seen[2 * CHUNK_ROWS * STATE_COLUMNS];
        float *state = c->state + (size_t)column * (size_t)c->key_size;
        for (int i = 0; i < STATE_COLUMNS; i += 2 * LANES)
            read_state(c, (tile){readers, stride, 1, state + i, seen + i, STATE_COLUMNS, c->key_size}, &asked);
        for (int i = 0; i < STATE_COLUMNS; i += LANES)
            solve_changes(c, &f, seen + i, c->values + column + i);
        for (int i = 0; i < STATE_COLUMNS; i += 2 * LANES)
            update_state(
                c,
                (tile){writers, 1, stride, seen + i, state + i, STATE_COLUMNS, CHUNK_ROWS, keep, .row_keep = row_keep},
                &asked);
    }
}

static void pass_chunk(const state_chunk *c)
{
    if (c->line_decays)
        advance_chunk(c, true);
    else
        advance_chunk(c, false);
}

void IN_VARIANT(install_state)(kernels *k)
{
    k->pass_state = pass_state;
    k->pass_chunk = pass_chunk;
}
