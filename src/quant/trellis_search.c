/* Viterbi's search, pruned: of the paths that meet in a state only the best goes on, and of all paths only the best few
 * dozen, each to the four codes that are nearest to the next value. The whole search would visit 65,536 states for
 * each weight.
 *
 * The tile is a ring, so the last positions must repeat the bits that the first state began with, whatever their codes
 * are. The beam widens before them, so that some path meets those codes well. */
#include "quant/trellis_search.h"

#include <math.h>
#include <stdlib.h>

enum {
    STATES = 1 << 16,
    LARGEST_CODE = 4,
    LEVELS_PER_CODE = 4, /* of a row */
    CHOICES = 4,
    NARROW = 64,
    WIDE = 768,
    MOST_PATHS = WIDE * 5 / 4,
    WIDE_STEPS = 5,
    SETTLED = 64, /* the position at which all paths must agree on the first state */
};

typedef float four_floats __attribute__((vector_size(CHOICES * sizeof(float))));
typedef int32_t four_counts __attribute__((vector_size(CHOICES * sizeof(int32_t))));

/* A *stem* is what a state hands on to the next. For each, a row of the states that can follow, by rising code. */
typedef struct successors {
    int bits, row_length; /* a row of two is given twice */
    float codes[2 * STATES];
    uint16_t states[2 * STATES];
    int levels; /* equal parts of the range of values */
    uint8_t
        skips[LEVELS_PER_CODE * STATES]; /* by level and stem: how many codes of a row come before the nearest four */
} successors;

struct trellis_book {
    trellis_form form;
    float codes[STATES];
    successors at[2]; /* even and odd positions, which differ only at a half rate */
};

typedef struct path_step {
    uint16_t state, parent;
} path_step;

struct trellis_search {
    const trellis_book *book;
    int count;   /* of paths */
    float reach; /* how much worse than the best a path could be at the last step */
    float costs[MOST_PATHS];
    uint16_t stems[MOST_PATHS];
    four_floats offers[MOST_PATHS];       /* each path's cost after each of its choices */
    uint32_t first_choice[MOST_PATHS];    /* where those stand among the successors */
    uint16_t taken[MOST_PATHS * CHOICES]; /* the offers within reach */
    uint16_t path_of_stem[STATES / 2];    /* inverted, so that 0 is none */
    path_step steps[TRELLIS_POSITIONS][MOST_PATHS];
};

static int new_bits(trellis_form form, int position)
{
    return trellis_state_end(form, position) - trellis_state_end(form, position - 1);
}

static void sort_successors(const trellis_book *book, successors *next, int bits)
{
    next->bits = bits;
    next->row_length = MAX(1 << bits, CHOICES);
    for (int stem = 0; stem < STATES >> bits; stem++) {
        float *codes = next->codes + (ptrdiff_t)stem * next->row_length;
        uint16_t *states = next->states + (ptrdiff_t)stem * next->row_length;
        for (int i = 0; i < next->row_length; i++) {
            int state = stem << bits | i % (1 << bits), at = i;
            for (; at > 0 && codes[at - 1] > book->codes[state]; at--) {
                codes[at] = codes[at - 1];
                states[at] = states[at - 1];
            }
            codes[at] = book->codes[state];
            states[at] = (uint16_t)state;
        }
    }
}

static void note_skips(successors *next)
{
    int stems = STATES >> next->bits;
    next->levels = next->row_length > CHOICES ? LEVELS_PER_CODE << next->bits : 1;
    for (int stem = 0; stem < stems; stem++) {
        const float *codes = next->codes + (ptrdiff_t)stem * next->row_length;
        for (int level = 0, skip = 0; level < next->levels; level++) {
            float x = ((float)(2 * level + 1) / (float)next->levels - 1) * LARGEST_CODE;
            while (skip + CHOICES < next->row_length && codes[skip + CHOICES] - x < x - codes[skip])
                skip++;
            next->skips[level * stems + stem] = (uint8_t)skip;
        }
    }
}

trellis_book *trellis_book_new(trellis_form form)
{
    trellis_book *book = malloc(sizeof *book);
    if (!book)
        return NULL;
    book->form = form;
    for (int state = 0; state < STATES; state++)
        book->codes[state] = f16_to_float(trellis_code(form.codebook, (uint16_t)state));
    for (int position = 0; position <= form.half_bits % 2; position++) {
        sort_successors(book, &book->at[position], new_bits(form, position));
        note_skips(&book->at[position]);
    }
    return book;
}

