/* Answers the steps' questions (`choose` in dispatch.h) by timing them on the device, and stores the answers. */
#pragma once

#include "backend/shader/dispatch.h"
#include "base/bytes.h"

typedef enum tuning_mode {
    TUNING_LARGE,   /* times a plan unless it is too small for its speed to matter */
    TUNING_ALWAYS,  /* for tests */
    TUNING_NEVER,   /* takes the first answer to every question */
    TUNING_VARIOUS, /* for tests: takes answers that look random */
} tuning_mode;

typedef struct tuning_round tuning_round;

typedef struct tuner {
    tuning_mode mode;
    char identity[96];
    bytes answers;
    tuning_round *round; /* while a program is being timed */
} tuner;

void tuner_open(tuner *t, const device_traits *traits, tuning_mode mode);
void tuner_close(tuner *t);

int tuner_answer(tuner *t, const choice *question, int step_index);

/* Times the questions of a new program that have no answer yet. Leaves anything in its caches. */
bool tuner_tune(tuner *t, program *p, error *err);

/* The tokens of a timing run stay below this. A part of a model may route by token and embed nothing. */
int tuner_vocabulary(const plan *steps);
