/* Gumbel noise is -log(wait), with an exponential wait for each token. The waits are made from the top down: first the
 * least of all, then the least of each block of tokens, then the others. The least of n waits is a wait / n, any of
 * them is as likely to be it, and each of the others is that much more than a fresh wait. So they are independent,
 * yet one number bounds the noise of a whole block, or of all the tokens that were never seen. */
#include "sample/draw.h"

#include "base/random.h"

#define LN_2 0.6931471805599453

enum { BLOCK_BITS = 6 };
_Static_assert(1 << BLOCK_BITS == CHOICE_BLOCK, "a block of noise is a block of choices");

typedef struct race {
    uint64_t block_key, token_key;
    int quickest_block;
    double least_wait;
    double largest, temperature;
    double high_score;
    int winner;
} race;

static uint64_t bits_for(uint64_t key, int index)
{
    uint64_t stream = key ^ (uint64_t)index * 0xd1342543de82ef95u;
    return random_bits(&stream) | 1u << 11;
}

/* Takes the upper 53 bits. */
static double wait_for(uint64_t bits)
{
    return -log1p(-(double)(bits >> 11) * 0x1p-53);
}

/* At least -log(wait_for(bits)), at no cost. */
static double noise_bound(uint64_t bits)
{
    return (__builtin_clzll(bits) + 1) * LN_2;
}

static double base_score(const race *r, float logit)
{
    return (logit - r->largest) / r->temperature;
}

/* No token of the block can win with a smaller logit. */
static inline float least_hopeful(const race *r, int block)
{
    if (block == r->quickest_block)
        return -LOGIT_LIMIT;
    double most_noise = noise_bound(bits_for(r->block_key, block)) + BLOCK_BITS * LN_2;
    return (float)MAX(r->largest + (r->high_score - most_noise) * r->temperature, -LOGIT_LIMIT);
}

/* Runs neighbouring entries, whose tokens are neighbours in one block. */
static void run_entries(race *r, const choices *c, int first, int count)
{
    int32_t id = choice_at(c, first).id;
    int block = id / CHOICE_BLOCK;
    uint64_t block_bits = bits_for(r->block_key, block);
    double block_wait = r->least_wait + (block == r->quickest_block ? 0 : wait_for(block_bits) / CHOICE_BLOCK);
    double most_noise = -log(block_wait);
    for (int entry = first; entry < first + count; entry++, id++) {
        double score = base_score(r, c->logits[entry]);
        if (score + most_noise <= r->high_score)
            continue;
        uint64_t bits = bits_for(r->token_key, id);
        if ((uint64_t)id % CHOICE_BLOCK == block_bits % CHOICE_BLOCK)
            score += most_noise;
        else if (score + noise_bound(bits) > r->high_score)
            score -= log(block_wait + wait_for(bits));
        else
            continue;
        if (score > r->high_score) {
            r->high_score = score;
            r->winner = entry;
        }
    }
}

WIDE static void run_blocks(race *r, const choices *c)
{
    run_entries(r, c, r->quickest_block * CHOICE_BLOCK, CHOICE_BLOCK);
    for (int first = 0; first < c->count; first += CHOICE_BLOCK) {
        float least = least_hopeful(r, first / CHOICE_BLOCK);
        if (least > c->largest)
            continue;
        const float *logits = c->logits + first;
        int hopeful = 0;
        for (int i = 0; i < CHOICE_BLOCK; i++)
            hopeful += logits[i] >= least;
        if (hopeful)
            run_entries(r, c, first, CHOICE_BLOCK);
    }
}

int draw_entry(choices *c, float temperature, uint64_t key)
{
    if (c->count == 1 && choices_are_exact(c))
        return 0;
    int blocks = DIVIDE_UP(c->vocabulary, CHOICE_BLOCK);
    race r = {.largest = choices_largest(c), .temperature = temperature, .high_score = -INFINITY, .winner = -1};
    r.block_key = random_bits(&key);
    r.token_key = random_bits(&key);
    r.quickest_block = (int)(random_unit(&key) * blocks);
    r.least_wait = wait_for(bits_for(key, 0)) / (blocks * CHOICE_BLOCK);

    if (c->is_whole)
        run_blocks(&r, c);
    for (int entry = 0; !c->is_whole && entry < c->count; entry++)
        if (c->logits[entry] >= least_hopeful(&r, c->ids[entry] / CHOICE_BLOCK))
            run_entries(&r, c, entry, 1);

    bool is_sure = r.winner >= 0 && ranks_ahead(choice_at(c, r.winner), c->doubt) &&
                   base_score(&r, c->unseen.logit) - log(r.least_wait) < r.high_score;
    return is_sure ? r.winner : -1;
}