trellis_search *trellis_search_new(const trellis_book *book)
{
    trellis_search *s = calloc(1, sizeof *s);
    if (s)
        s->book = book;
    return s;
}

float trellis_best_size(trellis_form form)
{
    return trellis_codebook_size(form.codebook) * (1.05f - 0.02f * (float)form.half_bits);
}

static const successors *successors_at(const trellis_book *book, int position)
{
    return &book->at[position & book->form.half_bits & 1];
}

static four_floats lesser(four_floats a, four_floats b)
{
    four_counts is_a = a < b;
    return (four_floats)((is_a & (four_counts)a) | (~is_a & (four_counts)b));
}

/* Returns the least offer. */
static float make_offers(trellis_search *s, const successors *next, float x)
{
    float place = MIN(MAX(x / (2 * LARGEST_CODE) + 0.5f, 0), 0.9999f);
    const uint8_t *skips = next->skips + (size_t)(place * (float)next->levels) * (STATES >> next->bits);
    uint32_t length = (uint32_t)next->row_length;
    int count = s->count;
    for (int path = 0; path < count; path++)
        s->first_choice[path] = s->stems[path] * length + skips[s->stems[path]];
    four_floats least = {INFINITY, INFINITY, INFINITY, INFINITY};
    for (int path = 0; path < count; path++) {
        four_floats codes;
        memcpy(&codes, next->codes + s->first_choice[path], sizeof codes);
        s->offers[path] = s->costs[path] + (codes - x) * (codes - x);
        least = lesser(least, s->offers[path]);
    }
    return MIN(MIN(least[0], least[1]), MIN(least[2], least[3]));
}

/* A cost that about `wanted` offers do not exceed. */
static float find_limit(trellis_search *s, float least, int wanted)
{
    if (s->count * CHOICES <= wanted)
        return INFINITY;
    float too_short = 0, too_long = 0;
    for (int tries = 0; tries < 20; tries++) {
        four_counts within = {0};
        for (int path = 0; path < s->count; path++)
            within -= s->offers[path] <= least + s->reach;
        int count = within[0] + within[1] + within[2] + within[3];
        if (count * 4 >= wanted * 3 && count * 4 <= wanted * 5)
            break;
        *(count < wanted ? &too_short : &too_long) = s->reach;
        s->reach = too_long == 0 ? s->reach * 1.4f : too_short == 0 ? s->reach * 0.7f : (too_short + too_long) / 2;
    }
    s->reach = fminf(fmaxf(s->reach, 1e-7f), 1e3f);
    return least + s->reach;
}

static void advance(trellis_search *s, int position, float x, int wanted)
{
    const successors *next = successors_at(s->book, position);
    float least = make_offers(s, next, x), limit = find_limit(s, least, wanted);
    uint16_t *taken = s->taken;
    int count = 0;
    const float *offers = (const float *)s->offers;
#pragma GCC unroll 4
    for (int offer = 0; offer < s->count * CHOICES; offer++) {
        taken[count] = (uint16_t)offer;
        count += offers[offer] <= limit;
    }
    int stem_mask = (STATES >> successors_at(s->book, position + 1)->bits) - 1, paths = 0;
    for (int i = 0; i < count && paths < MOST_PATHS; i++) {
        int parent = taken[i] / CHOICES, choice = taken[i] % CHOICES;
        uint16_t state = next->states[s->first_choice[parent] + (uint32_t)choice], stem = (uint16_t)(state & stem_mask);
        float cost = offers[taken[i]] - least;
        int path = (uint16_t)~s->path_of_stem[stem];
        if (path >= paths)
            path = paths++;
        else if (s->costs[path] <= cost)
            continue;
        s->path_of_stem[stem] = (uint16_t)~path;
        s->stems[path] = stem;
        s->costs[path] = cost;
        s->steps[position][path] = (path_step){state, (uint16_t)parent};
    }
    for (int path = 0; path < paths; path++)
        s->path_of_stem[s->stems[path]] = 0;
    s->count = paths;
}

static void trace(const trellis_search *s, int position, int path, uint16_t *states)
{
    for (; position >= 0; path = s->steps[position--][path].parent)
        states[position] = s->steps[position][path].state;
}

/* Drops the paths that begin otherwise than the best, and returns its first state. */
static uint16_t settle_start(trellis_search *s, int position)
{
    int best = 0, kept = 0;
    for (int path = 1; path < s->count; path++)
        best = s->costs[path] < s->costs[best] ? path : best;
    uint16_t states[SETTLED + 1];
    trace(s, position, best, states);
    uint16_t start = states[0];
    for (int path = 0; path < s->count; path++) {
        trace(s, position, path, states);
        if (states[0] == start) {
            s->costs[kept] = s->costs[path];
            s->stems[kept] = s->stems[path];
            s->steps[position][kept++] = s->steps[position][path];
        }
    }
    s->count = kept;
    return start;
}

