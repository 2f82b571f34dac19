#include "server/api/routes.h"

#include <stdlib.h>

const route api_routes[] = {
    {"POST", "/v1/chat/completions", route_chat, .needs_model = true},
    {"POST", "/chat/completions", route_chat, .needs_model = true},
    {"POST", "/completion", route_completion, .needs_model = true},
    {"POST", "/completions", route_completion, .needs_model = true},
    {"POST", "/tokenize", route_tokenize, .needs_model = true},
    {"POST", "/detokenize", route_detokenize, .needs_model = true},
    {"POST", "/apply-template", route_apply_template, .needs_model = true},
    {NULL},
};

struct api_state {
    atomic_uint replies;
};

api_state *api_open(error *err)
{
    api_state *state = calloc(1, sizeof *state);
    if (!state)
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
    return state;
}

void api_close(api_state *state)
{
    free(state);
}
