/* llama.cpp lets a user list samplers in any order. Hearth's order is fixed, so a list has to come to the same. */
#pragma once

#include "base/error.h"

/* Turns off each sampler that `names` (between semicolons) leaves out. Fails if those that remain on are listed in
 * another order than Hearth's. Names of other samplers are skipped: these are off, or refused elsewhere. */
bool sampler_order_apply(const char *names, hearth_sampling *sampling, error *err);
