#include "server/describe.h"

#include "server/api/api.h"
#include "text/json.h"

#include <string.h>

json_t *describe_text(const char *text)
{
    return json_from_bytes(text, strlen(text));
}

static json_t *describe_piece(const service *s, int32_t token)
{
    size_t length = 0;
    const char *piece = hearth_piece(s->model, token, &length);
    return piece ? json_from_bytes(piece, length) : json_string("");
}

/* clang-format off */
json_t *describe_policy(const hearth_policy_info *policy)
{
    json_t *cameras = json_array();
    for (int i = 0; i < policy->camera_count; i++) {
        if (json_array_append_new(cameras, describe_text(policy->cameras[i]))) {
            json_decref(cameras);
            return NULL;
        }
    }
    return json_pack("{so si si si si si si}",
                     "cameras", cameras,
                     "image_side", policy->image_side,
                     "state_size", policy->state_size,
                     "action_size", policy->action_size,
                     "chunk_length", policy->chunk_length,
                     "noise_size", policy->noise_size,
                     "denoise_steps", policy->denoise_steps);
}

static json_t *describe_props(const service *s)
{
    error why;
    const char *template = hearth_chat_template(s->model, &why);
    if (!template && why.status == HEARTH_NO_MEMORY)
        return NULL;
    json_t *policy = s->info->policy ? describe_policy(s->info->policy) : NULL;
    if (s->info->policy && !policy)
        return NULL;
    return json_pack("{s{so si} si so so so so so s{sb sb} ss sb sb sb sb sb so* ss+}",
                     "default_generation_settings", "params", api_describe_defaults(s), "n_ctx", s->info->context,
                     "total_slots", s->info->sequences,
                     "model_alias", describe_text(s->name),
                     "model_path", describe_text(s->path),
                     "chat_template", describe_text(template ? template : ""),
                     "bos_token", describe_piece(s, s->info->begin_token),
                     "eos_token", describe_piece(s, s->info->end_token),
                     "modalities", "vision", s->info->image_tokens > 0, "audio", false,
                     "media_marker", HEARTH_IMAGE_MARKER,
                     "endpoint_slots", !s->options.no_slots,
                     "endpoint_props", false,
                     "endpoint_metrics", true,
                     "endpoint_experts", s->info->tiered_layers > 0,
                     "webui", !s->options.no_page,
                     "policy", policy,
                     "build_info", "hearth-", hearth_version());
}

json_t *describe_model(const service *s)
{
    const hearth_info *info = s->info;
    return json_pack("{so sb s{si si si si sI sI}}",
                     "props", describe_props(s),
                     "speculative", info->draft_tokens > 0,
                     "meta", "n_vocab", info->vocabulary,
                             "n_ctx", info->context,
                             "n_ctx_train", info->trained_context,
                             "n_embd", info->width,
                             "n_params", (json_int_t)info->parameters,
                             "size", (json_int_t)info->file_bytes);
}

json_t *describe_router(const service *front)
{
    return json_pack("{ss si sb s{so si} ss+}",
                     "role", "router",
                     "max_instances", front->options.models.most,
                     "models_autoload", !front->options.models.no_autoload,
                     "default_generation_settings", "params", api_describe_defaults(front), "n_ctx", 0,
                     "build_info", "hearth-", hearth_version());
}
/* clang-format on */
