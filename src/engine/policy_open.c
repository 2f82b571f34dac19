#include "engine/policy.h"

#include "backend/devices.h"
#include "base/file.h"
#include "base/log.h"
#include "base/machine.h"
#include "format/checkpoint.h"

#include <string.h>

enum { MOST_PREFIX_ROWS = 1 << 16 };

const char *const policy_phase_names[PI05_PHASES] = {"vision", "prefix", "denoise"};

static bool check_options(const hearth_options *o, error *err)
{
    const struct {
        const char *name;
        bool is_given, changes_output;
    } others[] = {
        {"an adapter", o->adapter_count, true},
        {"an image encoder's file or setting",
         o->vision_path || o->vision_on_cpu || o->image_least_tokens || o->image_most_tokens, true},
        {"--embedding", o->embeddings, true},
        {"a setting of RoPE or YaRN",
         o->rope_scaling || o->rope_base != 0 || o->rope_factor != 0 || o->yarn_original_context ||
             o->yarn_attention_factor != 0 || o->yarn_beta_fast != 0 || o->yarn_beta_slow != 0,
         true},
        {"a context size", o->context},
        {"a batch size", o->batch_rows},
        {"a chat template", o->chat_template},
        {"a setting of drafts", o->draft_path || o->draft_types || o->draft_most || o->draft_least ||
                                    o->draft_least_probability != 0 || o->draft_fixed || o->draft_store ||
                                    o->draft_device || o->draft_gpu_layers},
        {"a setting of experts", o->expert_gpu_mib || o->expert_ram_mib || o->expert_misses || o->cpu_expert_layers ||
                                     o->tensor_override_count || o->moe_cache_mib || o->expert_profile_folder},
        {"a heartbeat", o->gpu_heartbeat_seconds > 0},
    };
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        if (others[i].is_given && others[i].changes_output)
            return FAIL(err, HEARTH_UNSUPPORTED, "%s does not apply to a robot policy", others[i].name);
        if (others[i].is_given)
            log_line(LOG_NOTICE, "%s has no effect on a robot policy", others[i].name);
    }
    return true;
}

static bool open_device(hearth_model *m, const hearth_options *o, error *err)
{
    if (o->cluster || o->device_shares || o->main_device || (o->device && strchr(o->device, ',')) ||
        (o->split_mode && strcmp(o->split_mode, "none") != 0))
        return FAIL(err, HEARTH_UNSUPPORTED, "a robot policy is not split: name one device with -dev");
    m->device = devices_open(o->gpu_layers < 0 ? "CPU" : o->device, o->threads, o->prompt_threads, err);
    if (!m->device)
        return false;
    device_info *device = &m->device->device;
    if (o->gpu_mib && device->is_gpu)
        device->free_bytes = MIN(device->free_bytes, (size_t)o->gpu_mib << 20);
    else if (o->gpu_mib)
        log_line(LOG_NOTICE, "--gpu-mib has no effect: no layer is on a GPU");
    return true;
}

static bool build(hearth_model *m, const hearth_options *o, const model_options *settings, error *err)
{
    policy *p = m->policy;
    pi05_close(p->network);
    p->network = pi05_open(m->file, settings, m->device->device.is_gpu, err);
    if (!p->network)
        return false;
    int layers = p->network->network.layers;
    return o->gpu_layers <= 0 || o->gpu_layers >= layers ||
           FAIL(err, HEARTH_UNSUPPORTED, "a robot policy is not split: -ngl must be 0 or at least %d", layers);
}

/* Each view is a sequence for the tower, and sequence 0 then holds the prefix and the actions. */
static bool set_limits(policy *p, error *err)
{
    const pi05 *n = p->network;
    int views = n->robot.camera_count;
    int64_t prefix = (int64_t)views * policy_view_rows(p) + n->robot.text_length;
    if (prefix > MOST_PREFIX_ROWS)
        return FAIL(err, HEARTH_UNSUPPORTED, "the policy's views and text take %lld tokens, more than %d",
                    (long long)prefix, MOST_PREFIX_ROWS);
    int table_length = state_pages_for((int)prefix + n->chunk_length);
    p->limits = (program_limits){.rows = MAX((int)prefix, n->chunk_length),
                                 .wanted = 1,
                                 .sequences = views,
                                 .table_length = table_length,
                                 .pages = {table_length + (views - 1) * state_pages_for(policy_view_rows(p))}};
    return true;
}

static bool measure(hearth_model *m, error *err)
{
    policy *p = m->policy;
    const model *network = &p->network->network;
    memory_need need;
    if (!backend_accepts(m->device, network->plan, err) ||
        !m->device->measure(m->device, network->plan, &p->limits, &need, err))
        return false;
    size_t taken = need.weight_bytes + need.cache_bytes + need.buffer_bytes;
    p->use = (hearth_memory){.device = placement_describe_device(&m->device->device),
                             .layers = network->layers,
                             .weight_bytes = need.weight_bytes,
                             .cache_bytes = need.cache_bytes,
                             .buffer_bytes = need.buffer_bytes,
                             .left_bytes = (int64_t)m->device->device.free_bytes - (int64_t)taken};
    return true;
}

