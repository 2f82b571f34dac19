#include "server/api/api.h"
#include "text/json.h"

#include <string.h>

static json_t *text_value(const char *text)
{
    return json_from_bytes(text, strlen(text));
}

bool route_index(exchange *x, error *err)
{
    x->content_type = "text/plain; charset=utf-8";
    bytes_format(&x->reply,
                 "Hearth %s is running. Point an OpenAI client at /v1, or a llama-server client here.\n\n"
                 "GET  /health\n"
                 "GET  /v1/models\n"
                 "GET  /props\n"
                 "POST /v1/chat/completions\n"
                 "POST /completion\n"
                 "POST /tokenize\n"
                 "POST /detokenize\n"
                 "POST /apply-template\n",
                 hearth_version());
    return !x->reply.failed || FAIL_NO_MEMORY(err);
}

bool route_health(exchange *x, error *err)
{
    return exchange_reply(x, json_pack("{ss}", "status", "ok"), err);
}

bool route_models(exchange *x, error *err)
{
    const service *s = x->service;
    if (*x->subpath && strcmp(x->subpath, s->name) != 0) {
        x->status = 404;
        return FAIL(err, HEARTH_INVALID, "there is no model '%.200s'; this server has '%.200s'", x->subpath, s->name);
    }
    json_t *meta = json_pack("{si si si si sI sI}", "n_vocab", s->info->vocabulary, "n_ctx", s->info->context,
                             "n_ctx_train", s->info->trained_context, "n_embd", s->info->width, "n_params",
                             (json_int_t)s->info->parameters, "size", (json_int_t)s->info->file_bytes);
    json_t *model = json_pack("{so ss sI ss so}", "id", text_value(s->name), "object", "model", "created",
                              (json_int_t)s->started, "owned_by", "hearth", "meta", meta);
    return exchange_reply(x, *x->subpath ? model : json_pack("{ss s[o]}", "object", "list", "data", model), err);
}

static json_t *piece_value(const service *s, int32_t token)
{
    size_t length = 0;
    const char *piece = hearth_piece(s->model, token, &length);
    return piece ? json_from_bytes(piece, length) : json_string("");
}

bool route_props(exchange *x, error *err)
{
    const service *s = x->service;
    const char *template = hearth_chat_template(s->model, NULL);
    /* clang-format off */
    json_t *props = json_pack("{s{so si} si so so so so so s{sb sb} ss+}",
                              "default_generation_settings", "params", api_describe_defaults(s),
                              "n_ctx", s->info->context,
                              "total_slots", s->info->sequences,
                              "model_alias", text_value(s->name), "model_path", text_value(s->path),
                              "chat_template", text_value(template ? template : ""),
                              "bos_token", piece_value(s, s->info->begin_token),
                              "eos_token", piece_value(s, s->info->end_token),
                              "modalities", "vision", false, "audio", false,
                              "build_info", "hearth-", hearth_version());
    /* clang-format on */
    return exchange_reply(x, props, err);
}
