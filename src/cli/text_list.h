/* Texts that flags have added, one by one. */
#pragma once

#include "base/arena.h"
#include "base/error.h"

typedef struct text_list {
    const char **items;
    int count;
} text_list;

bool text_list_add(arena *memory, text_list *list, const char *text, size_t length, error *err);