static void describe(hearth_model *m, const hearth_options *o, const model_options *settings)
{
    policy *p = m->policy;
    const pi05 *n = p->network;
    p->info = (hearth_policy_info){.cameras = n->robot.cameras,
                                   .camera_count = n->robot.camera_count,
                                   .image_side = n->tower.side * n->tower.patch,
                                   .state_size = n->robot.state.size,
                                   .action_size = n->robot.action.size,
                                   .chunk_length = n->chunk_length,
                                   .noise_size = n->action_width,
                                   .denoise_steps = n->denoise_steps};
    hearth_info *info = &m->info;
    info->policy = &p->info;
    info->vocabulary = n->network.vocabulary;
    info->layers = n->network.layers;
    info->width = n->network.width;
    info->context = info->trained_context = info->batch_rows = p->limits.rows;
    info->sequences = info->shares = 1;
    info->threads = o->threads ? o->threads : machine_survey("").cores;
    info->gpu_layers = m->device->device.is_gpu ? info->layers : 0;
    info->device = p->use.device.name;
    info->key_type = quant_describe(settings->key_type)->name;
    info->value_type = quant_describe(settings->value_type)->name;
    info->fits =
        p->use.left_bytes >= 0 ||
        FAIL(&m->shortage, HEARTH_NO_MEMORY, "%s lacks %.0f MiB for the policy; `hearth convert` makes a smaller file",
             info->device, (double)-p->use.left_bytes / (1 << 20));
    info->shortage = m->shortage.message;
}

static bool allocate(hearth_model *m, error *err)
{
    policy *p = m->policy;
    const pi05 *n = p->network;
    arena *a = &m->memory;
    size_t views = (size_t)n->robot.camera_count, steps = (size_t)n->network.plan->step_count;
    bool ok = true;
    for (int phase = 0; phase < PI05_PHASES; phase++)
        ok = ok && (p->rows[phase] = arena_alloc(a, (size_t)p->limits.rows, sizeof(row)));
    p->pages = arena_alloc(a, views * (size_t)p->limits.table_length, sizeof *p->pages);
    p->pixels = arena_alloc(a, (size_t)p->info.image_side * (size_t)p->info.image_side, 3 * sizeof(float));
    p->patches = arena_alloc(a, views * (size_t)policy_view_rows(p), (size_t)n->tower.input_width * sizeof(float));
    p->noise = arena_alloc(a, (size_t)n->chunk_length, (size_t)n->action_width * sizeof(float));
    p->step_us = arena_alloc(a, steps, sizeof(double));
    p->last_step_us = arena_alloc(a, steps, sizeof(double));
    if (!ok || !p->pages || !p->pixels || !p->patches || !p->noise || !p->step_us || !p->last_step_us)
        return FAIL_NO_MEMORY(err);
    for (int view = 0, page = 0; view < (int)views; view++)
        for (int i = 0; i < (view ? state_pages_for(policy_view_rows(p)) : p->limits.table_length); i++)
            p->pages[view * p->limits.table_length + i] = page++;
    p->lock = monitor_open(err);
    return p->lock != NULL;
}

/* A bare SentencePiece file does not say which token is BOS. */
static bool check_tokenizer(hearth_model *m, error *err)
{
    if (!m->words)
        return FAIL(err, HEARTH_INVALID, "the policy's file has no tokenizer");
    tokenizer_info words = tokenizer_describe(m->words);
    m->policy->begin_token = words.begin >= 0 ? words.begin : tokenizer_find(m->words, "<bos>");
    if (m->policy->begin_token < 0 || words.size > m->info.vocabulary)
        return FAIL(err, HEARTH_INVALID, "the tokenizer is not this policy's: it has %s",
                    m->policy->begin_token < 0 ? "no <bos>" : "more tokens than the embedding");
    return true;
}

static bool load(hearth_model *m, const hearth_options *o, model_options settings, error *err)
{
    policy *p = m->policy;
    if (!m->info.fits)
        return FAIL(err, HEARTH_NO_MEMORY, "%s", m->info.shortage);
    settings.shapes_only = false;
    if (!build(m, o, &settings, err))
        return false;
    describe(m, o, &settings);
    const plan *steps = p->network->network.plan;
    load_meter meter = {.options = o};
    for (int i = 0; i < steps->weight_count; i++)
        meter.total_bytes += weight_bytes(steps->weights[i]);
    p->compiled = m->device->compile(m->device, steps, &p->limits, (progress){engine_advance_meter, &meter}, err);
    if (p->compiled && meter.done_bytes < meter.total_bytes)
        engine_advance_meter(&meter, meter.total_bytes);
    return p->compiled && allocate(m, err);
}

bool engine_open_policy(hearth_model *m, const hearth_options *o, model_options settings, error *err)
{
    policy *p = m->policy = arena_alloc(&m->memory, 1, sizeof *p);
    if (!p)
        return FAIL_NO_MEMORY(err);
    if (!check_options(o, err) || !open_device(m, o, err) || !build(m, o, &settings, err) || !set_limits(p, err) ||
        !engine_open_text(m, NULL, err) || !measure(m, err))
        return false;
    engine_describe_file(m);
    describe(m, o, &settings);
    return o->load == HEARTH_LOAD_HEADER || (check_tokenizer(m, err) && load(m, o, settings, err));
}

bool engine_holds_policy(const source *file)
{
    return pi05_is_in(file);
}

bool hearth_is_policy(const char *path)
{
    if (file_is_folder(path))
        return checkpoint_holds_policy(path);
    error ignored;
    source *file = source_open(path, &ignored);
    bool is_policy = file && pi05_is_in(file);
    source_close(file);
    return is_policy;
}

void engine_close_policy(hearth_model *m)
{
    if (!m->policy)
        return;
    if (m->device) {
        m->device->discard(m->policy->compiled);
        m->device->close(m->device);
        m->device = NULL;
    }
    monitor_close(m->policy->lock);
    pi05_close(m->policy->network);
}
