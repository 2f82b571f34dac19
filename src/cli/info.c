#include "cli/commands.h"

#include "base/common.h"
#include "cli/console.h"
#include "cli/setup.h"
#include "server/describe.h"
#include "text/json.h"

#include <stdio.h>
#include <string.h>

typedef struct speed_limits {
    hearth_speed empty, full; /* by how much of the context is in use */
} speed_limits;

static void print_memory(const hearth_memory *m)
{
    printf("\n%-10s %s\n", m->device.name, m->device.description);
    if (*m->machine)
        printf("  rank     %d, on %s\n", m->rank, m->machine);
    printf("  layers   %d\n", m->layers);
    if (m->token_dispatches)
        printf("  a token  %d dispatches\n", m->token_dispatches);
    printf("  weights  %s\n", describe_bytes((double)m->weight_bytes).text);
    if (m->expert_bytes)
        printf("  experts  %s\n", describe_bytes((double)m->expert_bytes).text);
    printf("  cache    %s", describe_bytes((double)m->cache_bytes).text);
    if (m->lent_bytes)
        printf(", of which experts use %s until the context needs it", describe_bytes((double)m->lent_bytes).text);
    putchar('\n');
    printf("  buffers  %s\n", describe_bytes((double)m->buffer_bytes).text);
    if (m->draft_bytes)
        printf("  draft    %s\n", describe_bytes((double)m->draft_bytes).text);
    if (m->vision_bytes)
        printf("  images   %s\n", describe_bytes((double)m->vision_bytes).text);
    printf("  %-8s %s, of %s free\n", m->left_bytes < 0 ? "short by" : "left",
           describe_bytes((double)(m->left_bytes < 0 ? -m->left_bytes : m->left_bytes)).text,
           describe_bytes((double)m->device.free_bytes).text);
}

/* What has no room in video memory or RAM, with an empty context. */
static uint64_t bytes_left_in_file(const hearth_model *model)
{
    uint64_t left_bytes = hearth_describe(model)->tiered_bytes;
    const hearth_memory *m;
    for (int i = 0; (m = hearth_memory_at(model, i)) && !m->rank; i++)
        left_bytes -= MIN(left_bytes, m->expert_bytes + m->lent_bytes);
    return left_bytes;
}

static void print_verdict(const hearth_info *info)
{
    printf("fits       %s%s\n", info->fits ? "yes" : "no: ", info->fits ? "" : info->shortage);
}

static void print_tiers(const hearth_model *model)
{
    const hearth_info *info = hearth_describe(model);
    const hearth_memory *m;
    double percent = 100 / (double)info->tiered_bytes;
    printf("tiers      %s of experts in %d layers: ", describe_bytes((double)info->tiered_bytes).text,
           info->tiered_layers);
    for (int i = 0; (m = hearth_memory_at(model, i)) && !m->rank; i++)
        if (m->device.is_gpu)
            printf("%.0f %% fit on %s, and ", MIN(100, percent * (double)(m->expert_bytes + m->lent_bytes)),
                   m->device.name);
    printf("%.0f %% are left in the file\n", percent * (double)bytes_left_in_file(model));
}

static void print_text(const hearth_model *model, const char *name, const speed_limits *speed)
{
    const hearth_info *info = hearth_describe(model);
    fputs("model      ", stdout);
    console_print_text(stdout, name, strlen(name));
    printf("\nfamily     %s, %d layers of width %d", info->architecture, info->layers, info->width);
    if (info->experts)
        printf(", %d of %d experts for each token", info->experts_used, info->experts);
    printf("\nsize       %s parameters, %s, mostly %s\n", describe_parameters(info->parameters).text,
           describe_bytes((double)info->file_bytes).text, info->weight_type);
    printf("vocabulary %d tokens\n", info->vocabulary);
    printf("context    %d tokens (trained for %d), cached as %s and %s, for %d conversation%s\n", info->context,
           info->trained_context, describe_cache_type(info->key_type).text, describe_cache_type(info->value_type).text,
           info->sequences, info->sequences == 1 ? "" : "s");
    for (int i = 0; hearth_memory_at(model, i); i++)
        print_memory(hearth_memory_at(model, i));
    printf("\nremembers  conversations in up to %s more of RAM\n",
           describe_bytes((double)info->conversation_bytes).text);
    if (info->tiered_layers)
        print_tiers(model);
    print_verdict(info);
    printf("speed      up to %.1f tokens/s, and %.1f with a full context (memory reads %.1f GB/s)\n",
           speed->empty.tokens_per_second, speed->full.tokens_per_second, speed->empty.bytes_per_second / 1e9);
}

