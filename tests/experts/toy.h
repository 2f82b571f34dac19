/* A plan of nothing but routed layers, with its experts in files of the working folder. */
#pragma once

#include "base/file.h"
#include "experts/tiers.h"

enum { TOY_TOKENS = 200, TOY_WIDTH = 64, TOY_FILES = 2 };

typedef struct toy_shape {
    int layers, experts, used;
    bool alike; /* else layers differ in size, and the second is not mapped */
} toy_shape;

typedef struct toy {
    toy_shape shape;
    arena memory;
    const plan *plan;
    const experts_step **layers;
    bytes contents[TOY_FILES]; /* layers take turns */
    file_map *maps[TOY_FILES];
} toy;

extern const char *const toy_paths[TOY_FILES];

void toy_make(toy *t, toy_shape shape);
void toy_free(toy *t);

/* What a part holds, without a look at the file. */
const void *toy_part(const toy *t, int layer, int expert, int part);

/* Cuts the first file short, or makes it whole again. */
void toy_damage(const toy *t, bool damaged);

/* Windows lets nobody cut or replace a file that is mapped. */
#ifdef _WIN32
enum { TOY_CAN_BE_DAMAGED = false };
#else
enum { TOY_CAN_BE_DAMAGED = true };
#endif
