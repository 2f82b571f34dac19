#include "backend/selftest/scripts.h"

/* Takes back each number of rows that can be. */
static void add_drafts(trial *t)
{
    trial_turn(t, &(turn){{{0, 4, .tentative = 4, .rejected = 4}}});
    for (int rejected = 0; rejected <= MAX_TENTATIVE; rejected++) {
        int count = MIN(rejected + 1 + rejected % 3, MAX_TENTATIVE);
        trial_turn(t, &(turn){{{0, count, .tentative = count, .rejected = rejected}}});
    }
    trial_turn(t, &(turn){{{0, 70, .tentative = MAX_TENTATIVE, .rejected = MAX_TENTATIVE}}});
    trial_turn(t, &(turn){{{0, 2, .tentative = 2}}});
    trial_rows(t, 40);
}

void add_script(trial *t, script kind)
{
    static const int lengths[] = {1, 2, 3, 8, 9, 16, 17, 70, 1};
    switch (kind) {
    case HISTORY:
        trial_history(t);
        break;
    case LENGTHS:
        for (size_t i = 0; i < COUNT_OF(lengths); i++)
            trial_rows(t, lengths[i]);
        break;
    case PROMPT:
        trial_rows(t, 301);
        trial_rows(t, 1);
        break;
    case DRAFTS:
        add_drafts(t);
        break;
    case CROWD:
        trial_crowd(t);
        break;
    case STALE:
        trial_turn(t, &(turn){{{0, 30, .tentative = 5}, {1, 30}}, .spoiled = true});
        trial_turn(t, &(turn){{{.count = 1, .restart = true}}});
        trial_turn(t, &(turn){{{0, 2}, {1, 40, .restart = true}}});
        break;
    case HANDED:
        trial_handovers(t);
        break;
    case EXACT:
        trial_exact_rows(t);
        break;
    }
}

const char *script_prefix(script kind)
{
    return kind == EXACT ? "exact/" : "";
}

const char *script_name(script kind)
{
    static const char *const names[] = {"history", "lengths",   "prompt", "drafts",
                                        "crowd",   "stale-nan", "stored", "drafts"};
    return names[kind];
}
