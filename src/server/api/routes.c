#include "server/api/routes.h"

#include <stdlib.h>

const route api_routes[] = {
    {"POST", "/v1/chat/completions", route_chat, .needs_model = true},
    {"POST", "/chat/completions", route_chat, .needs_model = true},
    {"POST", "/v1/chat/completions/input_tokens", route_chat_count, .needs_model = true},
    {"POST", "/chat/completions/input_tokens", route_chat_count, .needs_model = true},
    {"POST", "/v1/responses", route_responses, .needs_model = true},
    {"POST", "/responses", route_responses, .needs_model = true},
    {"POST", "/v1/responses/input_tokens", route_responses_count, .needs_model = true},
    {"POST", "/responses/input_tokens", route_responses_count, .needs_model = true},
    {"POST", "/v1/messages", route_messages, .needs_model = true, .errors = ERRORS_ANTHROPIC},
    {"POST", "/v1/messages/count_tokens", route_messages_count, .needs_model = true, .errors = ERRORS_ANTHROPIC},
    {"POST", "/v1/completions", route_openai_completion, .needs_model = true},
    {"POST", "/completion", route_completion, .needs_model = true},
    {"POST", "/completions", route_completion, .needs_model = true},
    {"POST", "/infill", route_infill, .needs_model = true},
    {"POST", "/v1/embeddings", route_openai_embeddings, .needs_model = true},
    {"POST", "/embedding", route_embeddings, .needs_model = true},
    {"POST", "/embeddings", route_embeddings, .needs_model = true},
    {"POST", "/tokenize", route_tokenize, .needs_model = true},
    {"POST", "/detokenize", route_detokenize, .needs_model = true},
    {"POST", "/apply-template", route_apply_template, .needs_model = true},
    {"POST", "/v1/actions", route_actions, .needs_model = true, .suits_policy = true},
    {NULL},
};

api_state *api_open(error *err)
{
    api_state *state = malloc(sizeof *state);
    if (!state)
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
    else if ((state->responses = item_store_open(STORE_BYTES, err)))
        return state;
    free(state);
    return NULL;
}

void api_close(api_state *state)
{
    if (state)
        item_store_close(state->responses);
    free(state);
}
