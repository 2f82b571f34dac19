#include "server/api/errors.h"

#include "base/log.h"
#include "base/socket.h"
#include "text/json.h"

#include <string.h>

bool refuse_length(exchange *x, size_t tokens, bool is_whole_count, error *err)
{
    const char *more = is_whole_count ? "" : "; the rest of it was not counted";
    int context = x->service->info->context;
    x->prompt_tokens = tokens;
    if (x->errors == ERRORS_ANTHROPIC)
        return FAIL(err, HEARTH_TOO_LONG,
                    "prompt is too long: %zu tokens > %d maximum, so it exceeds the available context size%s", tokens,
                    context, more);
    return FAIL(err, HEARTH_TOO_LONG, "prompt (%zu tokens) exceeds the available context size (%d tokens)%s", tokens,
                context, more);
}

bool check_still_wanted(exchange *x, error *err)
{
    if (x->service->is_stopping) {
        x->status = 503;
        return FAIL(err, HEARTH_BUSY, "the server is stopping");
    }
    if (!socket_peer_left(x->socket))
        return true;
    log_line(LOG_INFO, "a client left before the end of its reply");
    return FAIL(err, HEARTH_INVALID, "the client closed its side of the connection");
}

int status_of_error(const error *err)
{
    switch (err->status) {
    case HEARTH_INVALID:
    case HEARTH_UNSUPPORTED: /* not 501: clients send a request again after any 5xx */
    case HEARTH_TOO_LONG:
        return 400;
    case HEARTH_BUSY:
        return 429;
    default:
        return 500;
    }
}

static const char *type_of(const exchange *x, int status, const error *err)
{
    static const struct {
        int status;
        const char *openai, *anthropic;
    } types[] = {
        {401, "authentication_error", "authentication_error"}, {403, "permission_error", "permission_error"},
        {404, "not_found_error", "not_found_error"},           {413, "invalid_request_error", "request_too_large"},
        {429, "unavailable_error", "rate_limit_error"},        {500, "server_error", "api_error"},
        {503, "unavailable_error", "overloaded_error"},        {0},
    };
    bool is_anthropic = x->errors == ERRORS_ANTHROPIC;
    for (size_t i = 0; types[i].status; i++)
        if (types[i].status == status)
            return is_anthropic ? types[i].anthropic : types[i].openai;
    return err->status == HEARTH_TOO_LONG && !is_anthropic ? "exceed_context_size_error" : "invalid_request_error";
}

int write_error_field(const exchange *x, const error *err, bytes *out)
{
    int status = x->status ? x->status : status_of_error(err);
    bytes_format(out, "\"error\":{\"code\":%d,\"message\":", status);
    json_write_string(out, err->message, strlen(err->message));
    bytes_format(out, ",\"type\":\"%s\"", type_of(x, status, err));
    if (err->status == HEARTH_TOO_LONG && x->prompt_tokens)
        bytes_format(out, ",\"n_prompt_tokens\":%zu,\"n_ctx\":%d", x->prompt_tokens, x->service->info->context);
    bytes_append_text(out, "}");
    return status;
}

int api_write_error(const exchange *x, const error *err, bytes *out)
{
    bytes_append_text(out, x->errors == ERRORS_ANTHROPIC ? "{\"type\":\"error\"," : "{");
    int status = write_error_field(x, err, out);
    bytes_append_text(out, "}");
    return status;
}
