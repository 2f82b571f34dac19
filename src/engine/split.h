/* Where to cut a model so that each of several devices gets its share. */
#pragma once

#include "plan/backend.h"

enum { MAX_SHARES = 64 };

/* A place before a layer where a plan can be cut, or one of its ends. */
typedef struct cut_point {
    int layer, step;
    double bytes; /* of all before it: the caches, and the weights but for tables, of which a row reads one line */
    double work;  /* likewise: the bytes of weights that a row reads, with a discount on the head */
} cut_point;

typedef enum split_measure { SPLIT_BYTES, SPLIT_WORK, SPLIT_LAYERS } split_measure;

/* Lists them in order, in `memory`, and returns how many; 0 on failure. `limits` size the caches. */
int split_list_cuts(const plan *whole, int layers, const program_limits *limits, arena *memory, cut_point **cuts,
                    error *err);

/* Gives each of `count` shares at least one run of layers, in proportion to its size as far as the cuts allow.
 * Share i is from cut chosen[i] to cut chosen[i + 1]. Sizes are positive. */
bool split_choose(const cut_point *cuts, int cut_count, const double *sizes, int count, split_measure by, int *chosen,
                  error *err);
