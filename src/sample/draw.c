/* Gumbel noise is -log(wait), with an exponential wait for each token. The waits are made from the top down: first the
 * least of all, then the least of each block of tokens, then the others. The least of n waits is a wait / n, any of
 * them is as likely to be it, and each of the others is that much more than a fresh wait. So they are independent,
 * yet one number bounds the noise of a whole block, or of all the tokens that were never seen. */
#include "sample/draw.h"

#include "base/random.h"

#include <string.h>

#define LN_2 0.6931471805599453

enum { BLOCK_BITS = 6 };
_Static_assert(1 << BLOCK_BITS == CHOICE_BLOCK, "a block of noise is a block of choices");

typedef struct race {
    uint64_t block_key, token_key;
    int quickest_block;
    double least_wait;
    double largest, temperature; /* a score is (logit - largest) / temperature + noise */
    float least, most;           /* of the logits that take part */
    const outsiders *others;     /* if it is they who run */
    double high_score;           /* that a token has to pass to be noticed: the best score less `slack` */
    double slack, second_score;
    int32_t winner;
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

/* At least -log(wait_for(bits)), at little cost: read as an integer, a double is a little below its logarithm. */
static double noise_bound(uint64_t bits)
{
    double scaled = (double)(int64_t)(bits >> 11);
    int64_t pattern;
    memcpy(&pattern, &scaled, sizeof pattern);
    return (1023 + 53 - (double)pattern * 0x1p-52) * LN_2;
}

static double base_score(const race *r, float logit)
{
    return (logit - r->largest) / r->temperature;
}

/* No token of the block can win with a smaller logit. */
static inline float least_hopeful(const race *r, int block)
{
    if (block == r->quickest_block)
        return r->least;
    double most_noise = noise_bound(bits_for(r->block_key, block)) + BLOCK_BITS * LN_2;
    return (float)MAX(r->largest + (r->high_score - most_noise) * r->temperature, r->least);
}

static bool takes_part(const race *r, int32_t token)
{
    for (int i = 0; r->others && i < r->others->known_count; i++)
        if (r->others->known[i].id == token)
            return false;
    return true;
}

static void notice(race *r, int32_t token, double score)
{
    double best = r->winner < 0 ? r->high_score : r->high_score + r->slack;
    r->second_score = MAX(r->second_score, MIN(score, best));
    if (score > best) {
        r->high_score = score - r->slack;
        r->winner = token;
    }
}

/* Runs neighbouring tokens of one block. */
static void run_tokens(race *r, const float *logits, int32_t first, int count)
{
    int block = first / CHOICE_BLOCK;
    uint64_t block_bits = bits_for(r->block_key, block);
    double block_wait = r->least_wait + (block == r->quickest_block ? 0 : wait_for(block_bits) / CHOICE_BLOCK);
    double most_noise = -log(block_wait);
    for (int32_t token = first; token < first + count; token++) {
        float logit = logits[token - first];
        double score = base_score(r, logit);
        if (logit < r->least || score + most_noise <= r->high_score)
            continue;
        uint64_t bits = bits_for(r->token_key, token);
        if ((uint64_t)token % CHOICE_BLOCK == block_bits % CHOICE_BLOCK)
            score += most_noise;
        else if (score + noise_bound(bits) > r->high_score)
            score -= log(block_wait + wait_for(bits));
        else
            continue;
        if (score > r->high_score && takes_part(r, token))
            notice(r, token, score);
    }
}

/* A block whose bits are above this has too little noise for any logit. */
static uint64_t most_hopeful_bits(const race *r)
{
    double most_wait = CHOICE_BLOCK * exp(base_score(r, r->most) - r->high_score + 1e-9);
    return most_wait < 1 ? (uint64_t)(most_wait * 0x1p64) | 0xfff : UINT64_MAX;
}

/* The block with the most noise goes first, so that a high score soon rules out most others. */
WIDE static void run_blocks(race *r, const float *logits, int count)
{
    int quickest = r->quickest_block * CHOICE_BLOCK;
    run_tokens(r, logits + quickest, quickest, MIN(CHOICE_BLOCK, count - quickest));
    uint64_t most_bits = most_hopeful_bits(r);
    for (int first = 0; first < count; first += CHOICE_BLOCK) {
        if (bits_for(r->block_key, first / CHOICE_BLOCK) > most_bits)
            continue;
        float least = least_hopeful(r, first / CHOICE_BLOCK);
        const float *block = logits + first;
        int hopeful = count - first < CHOICE_BLOCK;
        if (!hopeful)
            for (int i = 0; i < CHOICE_BLOCK; i++)
                hopeful += block[i] >= least;
        if (!hopeful)
            continue;
        run_tokens(r, block, first, MIN(CHOICE_BLOCK, count - first));
        most_bits = most_hopeful_bits(r);
    }
}

static race run_choices(choices *c, float temperature, uint64_t key, double slack)
{
    int blocks = DIVIDE_UP(c->vocabulary, CHOICE_BLOCK);
    race r = {
        .largest = choices_largest(c), .temperature = temperature, .least = -LOGIT_LIMIT, .high_score = -INFINITY};
    r.most = c->largest;
    r.slack = slack;
    r.second_score = -INFINITY;
    r.block_key = random_bits(&key);
    r.token_key = random_bits(&key);
    r.quickest_block = (int)(random_unit(&key) * blocks);
    r.least_wait = wait_for(bits_for(key, 0)) / (blocks * CHOICE_BLOCK);
    if (c->is_whole)
        run_blocks(&r, c->logits, c->count);
    for (int entry = 0; !c->is_whole && entry < c->count; entry++)
        if (c->logits[entry] >= least_hopeful(&r, c->ids[entry] / CHOICE_BLOCK))
            run_tokens(&r, &c->logits[entry], c->ids[entry], 1);
    return r;
}

int draw_entry(choices *c, float temperature, uint64_t key)
{
    if (c->count == 1 && choices_are_exact(c))
        return 0;
    race r = run_choices(c, temperature, key, 0);
    int entry = c->is_whole ? r.winner : 0;
    while (choice_at(c, entry).id != r.winner)
        entry++;
    if (!ranks_ahead(choice_at(c, entry), c->doubt))
        return DRAW_DOUBTFUL;
    return base_score(&r, c->unseen.logit) - log(r.least_wait) < r.high_score ? entry : DRAW_OPEN;
}

double draw_lead(choices *c, float temperature, uint64_t key, double most)
{
    race r = run_choices(c, temperature, key, most);
    return MIN(r.high_score + most - r.second_score, most);
}

/* The model's logit that would come to `logit`, erring to the side that `sign` gives. */
static double undo_samplers(const outsiders *others, float logit, int sign)
{
    double lifted = (double)logit * others->divisor;
    return lifted - others->lift + sign * 1e-5 * (fabs(lifted) + others->lift);
}

int32_t draw_challenger(choices *c, float temperature, uint64_t key, outsiders *others)
{
    race r = run_choices(c, temperature, key, 0);
    r.high_score -= 1e-4;
    r.largest = undo_samplers(others, c->largest, -1);
    if (others->ceiling != 0 && others->largest == r.largest && others->ceiling <= r.high_score)
        return -1;
    r.others = others;
    r.winner = -1;
    r.slack = 0.01;
    r.second_score = -INFINITY;
    r.temperature *= others->divisor;
    r.least = (float)undo_samplers(others, MAX(c->floor, -LOGIT_LIMIT), -1);
    r.most = (float)undo_samplers(others, c->unseen.logit, 1);
    run_blocks(&r, others->logits, c->vocabulary);
    others->largest = r.largest;
    others->ceiling = MAX(r.second_score, r.high_score);
    return r.winner;
}
