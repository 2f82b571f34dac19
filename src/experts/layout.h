/* The shapes of a plan's routed experts. An expert's *id* counts through all layers. Layers whose experts are equally
 * large form a *size class*, and an expert fits the slots and frames of its own class and of every later one.
 * A *frame* is an expert's room in host memory. If the budget holds them all, it is laid out as a slot. Else it has
 * room for a direct read, after which each part keeps its offset within a sector of the file. */
#pragma once

#include "base/direct_file.h"
#include "plan/expert_source.h"

typedef struct expert_layer {
    const experts_step *step;
    int first_id, experts, size_class;
    size_t expert_bytes; /* in the file */
    size_t slot_at[EXPERT_PARTS];
    size_t frame_at[EXPERT_PARTS + 1]; /* where each part's sectors begin, and where the last one's end */
} expert_layer;

typedef struct class_sizes {
    size_t slot_bytes, frame_bytes;
    int experts;
} class_sizes;

typedef struct expert_layout {
    expert_layer *layers;
    class_sizes *classes; /* smallest first */
    int layer_count, class_count;
    int experts;      /* in all */
    int widest_layer; /* its experts */
} expert_layout;

/* False if memory is short. */
bool layout_make(expert_layout *out, const plan *p, arena *memory);

/* Of a pool that has `counts` frames of each class; with NULL, of one that holds every expert. */
size_t layout_pool_bytes(const expert_layout *l, const int *counts);

/* Of the smallest pool in which every layer has room. */
size_t layout_least_pool_bytes(const expert_layout *l);

/* Of the classes whose slot or frame fits `room_bytes`, the one whose experts have the smallest share of places so
 * far. -1 if none fits, or if they all have enough. */
int layout_neediest_class(const expert_layout *l, const int *counts, size_t room_bytes, bool frames);
