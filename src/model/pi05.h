/* The pi0.5 robot policy: one plan of three phases, from camera views and a prompt to a chunk of actions.
 *   vision    each view is a sequence of patches (siglip.h), which is the first input
 *   prefix    sequence 0 has the views' rows, as given ones, and then the prompt's; each sees them all
 *   denoise   it goes on with a row for each action; each sees them all. Noise is the second input
 * The output is the chunk, in the network's units. */
#pragma once

#include "model/robot.h"
#include "model/siglip.h"

enum { PI05_VISION, PI05_PREFIX, PI05_DENOISE, PI05_PHASES };

typedef struct pi05 {
    model network;
    siglip tower;
    robot robot;
    int chunk_length, denoise_steps;
    int action_width; /* of noise and of the output: the robot's values, and padding that is denoised with them */
} pi05;

bool pi05_is_in(const source *file);

/* Borrows `file`. Of the options, only the cache types and `shapes_only` count. With `makes_halves`, float
 * matrices of the tower and the action expert become F16. */
pi05 *pi05_open(source *file, const model_options *options, bool makes_halves, error *err);
void pi05_close(pi05 *p);