/* Tries each path with each choice of the bits that are still free at `first`, and traces the best. */
static void close_ring(const trellis_search *s, int first, uint32_t fixed, const float *values, uint16_t *states)
{
    trellis_form form = s->book->form;
    int end = trellis_state_end(form, TRELLIS_POSITIONS - 1), fixed_bits = 16 - new_bits(form, 0);
    int free_bits = end - fixed_bits - trellis_state_end(form, first - 1), best_path = 0;
    float best_cost = INFINITY;
    uint64_t best_bits = fixed;
    for (int path = 0; path < s->count; path++) {
        for (uint64_t choice = 0; choice < 1u << free_bits; choice++) {
            uint64_t bits = ((uint64_t)s->stems[path] << free_bits | choice) << fixed_bits | fixed;
            float cost = s->costs[path];
            for (int p = first; p < TRELLIS_POSITIONS && cost < best_cost; p++) {
                float miss = s->book->codes[(uint16_t)(bits >> (end - trellis_state_end(form, p)))] - values[p];
                cost += miss * miss;
            }
            if (cost < best_cost) {
                best_cost = cost;
                best_bits = bits;
                best_path = path;
            }
        }
    }
    for (int p = first; p < TRELLIS_POSITIONS; p++)
        states[p] = (uint16_t)(best_bits >> (end - trellis_state_end(form, p)));
    trace(s, first - 1, best_path, states);
}

static void pack(trellis_form form, const uint16_t *states, uint8_t *tile)
{
    uint64_t pending = 0;
    for (int p = 0, held = 0; p < TRELLIS_POSITIONS; p++) {
        int bits = new_bits(form, p);
        pending = pending << bits | (states[p] & ((1u << bits) - 1));
        held += bits;
        if (held >= 32) {
            held -= 32;
            memcpy(tile, &(uint32_t){(uint32_t)(pending >> held)}, sizeof(uint32_t));
            tile += sizeof(uint32_t);
        }
    }
}

/* An even position after `count` small values, which most codes are near to. */
static int choose_opening(const float *values, int count)
{
    int best = 0;
    float least = INFINITY;
    for (int opening = 0; opening < TRELLIS_POSITIONS; opening += 2) {
        float sum = 0;
        for (int p = opening - count; p < opening; p++)
            sum += values[p & (TRELLIS_POSITIONS - 1)] * values[p & (TRELLIS_POSITIONS - 1)];
        best = sum < least ? opening : best;
        least = MIN(least, sum);
    }
    return best;
}

static void turn_ring(const void *from, void *to, int first, size_t item_bytes)
{
    size_t front = (size_t)first * item_bytes, back = TRELLIS_POSITIONS * item_bytes - front;
    memcpy(to, (const char *)from + front, back);
    memcpy((char *)to + back, from, front);
}

void trellis_encode_tile(trellis_search *s, float values[TRELLIS_POSITIONS], void *tile)
{
    trellis_form form = s->book->form;
    int first_bits = new_bits(form, 0), closing = TRELLIS_POSITIONS - 1;
    while (trellis_state_end(form, closing - 1) > 8 * trellis_tile_bytes(form) - (16 - first_bits))
        closing--;
    s->reach = exp2f(2 - (float)form.half_bits);
    s->count = MIN(WIDE, STATES >> first_bits);
    for (int path = 0; path < s->count; path++) {
        s->costs[path] = 0;
        s->stems[path] = (uint16_t)path;
    }
    int opening = choose_opening(values, TRELLIS_POSITIONS - closing);
    float turned[TRELLIS_POSITIONS];
    turn_ring(values, turned, opening, sizeof *values);
    uint16_t start = 0, found[TRELLIS_POSITIONS], states[TRELLIS_POSITIONS];
    for (int p = 0; p < closing; p++) {
        advance(s, p, turned[p], p < closing - WIDE_STEPS ? NARROW : WIDE);
        if (p == SETTLED)
            start = settle_start(s, p);
    }
    close_ring(s, closing, (uint32_t)start >> first_bits, turned, found);
    turn_ring(found, states, TRELLIS_POSITIONS - opening, sizeof *found);
    pack(form, states, tile);
    for (int p = 0; p < TRELLIS_POSITIONS; p++)
        values[p] = s->book->codes[states[p]];
}
