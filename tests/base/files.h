/* What the tests of files share. Include this first. */
#pragma once

#include "support/scratch.h"

#include "support/unit.h"

static error err;

static inline void assert_holds(const char *path, const char *text)
{
    bytes content = {0};
    assert_true(file_read(path, 100, &content, &err));
    assert_string_equal(content.data, text);
    bytes_free(&content);
}
