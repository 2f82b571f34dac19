#include "experts/layout.h"

#include <stdlib.h>

static int find_class(const expert_layout *l, const expert_set *set)
{
    int c = 0;
    while (c < l->class_count && l->classes[c].slot_bytes != expert_slot_at(set, EXPERT_PARTS))
        c++;
    return c;
}

static void add_layer(expert_layout *l, const experts_step *e)
{
    const expert_set *set = &e->routed;
    expert_layer *layer = &l->layers[l->layer_count++];
    *layer = (expert_layer){.step = e, .first_id = l->experts, .experts = set->gate->matrices};
    for (int part = 0; part < EXPERT_PARTS; part++) {
        size_t part_bytes = expert_part_bytes(set, part);
        layer->slot_at[part] = expert_slot_at(set, part);
        layer->expert_bytes += part_bytes;
        layer->frame_at[part + 1] =
            layer->frame_at[part] + ROUND_UP(part_bytes + EXPERT_SLACK_BYTES, SECTOR_BYTES) + SECTOR_BYTES;
    }
    l->experts += layer->experts;
    l->widest_layer = MAX(l->widest_layer, layer->experts);

    int index = find_class(l, set);
    l->class_count = MAX(l->class_count, index + 1);
    class_sizes *c = &l->classes[index];
    c->slot_bytes = expert_slot_at(set, EXPERT_PARTS);
    c->frame_bytes = MAX(c->frame_bytes, layer->frame_at[EXPERT_PARTS]);
    c->experts += layer->experts;
}

static int smaller_first(const void *a, const void *b)
{
    return ((const class_sizes *)a)->slot_bytes < ((const class_sizes *)b)->slot_bytes ? -1 : 1;
}

bool layout_make(expert_layout *out, const plan *p, arena *memory)
{
    size_t layers = 0;
    for (int i = 0; i < p->step_count; i++)
        layers += p->steps[i].kind == STEP_EXPERTS;
    *out = (expert_layout){arena_alloc(memory, layers + 1, sizeof(expert_layer)),
                           arena_alloc(memory, layers + 1, sizeof(class_sizes))};
    if (!out->layers || !out->classes)
        return false;
    for (int i = 0; i < p->step_count; i++)
        if (p->steps[i].kind == STEP_EXPERTS)
            add_layer(out, &p->steps[i].experts);
    qsort(out->classes, (size_t)out->class_count, sizeof *out->classes, smaller_first);
    for (int c = 1; c < out->class_count; c++)
        out->classes[c].frame_bytes = MAX(out->classes[c].frame_bytes, out->classes[c - 1].frame_bytes);
    for (int i = 0; i < out->layer_count; i++)
        out->layers[i].size_class = find_class(out, &out->layers[i].step->routed);
    return true;
}

/* A pool begins with a spare sector: kernels read a little before a part that is not aligned. */
size_t layout_pool_bytes(const expert_layout *l, const int *counts)
{
    size_t total = 0;
    for (int c = 0; c < l->class_count; c++)
        total += counts ? l->classes[c].frame_bytes * (size_t)counts[c]
                        : l->classes[c].slot_bytes * (size_t)l->classes[c].experts;
    return total ? total + SECTOR_BYTES : 0;
}

size_t layout_least_pool_bytes(const expert_layout *l)
{
    if (!l->class_count)
        return 0;
    size_t one_layer = l->classes[l->class_count - 1].frame_bytes * (size_t)l->widest_layer + SECTOR_BYTES;
    return MIN(one_layer, layout_pool_bytes(l, NULL));
}

int layout_neediest_class(const expert_layout *l, const int *counts, size_t room_bytes, bool frames)
{
    int neediest = -1;
    double least_share = 1;
    for (int c = l->class_count - 1; c >= 0; c--) {
        const class_sizes *size = &l->classes[c];
        double share = (double)counts[c] / size->experts;
        if (share < least_share && (frames ? size->frame_bytes : size->slot_bytes) <= room_bytes) {
            neediest = c;
            least_share = share;
        }
    }
    return neediest;
}
