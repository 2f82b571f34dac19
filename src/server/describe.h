/* What is said about a model. The catalog keeps it, so that it can be said while the model sleeps. */
#pragma once

#include "server/exchange.h"

/* {"props": as /props, "speculative": as in /slots, "meta": as in /v1/models} for a loaded model; NULL if memory is
 * short. */
json_t *describe_model(const service *s);

/* /props for a server of several models, when none is named. */
json_t *describe_router(const service *front);

/* A string from a name or a path, whatever its bytes. */
json_t *describe_text(const char *text);

/* What a client of a robot policy has to know. */
json_t *describe_policy(const hearth_policy_info *policy);
