/* Chooses one row's experts from its logits. The whole workgroup takes part, and needs no subgroup operations:
 * the best of each of 32 sets of experts give a bound, and the few that reach it count who is ahead of them. */

CONSTANT(CONSTANT_GROUPS, GROUPS);
CONSTANT(CONSTANT_GROUPS_USED, GROUPS_USED);
#ifdef ONLY_CHOOSES
CONSTANT(CONSTANT_ROOT_SOFTPLUS, ROOT_SOFTPLUS);
CONSTANT(CONSTANT_BY_TOKEN, BY_TOKEN);
#else
const int ROOT_SOFTPLUS = 0, BY_TOKEN = 0;
#endif
READS(SLOT_CHOICE_BIAS, float, choice_biases);
READS(SLOT_EXPERT_SCALE, float, expert_scales);

const int SETS = 32, ROOM = WITH(CHOOSING) ? EXPERTS : 1;

/* A softmax that is renormalized needs only the logits of the chosen. */
const bool SCORES_ALL =
    (OPTIONS & (WITH_SIGMOID | WITH_CHOICE_BIAS | WITH_RENORMALIZING) | ROOT_SOFTPLUS | BY_TOKEN) != WITH_RENORMALIZING;

shared float scores[ROOM];
shared uint keys[ROOM], group_keys[GROUPS + 1], set_keys[SETS];
shared uvec2 finalists[ROOM + 4]; /* a key and its expert; zeros after the last */
shared uint least_key, finalist_count;
shared int chosen[CHOICES];

/* Keeps the order of floats, and gives NaN a place. Never 0, which means "ruled out". */
uint key_of(float rating)
{
    uint bits = floatBitsToUint(rating);
    return max(bits > 0x80000000 ? ~bits : bits | 0x80000000, 1);
}

float rating_of(uint key)
{
    return uintBitsToFloat(key >= 0x80000000 ? key & 0x7fffffff : ~key);
}

bool is_ahead(uint key, uint id, uint other_key, uint other_id)
{
    bool is_tied = key == other_key, is_earlier = id < other_id;
    return is_tied ? is_earlier : key > other_key;
}

const int OWN_EXPERTS = (ROOM + THREADS - 1) / THREADS;
float own_logits[OWN_EXPERTS];

void load_logits(int first)
{
    [[unroll]] for (int i = 0; i < OWN_EXPERTS; i++)
        own_logits[i] = i * THREADS + THREAD < EXPERTS + ZERO_BITS ? routes[first + i * THREADS + THREAD] : -3e38;
}

void rate_experts()
{
    float top = -3e38, sum = 0;
    if (!WITH(SIGMOID) && ROOT_SOFTPLUS == 0 && SCORES_ALL) {
        [[unroll]] for (int i = 0; i < OWN_EXPERTS; i++)
            top = max(top, own_logits[i]);
        top = team_max(top, THREADS);
        [[unroll]] for (int i = 0; i < OWN_EXPERTS; i++)
            sum += exp(own_logits[i] - top);
        sum = team_sum(sum, THREADS);
    }
    [[unroll]] for (int i = 0; i < OWN_EXPERTS; i++) {
        int e = i * THREADS + THREAD;
        if (e >= EXPERTS)
            break;
        float logit = own_logits[i];
        precise float score = WITH(SIGMOID) ? sigmoid(logit) : SCORES_ALL ? exp(logit - top) / sum : logit;
        if (ROOT_SOFTPLUS != 0) /* the root outlasts a softplus that underflows */
            score = logit < -20.0 ? exp(0.5 * logit) : sqrt(softplus(logit));
        precise float rating =
            WITH(CHOICE_BIAS) ? score + choice_biases[e] : WITH(SIGMOID) && GROUPS > 0 ? score : logit;
        scores[e] = score;
        keys[e] = key_of(rating);
        finalists[e] = uvec2(0);
    }
    if (THREAD < 4)
        finalists[ROOM + THREAD] = uvec2(0);
    if (THREAD == 0)
        finalist_count = 0;
    barrier();
}

void rule_out_groups()
{
    int size = EXPERTS / max(GROUPS, 1);
    for (int g = THREAD; g < GROUPS; g += THREADS) {
        uint best = 0, second = 0;
        for (int e = g * size; e < (g + 1) * size; e++) {
            second = max(second, min(best, keys[e]));
            best = max(best, keys[e]);
        }
        group_keys[g] = WITH(SIGMOID) ? key_of(rating_of(best) + rating_of(second)) : best;
    }
    barrier();
    for (int e = THREAD; e < EXPERTS; e += THREADS) {
        int own = e / size, ahead = 0;
        for (int g = 0; g < GROUPS; g++)
            ahead += int(is_ahead(group_keys[g], g, group_keys[own], own));
        if (ahead >= GROUPS_USED)
            keys[e] = 0;
    }
    barrier();
}

void find_finalists()
{
    uint best = 0;
    if (THREAD < SETS) {
        [[unroll]] for (int first = 0; first < EXPERTS; first += SETS)
            best = max(best, first + SETS <= EXPERTS || first + THREAD < EXPERTS ? keys[first + THREAD] : 0);
        best = best - best % SETS + THREAD; /* no two are equal */
        set_keys[THREAD] = best;
    }
    barrier();
    if (THREAD < SETS) {
        int ahead = 0;
        LOOP(first, SETS, 8)
            [[unroll]] for (int i = 0; i < 8; i++)
                ahead += int(set_keys[first + i] > best);
        if (ahead == USED - 1)
            least_key = best - THREAD;
    }
    barrier();
    [[unroll]] for (int first = 0; first < EXPERTS; first += THREADS) {
        int e = first + THREAD;
        if (e < EXPERTS && keys[e] >= least_key)
            finalists[atomicAdd(finalist_count, 1)] = uvec2(keys[e], e);
    }
    barrier();
}

/* Fills `chosen` after load_logits, and ends with a barrier. */
void choose_experts()
{
    rate_experts();
    if (GROUPS > 0)
        rule_out_groups();
    find_finalists();
    [[unroll]] for (int before = 0; before < EXPERTS; before += THREADS) {
        if (before + THREAD >= finalist_count)
            break;
        uvec2 own = finalists[before + THREAD];
        uint ahead = 0;
        [[dont_unroll]] for (uint first = 0; first < finalist_count; first += 4 + ZERO_BITS)
            [[unroll]] for (uint n = 0; n < 4; n++)
                ahead += uint(is_ahead(finalists[first + n].x, finalists[first + n].y, own.x, own.y));
        if (ahead < USED)
            chosen[ahead] = int(own.y);
    }
    barrier();
}

float chosen_score(int choice)
{
    return SCORES_ALL ? scores[chosen[choice]] : exp(scores[chosen[choice]] - scores[chosen[0]]);
}

void write_routes(int first)
{
    if (THREAD >= USED)
        return;
    precise float sum = 1e-20, share = args.scale * chosen_score(THREAD);
    LOOP(i, USED, 1)
        sum += chosen_score(int(i));
    if (WITH(RENORMALIZING))
        share /= sum;
    if (WITH(EXPERT_SCALE))
        share *= expert_scales[chosen[THREAD]];
    outputs[first + THREAD] = float(chosen[THREAD]);
    outputs[first + USED + THREAD] = share;
}
