/* Keeps what a tuner has learnt in a small file. `subject` stands for all that the estimates depend on. */
#pragma once

#include "base/error.h"
#include "draft/tuner.h"
#include "state/fingerprint.h"

/* A file that is missing, damaged, or of another version or subject changes nothing. False only if something else is at
 * the path, which is then not to be replaced. */
bool store_load(const char *path, fingerprint subject, tuner *t, error *err);

bool store_save(const char *path, fingerprint subject, const tuner *t, error *err);
