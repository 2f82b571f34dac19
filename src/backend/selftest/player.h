/* Runs a trial's turns on one backend, keeping the lengths and page tables that an engine would. */
#pragma once

#include "backend/selftest/trial.h"

typedef struct player player;

/* One run's results, in the player's memory. */
typedef struct outcome {
    int rows, wanted;
    const row *asked; /* the batch's rows */
    float *outputs[MAX_PORTS];
    candidate *candidates;
} outcome;

typedef struct play_options {
    int pick;
    float jitter; /* each input is moved by this share of itself, up or down as `jitter_seed` says */
    uint64_t jitter_seed;
} play_options;

/* Errors go to the trial's. */
player *player_open(trial *t, const plan *p, backend *b);
void player_close(player *pl);
bool player_run(player *pl, const turn *next, play_options options, outcome *out);

/* One row of the output, after a run with `pick`. */
const float *player_read_output(player *pl, int wanted_row);

/* Copies all caches to a player of the same trial, whose sequences have nothing to replay. */
bool player_hand_over(player *from, player *to);

/* Every sequence starts again with the next run. */
void player_rewind(player *pl);

int turn_piece_count(const turn *next);
int turn_row_count(const turn *next);
