/* Decides whether a backend passes a trial. */
#pragma once

#include "backend/selftest/trial.h"

/* Fills in the result's error and bound. If false, the trial's error says why. */
bool judge_trial(trial *t, const plan *p, selftest_result *result);

/* The normalized squared error that a run of this plan may have on the tested backend. */
double judge_bound(const trial *t, const plan *p);

/* Draws inputs again until no row's choice of experts or blocks is so close to a tie that a permitted error could turn
 * it. */
bool judge_avoid_near_ties(trial *t, const plan *p);
