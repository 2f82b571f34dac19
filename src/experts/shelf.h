/* The places of one tier, slots or frames: which expert is in each, and which should go when room is needed. */
#pragma once

#include "experts/forecast.h"

enum { NOWHERE = -1, NOBODY = -1 };

typedef struct place {
    int32_t id; /* or NOBODY */
    uint16_t size_class;
    uint8_t locks; /* with any, it stays as it is */
    bool in_use;   /* by this run, which the forecast may not know yet */
} place;

typedef struct shelf {
    place *places; /* by class, smallest first */
    int count, class_count;
    int *first;        /* place of each class, and then `count` */
    int *vacant;       /* for each class a stack, from its `first` on */
    int *vacant_count; /* of each class */
    uint64_t seed;
} shelf;

/* With `counts` places in each class, all vacant; a class's first is taken first. False if memory is short. */
bool shelf_make(shelf *s, const int *counts, int class_count, arena *memory);

/* A vacant place that fits an expert of the class, which becomes that expert's; or NOWHERE. */
int shelf_take(shelf *s, int size_class, int id);
void shelf_vacate(shelf *s, int at);

/* A vacant place is never used again. */
void shelf_retire(shelf *s, int at);

/* Of some taken places that fit the class and have no lock, the one whose expert will be missed least. NOWHERE only
 * if there is none at all. */
int shelf_coldest(shelf *s, int size_class, const forecast *f);
