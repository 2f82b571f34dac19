#include "server/api/errors.h"

#include "text/json.h"

#include <string.h>

bool refuse_length(exchange *x, size_t tokens, bool is_whole_count, error *err)
{
    x->prompt_tokens = tokens;
    return FAIL(err, HEARTH_TOO_LONG, "prompt (%zu tokens) exceeds the available context size (%d tokens)%s", tokens,
                x->service->info->context, is_whole_count ? "" : "; the rest of it was not counted");
}

static int status_of(const error *err)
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

static const char *type_of(int status, const error *err)
{
    switch (status) {
    case 401:
        return "authentication_error";
    case 403:
        return "permission_error";
    case 404:
        return "not_found_error";
    case 429:
    case 503:
        return "unavailable_error";
    case 500:
        return "server_error";
    default:
        return err->status == HEARTH_TOO_LONG ? "exceed_context_size_error" : "invalid_request_error";
    }
}

int api_write_error(const exchange *x, const error *err, bytes *out)
{
    int status = x->status ? x->status : status_of(err);
    bytes_append_text(out, x->errors == ERRORS_ANTHROPIC ? "{\"type\":\"error\"," : "{");
    bytes_format(out, "\"error\":{\"code\":%d,\"message\":", status);
    json_write_string(out, err->message, strlen(err->message));
    bytes_format(out, ",\"type\":\"%s\"", type_of(status, err));
    if (err->status == HEARTH_TOO_LONG && x->prompt_tokens)
        bytes_format(out, ",\"n_prompt_tokens\":%zu,\"n_ctx\":%d", x->prompt_tokens, x->service->info->context);
    bytes_append_text(out, "}}");
    return status;
}
