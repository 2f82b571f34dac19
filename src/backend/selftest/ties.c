/* A row is near a tie if the reference chooses other experts or blocks for it when its inputs are shaken by more than a
 * backend's error. */
#include "backend/selftest/judge.h"
#include "backend/selftest/player.h"

#include <math.h>

enum { SHAKES = 12, MOST_DRAWS = 250 };

typedef struct probe {
    trial *trial;
    player *player;
    int port, width, choices; /* of the result, which begins with the choices */
    float jitter;
    outcome steady[MAX_TURNS];
    bool *shaky[MAX_TURNS]; /* for each row */
} probe;

/* Shakes come in pairs, one the opposite of the other. */
static bool shake(probe *search, int number)
{
    play_options options = {.jitter = number % 2 ? search->jitter : -search->jitter,
                            .jitter_seed = (uint64_t)number / 2};
    player_rewind(search->player);
    for (int i = 0; i < search->trial->turn_count; i++) {
        outcome shaken;
        if (!player_run(search->player, &search->trial->turns[i], options, &shaken))
            return false;
        const float *a = shaken.outputs[search->port], *b = search->steady[i].outputs[search->port];
        for (int r = 0; r < shaken.rows; r++)
            for (int at = search->width * r; at < search->width * r + search->choices; at++)
                search->shaky[i][r] |= a[at] != b[at];
    }
    return true;
}

static bool redraw_shaky_rows(probe *search, int *count)
{
    trial *t = search->trial;
    player_rewind(search->player);
    for (int i = 0; i < t->turn_count; i++)
        if (!player_run(search->player, &t->turns[i], (play_options){0}, &search->steady[i]))
            return false;
    for (int number = 0; number < SHAKES; number++)
        if (!shake(search, number))
            return false;
    *count = 0;
    for (int i = 0; i < t->turn_count; i++) {
        for (int r = 0; r < search->steady[i].rows; r++) {
            *count += search->shaky[i][r];
            t->turns[i].draws[r] += search->shaky[i][r];
            search->shaky[i][r] = false;
        }
    }
    return true;
}

/* `part` ends with the step that chooses. */
static bool settle_choices(trial *t, const plan *part)
{
    const step *last = &part->steps[part->step_count - 1];
    probe search = {.trial = t, .width = last->out.width, .jitter = 2 * sqrtf((float)judge_bound(t, part))};
    search.choices = last->kind == STEP_ROUTE ? last->route.used : last->select.count;
    t->shakes_first_input = last->kind == STEP_SELECT;
    while (part->outputs[search.port].id != last->out.id)
        search.port++;
    for (int i = 0; i < t->turn_count; i++) {
        size_t rows = (size_t)turn_row_count(&t->turns[i]);
        t->turns[i].draws = arena_alloc(&t->memory, rows, sizeof *t->turns[i].draws);
        search.shaky[i] = arena_alloc(&t->memory, rows, sizeof *search.shaky[i]);
        if (!t->turns[i].draws || !search.shaky[i])
            return FAIL_NO_MEMORY(&t->err);
    }
    search.player = player_open(t, part, t->reference);
    bool running = search.player != NULL;
    int shaky = 1;
    for (int round = 0; running && shaky && round < MOST_DRAWS; round++)
        running = redraw_shaky_rows(&search, &shaky);
    player_close(search.player);
    return running && (!shaky || FAIL(&t->err, HEARTH_INVALID, "found no inputs without near ties: try another seed"));
}

/* A case's route steps all choose alike, and run on every row. A select step has its queries, and no keys, in the first
 * input: a new key would unsettle all later rows. */
bool judge_avoid_near_ties(trial *t, const plan *p)
{
    for (int i = 0; i < p->step_count; i++) {
        if (p->steps[i].kind != STEP_ROUTE && p->steps[i].kind != STEP_SELECT)
            continue;
        const plan *part = plan_part(p, 0, i + 1, &t->memory, &t->err);
        return part && settle_choices(t, part);
    }
    return true;
}