static json_t *describe_memory(const hearth_model *model)
{
    json_t *list = json_array();
    const hearth_memory *m;
    for (int i = 0; (m = hearth_memory_at(model, i)); i++) {
        json_t *item =
            json_pack("{ss si sI sI sI sI sI sI sI sI sI si si so}", "name", m->device.name, "layers", m->layers,
                      "weight_bytes", (json_int_t)m->weight_bytes, "cache_bytes", (json_int_t)m->cache_bytes,
                      "buffer_bytes", (json_int_t)m->buffer_bytes, "draft_bytes", (json_int_t)m->draft_bytes,
                      "free_bytes", (json_int_t)m->device.free_bytes, "left_bytes", (json_int_t)m->left_bytes,
                      "expert_bytes", (json_int_t)m->expert_bytes, "lent_bytes", (json_int_t)m->lent_bytes,
                      "vision_bytes", (json_int_t)m->vision_bytes, "token_dispatches", m->token_dispatches, "rank",
                      m->rank, "machine", json_from_bytes(m->machine, strlen(m->machine)));
        if (json_array_append_new(list, item)) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

static json_t *describe(const hearth_model *model, const char *name, const speed_limits *speed)
{
    const hearth_info *info = hearth_describe(model);
    json_t *limits = json_pack("{sI sf sf sf}", "token_bytes", (json_int_t)speed->empty.token_bytes, "bytes_per_second",
                               speed->empty.bytes_per_second, "tokens_per_second", speed->empty.tokens_per_second,
                               "tokens_per_second_when_full", speed->full.tokens_per_second);
    json_t *tiers = json_pack("{si sI sI}", "layers", info->tiered_layers, "expert_bytes",
                              (json_int_t)info->tiered_bytes, "file_bytes", (json_int_t)bytes_left_in_file(model));
    return json_pack("{so ss ss sI sI si si si si si si si si si ss ss sb so sI so so}", "name",
                     json_from_bytes(name, strlen(name)), "architecture", info->architecture, "weight_type",
                     info->weight_type, "parameters", (json_int_t)info->parameters, "file_bytes",
                     (json_int_t)info->file_bytes, "vocabulary", info->vocabulary, "layers", info->layers, "width",
                     info->width, "experts", info->experts, "experts_used", info->experts_used, "trained_context",
                     info->trained_context, "context", info->context, "sequences", info->sequences, "batch_rows",
                     info->batch_rows, "key_type", describe_cache_type(info->key_type).text, "value_type",
                     describe_cache_type(info->value_type).text, "fits", info->fits, "devices", describe_memory(model),
                     "conversation_bytes", (json_int_t)info->conversation_bytes, "tiers", tiers, "speed_limit", limits);
}

static bool print_policy(const hearth_model *model, output_format format, error *err)
{
    const hearth_info *info = hearth_describe(model);
    const hearth_policy_info *policy = info->policy;
    if (format == FORMAT_JSON)
        return console_print_json(json_pack("{ss ss sI sI so sb so}", "architecture", info->architecture, "weight_type",
                                            info->weight_type, "parameters", (json_int_t)info->parameters, "file_bytes",
                                            (json_int_t)info->file_bytes, "policy", describe_policy(policy), "fits",
                                            info->fits, "devices", describe_memory(model)),
                                  err);
    printf("family     %s, a robot policy\nsize       %s parameters, %s, mostly %s\ncameras   ", info->architecture,
           describe_parameters(info->parameters).text, describe_bytes((double)info->file_bytes).text,
           info->weight_type);
    for (int i = 0; i < policy->camera_count; i++) {
        putchar(' ');
        console_print_text(stdout, policy->cameras[i], strlen(policy->cameras[i]));
    }
    printf(", each seen at %d pixels square\nstate      %d values\nchunk      %d actions of %d values, in %d steps\n",
           policy->image_side, policy->state_size, policy->chunk_length, policy->action_size, policy->denoise_steps);
    print_memory(hearth_memory_at(model, 0));
    putchar('\n');
    print_verdict(info);
    return true;
}

bool run_info(settings *s, error *err)
{
    s->model.load = HEARTH_LOAD_HEADER;
    if (s->model.sequences <= 0)
        s->model.sequences = SERVE_SEQUENCES;
    s->shows_images = true;
    hearth_model *model = open_model(s, err);
    if (model && hearth_describe(model)->policy) {
        bool printed = print_policy(model, s->format, err);
        hearth_close(model);
        return printed;
    }
    speed_limits speed;
    bool ok = model && hearth_speed_limit(model, 0, &speed.empty, err) &&
              hearth_speed_limit(model, hearth_describe(model)->context, &speed.full, err);
    const char *name = !ok ? "" : *hearth_describe(model)->name ? hearth_describe(model)->name : model_label(s);
    ok = ok && (name || FAIL_NO_MEMORY(err));
    if (ok && s->format == FORMAT_JSON)
        ok = console_print_json(describe(model, name, &speed), err);
    else if (ok)
        print_text(model, name, &speed);
    hearth_close(model);
    return ok;
}
