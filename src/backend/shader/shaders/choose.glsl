/* Chooses one row's experts from its logits. The whole workgroup takes part, and needs no subgroup operations:
 * the best of each of 32 sets of experts give a bound, and the few that reach it count who is ahead of them. */

CONSTANT(CONSTANT_GROUPS, GROUPS);
CONSTANT(CONSTANT_GROUPS_USED, GROUPS_USED);
READS(SLOT_CHOICE_BIAS, float, choice_biases);
READS(SLOT_EXPERT_SCALE, float, expert_scales);

const int SETS = 32, ROOM = WITH(CHOOSING) ? EXPERTS : 1;

/* A softmax that is renormalized needs only the logits of the chosen. */
const bool SCORES_ALL = (OPTIONS & (WITH_SIGMOID | WITH_CHOICE_BIAS | WITH_RENORMALIZING)) != WITH_RENORMALIZING;

shared float scores[ROOM];
shared uint keys[ROOM], finalists[ROOM], group_keys[GROUPS + 1], set_keys[SETS];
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
    return key > other_key || (key == other_key && id < other_id);
}

void rate_experts(int first)
{
    float top = -3e38, sum = 0;
    if (!WITH(SIGMOID) && SCORES_ALL) {
        for (int e = THREAD; e < EXPERTS; e += THREADS)
            top = max(top, routes[first + e]);
        top = team_max(top, THREADS);
        for (int e = THREAD; e < EXPERTS; e += THREADS)
            sum += exp(routes[first + e] - top);
        sum = team_sum(sum, THREADS);
    }
    for (int e = THREAD; e < EXPERTS; e += THREADS) {
        float logit = routes[first + e];
        precise float score = WITH(SIGMOID) ? sigmoid(logit) : SCORES_ALL ? exp(logit - top) / sum : logit;
        precise float rating =
            WITH(CHOICE_BIAS) ? score + choice_biases[e] : WITH(SIGMOID) && GROUPS > 0 ? score : logit;
        scores[e] = score;
        keys[e] = key_of(rating);
    }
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
        for (int first = 0; first < EXPERTS; first += SETS)
            best = max(best, first + THREAD < EXPERTS ? keys[first + THREAD] : 0);
        set_keys[THREAD] = best;
    }
    barrier();
    if (THREAD < SETS) {
        int ahead = 0;
        for (int s = 0; s < SETS; s++)
            ahead += int(is_ahead(set_keys[s], s, best, THREAD));
        if (ahead == USED - 1)
            least_key = best;
    }
    barrier();
    for (int e = THREAD; e < EXPERTS; e += THREADS)
        if (keys[e] >= least_key)
            finalists[atomicAdd(finalist_count, 1)] = e;
    barrier();
}

/* Fills `chosen` from the logits at `first`, and ends with a barrier. */
void choose_experts(int first)
{
    rate_experts(first);
    if (GROUPS > 0)
        rule_out_groups();
    find_finalists();
    for (uint i = THREAD; i < finalist_count; i += THREADS) {
        uint own = finalists[i], ahead = 0;
        for (uint other = 0; other < finalist_count; other++)
            ahead += uint(is_ahead(keys[finalists[other]], finalists[other], keys[own], own));
        if (ahead < USED)
            chosen[ahead] = int(own);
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
    for (int i = 0; i < USED; i++)
        sum += chosen_score(i);
    if (WITH(RENORMALIZING))
        share /= sum;
    if (WITH(EXPERT_SCALE))
        share *= expert_scales[chosen[THREAD]];
    outputs[first + THREAD] = float(chosen[THREAD]);
    outputs[first + USED + THREAD] = share;
}
