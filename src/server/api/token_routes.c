#include "server/api/fields.h"
#include "server/api/prompt.h"
#include "server/api/routes.h"
#include "text/json.h"

static bool is_utf8(const char *text, size_t length)
{
    return !json_append_utf8(&(bytes){.failed = true}, text, text + length); /* which then writes nothing */
}

/* A piece that is only part of a character is given as its bytes. */
static void write_piece(const hearth_model *model, int32_t token, bytes *out)
{
    size_t length = 0;
    const char *piece = hearth_piece(model, token, &length);
    bytes_format(out, "{\"id\":%d,\"piece\":", token);
    if (!length || is_utf8(piece, length)) {
        json_write_string(out, length ? piece : "", length);
    } else {
        for (size_t i = 0; i < length; i++)
            bytes_format(out, i ? ",%d" : "[%d", (unsigned char)piece[i]);
        bytes_append_text(out, "]");
    }
    bytes_append_text(out, "}");
}

bool route_tokenize(exchange *x, error *err)
{
    bool add_special = false, parse_special = true, with_pieces = false;
    if (!field_bool(x->request, "add_special", &add_special, err) ||
        !field_bool(x->request, "parse_special", &parse_special, err) ||
        !field_bool(x->request, "with_pieces", &with_pieces, err))
        return false;
    prompt p = {0};
    unsigned flags = (add_special ? HEARTH_ADD_SPECIAL : 0) | (parse_special ? HEARTH_PARSE_SPECIAL : 0);
    bool ok = prompt_from_value(x->service, field_get(x->request, "content"), "content", flags, &p, err);
    bytes_append_text(&x->reply, "{\"tokens\":[");
    for (size_t i = 0; ok && i < prompt_count(&p); i++) {
        bytes_append_text(&x->reply, i ? "," : "");
        if (with_pieces)
            write_piece(x->service->model, prompt_tokens(&p)[i], &x->reply);
        else
            bytes_format(&x->reply, "%d", prompt_tokens(&p)[i]);
    }
    bytes_append_text(&x->reply, "]}");
    prompt_free(&p);
    return ok;
}

bool route_detokenize(exchange *x, error *err)
{
    json_t *tokens;
    prompt p = {0};
    bytes text = {0};
    bool ok = field_required(x->request, "tokens", JSON_ARRAY, &tokens, err) &&
              prompt_from_value(x->service, tokens, "tokens", 0, &p, err);
    if (ok) {
        prompt_spell(x->service->model, &p, &text);
        json_t *content = text.failed ? NULL : json_from_bytes(text.data, text.length);
        ok = exchange_reply(x, json_pack("{so}", "content", content), err);
    }
    bytes_free(&text);
    prompt_free(&p);
    return ok;
}
