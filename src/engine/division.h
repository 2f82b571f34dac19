/* A model on several devices, of one machine or of many. Each device gets a *share*, a run of layers, and each share is
 * placed as a model on one device is: with tiers for its experts, or with its first layers on its machine's CPU.
 *
 * With a cluster all ranks make these calls together, and all fail if one does. `failure` is NULL, or what has failed
 * on this rank since the last such call; the other arguments are then not read. */
#pragma once

#include "cluster/cluster.h"
#include "engine/placement.h"
#include "engine/split.h"
#include "state/fingerprint.h"

typedef struct division division;

/* What -ts asks for: a number for each device, through all ranks in order. With none, shares follow memory. */
typedef struct proportions {
    int count;
    double each[MAX_SHARES];
} proportions;

/* All is borrowed. */
typedef struct division_wish {
    placement_wish model; /* as for one device, which is not read */
    backend *const *devices;
    int device_count;
    proportions asked;
    bool must_fit;
    fingerprint file, plan; /* which all ranks must have in common */
} division_wish;

/* Fills a zeroed placement with this rank's stages and memory; on rank 0, the others' stages follow. It is borrowed
 * from the result. */
division *division_open(cluster *ranks, const error *failure, const division_wish *wish, placement *where, error *err);
void division_close(division *d);

/* The same choices for another plan of the same shapes. Only this rank takes part. */
bool division_rearrange(division *d, const plan *whole, placement *where, error *err);

/* What the other ranks' devices hold; NULL past the last. */
const hearth_memory *division_remote_memory(const division *d, int index);

/* All the steps of one rank. */
step_range division_steps(const division *d, int rank);
