/* Opening a model: its shapes first, then a placement that fits, and only then its weights. */
#include "base/log.h"
#include "base/machine.h"
#include "draft/ngram.h"
#include "engine/engine.h"
#include "engine/sized.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_CONTEXT = 1 << 24, MAX_SEQUENCES = 256, MAX_BATCH_ROWS = 1 << 16, MAX_THREADS = 1024, MAX_DEVICE = 255 };

/* Resident code, libraries and stacks: `hearth serve` on Debian 12 has 10 MiB of the first two. */
enum { PROGRAM_BYTES = 12 << 20 };

enum { SHORTEST_HEARTBEAT_US = 1000, LONGEST_HEARTBEAT_SECONDS = 3600 };

static bool check_texts(const char *name, const char *const *texts, int count, error *err)
{
    bool is_whole = count >= 0;
    for (int i = 0; is_whole && i < count; i++)
        is_whole = texts && texts[i];
    return is_whole || FAIL(err, HEARTH_INVALID, "`%s` does not match its count of %d", name, count);
}

static bool check_options(const hearth_options *o, error *err)
{
    const struct {
        const char *name;
        double number, most;
    } fields[] = {
        {"the number of threads", o->threads, MAX_THREADS},
        {"the number of prompt threads", o->prompt_threads, MAX_THREADS},
        {"the context size", o->context, MAX_CONTEXT},
        {"the number of sequences", o->sequences, MAX_SEQUENCES},
        {"the number of rows in a batch", o->batch_rows, MAX_BATCH_ROWS},
        {"the main device", o->main_device, MAX_DEVICE},
        {"the least number of tokens for an image", o->image_least_tokens, MAX_IMAGE_TOKENS},
        {"the largest number of tokens for an image", o->image_most_tokens, MAX_IMAGE_TOKENS},
        {"the video memory to use", o->gpu_mib, INT_MAX},
        {"the time between heartbeats", o->gpu_heartbeat_seconds, LONGEST_HEARTBEAT_SECONDS},
        {"the RAM for experts", o->expert_ram_mib, INT_MAX},
        {"the size of the MoE cache", o->moe_cache_mib, INT_MAX},
        {"the number of layers with experts on the CPU", o->cpu_expert_layers, INT_MAX},
        {"the RoPE base", o->rope_base, 1e15},
        {"the RoPE factor", o->rope_factor, MAX_CONTEXT},
        {"YaRN's original context", o->yarn_original_context, MAX_CONTEXT},
        {"YaRN's attention factor", o->yarn_attention_factor, 1e6},
        {"YaRN's fast beta", o->yarn_beta_fast, 1e6},
        {"YaRN's slow beta", o->yarn_beta_slow, 1e6},
    };
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        if (!(fields[i].number >= 0 && fields[i].number <= fields[i].most))
            return FAIL(err, HEARTH_INVALID, "%s is %.10g, but must be from 0 to %.10g", fields[i].name,
                        fields[i].number, fields[i].most);
    if ((unsigned)o->load > HEARTH_LOAD_HEADER)
        return FAIL(err, HEARTH_INVALID, "`load` is not a hearth_load");
    return check_texts("overrides", o->overrides, o->override_count, err) &&
           check_texts("tensor_overrides", o->tensor_overrides, o->tensor_override_count, err);
}

static bool parse_cache_type(const char *name, quant_type *type, error *err)
{
    *type = QUANT_F16;
    if (!name || (quant_find(name, type) && (*type == QUANT_F32 || *type == QUANT_F16 || *type == QUANT_BF16 ||
                                             *type == QUANT_Q8_0 || *type == QUANT_Q4_0)))
        return true;
    return FAIL(err, HEARTH_UNSUPPORTED, "the cache type \"%s\" is none of f32, f16, bf16, q8_0 and q4_0", name);
}

static bool parse_scaling(const char *name, rope_scaling *scaling, error *err)
{
    static const char *const names[] = {[ROPE_NONE] = "none", [ROPE_LINEAR] = "linear", [ROPE_YARN] = "yarn"};
    *scaling = ROPE_FROM_FILE;
    for (size_t i = ROPE_NONE; name && i < COUNT_OF(names); i++)
        if (strcmp(name, names[i]) == 0)
            *scaling = (rope_scaling)i;
    return !name || *scaling != ROPE_FROM_FILE ||
           FAIL(err, HEARTH_UNSUPPORTED, "the RoPE scaling \"%s\" is none of none, linear and yarn", name);
}

static bool read_model_options(const hearth_options *o, model_options *out, error *err)
{
    *out = (model_options){
        .context = o->context,
        .headless = o->embeddings,
        .shapes_only = true,
        .rope = {.base = o->rope_base,
                 .factor = o->rope_factor,
                 .original_context = o->yarn_original_context,
                 .yarn_attention_factor = o->yarn_attention_factor,
                 .yarn_beta_fast = o->yarn_beta_fast,
                 .yarn_beta_slow = o->yarn_beta_slow},
    };
    return parse_cache_type(o->key_type, &out->key_type, err) &&
           parse_cache_type(o->value_type, &out->value_type, err) &&
           parse_scaling(o->rope_scaling, &out->rope.scaling, err);
}

static bool read_shapes(hearth_model *m, const hearth_options *o, model_options *shapes, error *err)
{
    if (!engine_open_adapters(m, o, err))
        return false;
    shapes->adapters = m->adapters;
    shapes->adapter_count = m->adapter_count;
    m->network = model_open(m->file, shapes, err);
    return m->network != NULL;
}

static placement_wish wish_for(const hearth_model *m, const hearth_options *o)
{
    return (placement_wish){
        .whole = m->network->plan,
        .draft = m->draft.uses_model ? &m->draft.wish : NULL,
        .experts = &m->experts.wish,
        .tower = m->vision.network ? &m->vision.wish : NULL,
        .layers = m->network->layers,
        .trained_context = MIN(MAX(m->network->trained_context, 1), MAX_CONTEXT),
        .device = m->device,
        .host = m->host,
        .other_host_bytes = PROGRAM_BYTES + engine_text_bytes(m),
        .host_bytes_per_token = m->draft.uses_ngrams ? NGRAM_BYTES_PER_TOKEN : 0,
        .device_layers = o->gpu_layers,
        .context = o->context,
        .batch_rows = o->batch_rows,
        .least_rows = m->vision.least_rows,
        .sequences = MAX(o->sequences, 1),
        .all_logits = o->all_logits || o->embeddings,
        .verified_rows = m->draft.lengths.most ? MAX_VERIFIED_ROWS : 0,
    };
}

/* As division_open. */
static bool divide(hearth_model *m, const hearth_options *o, const error *failure, error *err)
{
    division_wish wish = {0};
    if (!failure)
        wish = (division_wish){wish_for(m, o),
                               m->devices.each,
                               m->devices.count,
                               m->devices.asked,
                               o->load == HEARTH_LOAD_ALL,
                               engine_identify_header(m),
                               engine_identify_plan(m->network->plan)};
    placement_free(&m->where);
    m->shares = division_open(m->ranks, failure, &wish, &m->where, err);
    return m->shares != NULL;
}

static bool place(hearth_model *m, const hearth_options *o, error *err)
{
    if (o->cluster)
        return engine_summon_ranks(m, o, err) && divide(m, o, NULL, err);
    placement_wish wish = wish_for(m, o);
    wish.quiet = true;
    if (m->devices.count == 1 &&
        (!placement_choose(&wish, &m->where, err) ||
         (m->devices.may_spread && !placement_is_content(&wish, &m->where) && !engine_open_more_devices(m, o, err))))
        return false;
    if (m->devices.count > 1)
        return divide(m, o, NULL, err);
    placement_report(&wish, &m->where);
    return true;
}

/* "CUDA0,CUDA1", or "CUDA0 and 2 more ranks". */
static const char *name_devices(hearth_model *m)
{
    const placement *where = &m->where;
    bytes names = {0};
    for (int i = 0; i < where->stage_count && !where->stages[i].remote_rank; i++)
        if (i + 1 == where->stage_count || where->stages[i + 1].lane != where->stages[i].lane)
            bytes_format(&names, "%s%s", names.length ? "," : "", where->stages[i].device->device.name);
    int others = cluster_size(m->ranks) - 1;
    if (others)
        bytes_format(&names, " and %d more rank%s", others, others > 1 ? "s" : "");
    const char *text = names.failed ? NULL : arena_text(&m->memory, names.data, names.length);
    bytes_free(&names);
    return text ? text : where->uses[0].device.name;
}

static bool fits_everywhere(const hearth_model *m, error *why)
{
    const hearth_memory *use;
    for (int i = 0; (use = division_remote_memory(m->shares, i)); i++)
        if (use->left_bytes < 0)
            return FAIL(why, HEARTH_NO_MEMORY, "%s of rank %d is short of %lld MiB", use->device.name, use->rank,
                        (long long)DIVIDE_UP(-use->left_bytes, 1 << 20));
    return placement_fits(&m->where, why);
}

static void describe_network(hearth_model *m, const model_options *shapes)
{
    hearth_info *info = &m->info;
    const model *network = m->network;
    const placement *where = &m->where;
    info->vocabulary = network->vocabulary;
    info->layers = network->layers;
    info->width = network->width;
    info->experts = network->experts;
    info->experts_used = network->experts_used;
    info->trained_context = network->trained_context;
    info->context = where->context;
    info->sequences = where->limits.sequences;
    info->batch_rows = where->limits.rows;
    info->logit_rows = where->limits.wanted;
    info->gpu_layers = where->gpu_layers;
    info->exact_rows = INT_MAX;
    for (const stage *part = where->stages; part < where->stages + where->stage_count; part++)
        info->exact_rows = MIN(info->exact_rows, part->device->exact_rows);
    info->device = name_devices(m);
    info->shares = placement_lanes(where);
    info->key_type = quant_describe(shapes->key_type)->name;
    info->value_type = quant_describe(shapes->value_type)->name;
    info->fits = fits_everywhere(m, &m->shortage);
    info->shortage = m->shortage.message;
    info->tiered_layers = placement_tiered(where, false).layers;
    info->tiered_bytes = placement_tiered(where, false).all_bytes;
    info->can_shift = memory_can_shift(network->plan);
    info->adapters = m->adapter_count;
    info->image_tokens = m->vision.network ? m->vision.network->most_tokens : 0;
    info->draft_tokens = MIN(m->draft.lengths.most, engine_verified_rows(m) - 1);
}

/* Builds the plan again, with data and for the chosen context, and places it as before. */
static bool read_weights(hearth_model *m, const hearth_options *o, model_options settings, error *err)
{
    placement_choice choice = m->where.choice;
    settings.shapes_only = false;
    settings.context = choice.context;
    placement_free(&m->where);
    model_close(m->network);
    m->network = model_open(m->file, &settings, err);
    if (!m->network)
        return false;
    if (m->shares)
        return division_rearrange(m->shares, m->network->plan, &m->where, err);
    placement_wish wish = wish_for(m, o);
    return placement_arrange(&wish, choice, &m->where, err);
}

void engine_advance_meter(void *context, size_t more_bytes)
{
    load_meter *meter = context;
    meter->done_bytes = MIN(meter->done_bytes + more_bytes, meter->total_bytes);
    if (meter->options->progress)
        meter->options->progress("loading", meter->done_bytes, meter->total_bytes, meter->options->progress_context);
}

static residency plan_residency(const hearth_model *m, const hearth_options *o)
{
    residency r = {{m->draft.own_device}};
    for (int i = 0; i < m->devices.count; i++)
        r.devices[i + 1] = m->devices.each[i];
    for (size_t i = 0; i < COUNT_OF(r.devices); i++)
        if (o->gpu_heartbeat_seconds > 0 && r.devices[i] && r.devices[i]->beat)
            r.period_us = MAX((int64_t)(o->gpu_heartbeat_seconds * 1e6), SHORTEST_HEARTBEAT_US);
    if (o->gpu_heartbeat_seconds > 0 && !r.period_us)
        log_line(LOG_NOTICE, "--gpu-heartbeat-seconds has no effect: no layer is on a GPU");
    return r;
}

/* `content` stands for the weights. */
static bool compile(hearth_model *m, const hearth_options *o, fingerprint content, error *err)
{
    const placement *where = &m->where;
    load_meter meter = {.options = o};
    for (const stage *part = where->stages; part < where->stages + where->stage_count; part++)
        for (int i = 0; !part->remote_rank && i < part->steps->weight_count; i++)
            meter.total_bytes += plan_held_bytes(part->steps, part->steps->weights[i]);
    if (m->ranks)
        engine_release_others(m);
    if (!engine_open_tiers(m, o, content, err))
        return false;
    progress report = {.advance = engine_advance_meter, .context = &meter};
    if (cluster_rank(m->ranks))
        return stages_compile(where, m->compiled, report, err) && (m->own_lanes = engine_open_lanes(m, err));
    runner_scaling scaling = {(const void *)m->network->scale_columns.data, m->adapter_scales};
    m->steps = runner_open(where, scaling, m->ranks, report, err);
    if (m->steps && meter.done_bytes < meter.total_bytes)
        engine_advance_meter(&meter, meter.total_bytes);
    return m->steps != NULL;
}

static void note_loaded(hearth_model *m)
{
    if ((m->has_followers = m->ranks != NULL))
        cluster_loaded(m->ranks);
}

/* All ranks together. */
static bool load_stages(hearth_model *m, const hearth_options *o, model_options shapes, fingerprint *identity,
                        error *err)
{
    error why;
    fingerprint content;
    if (!engine_compare_weights(m, o, read_weights(m, o, shapes, &why) ? NULL : &why, &content, err))
        return false;
    if (!cluster_rank(m->ranks))
        content = engine_identify_file(m, o);
    *identity = engine_identify(m, o, content);
    if (!engine_agree_on_spinning(m, o, compile(m, o, content, &why) ? NULL : &why, err))
        return false;
    note_loaded(m);
    return true;
}

/* An H100 reads a prompt at 0.68 of its speed in steps of 512 rows, not 2,048; beside a link of 1 Gbit/s that counts
 * for a third. A core is as fast from 96 rows on with a dense model, but has to read every expert for its few rows. */
static int step_cost_rows(const hearth_model *m)
{
    enum { GPU_DIVISOR = 5, LINKED_GPU_DIVISOR = 16, DENSE_ROWS = 4 };
    const model *network = m->network;
    if (2 * m->where.gpu_layers > network->layers)
        return m->where.limits.rows / (m->ranks ? LINKED_GPU_DIVISOR : GPU_DIVISOR);
    return MAX(DENSE_ROWS, network->experts / MAX(network->experts_used, 1));
}

static bool start(hearth_model *m, const hearth_options *o, fingerprint identity, error *err)
{
    const placement *where = &m->where;
    m->best = arena_alloc(&m->memory, (size_t)where->limits.wanted, sizeof *m->best);
    m->in_batch = arena_alloc(&m->memory, (size_t)where->limits.sequences, sizeof *m->in_batch);
    m->step_us = arena_alloc(&m->memory, (size_t)where->whole->step_count, sizeof *m->step_us);
    if (!m->best || !m->in_batch || !m->step_us)
        return FAIL_NO_MEMORY(err);
    if (!engine_open_conversations(m, o, identity, err) || !engine_start_drafts(m, o, identity, err))
        return false;
    m->requests = scheduler_open(&(workplace){m->steps, m->conversations, &where->limits, m->network->vocabulary,
                                              where->context, m->adapter_count, !m->info.can_shift, m->draft.rounds,
                                              where->streams_experts, m->vision.steps, step_cost_rows(m)},
                                 plan_residency(m, o), err);
    return m->requests != NULL;
}

static bool load(hearth_model *m, const hearth_options *o, error *err)
{
    model_options shapes;
    if (!check_options(o, err) || !read_model_options(o, &shapes, err))
        return false;
    for (int i = 0; i < o->override_count; i++)
        if (!engine_override_key(m->file, o->overrides[i], err))
            return false;
    if (o->load != HEARTH_LOAD_VOCABULARY && engine_holds_policy(m->file))
        return engine_open_policy(m, o, shapes, err);
    if (o->load != HEARTH_LOAD_VOCABULARY && !read_shapes(m, o, &shapes, err))
        return false;
    if (!engine_open_text(m, o->chat_template, err))
        return false;
    engine_describe_file(m);
    if (o->load == HEARTH_LOAD_VOCABULARY)
        return true;

    if (!engine_choose_pooling(m, o, err) || !engine_open_devices(m, o, err) ||
        !engine_plan_vision(m, o, &shapes, err) || !engine_plan_drafts(m, o, &shapes, err) ||
        !engine_plan_experts(m, o, err) || !place(m, o, err))
        return false;
    engine_report_experts(m, o);
    describe_network(m, &shapes);
    m->info.conversation_bytes = engine_conversation_bytes(m, o->cache_ram_mib);
    m->info.threads = o->threads ? o->threads : machine_survey("").cores;
    if (o->load == HEARTH_LOAD_HEADER) {
        note_loaded(m);
        return true;
    }
    if (o->context > m->network->trained_context && !o->rope_factor)
        log_line(LOG_NOTICE, "the context of %d tokens is longer than the %d that the model was trained for",
                 o->context, m->network->trained_context);
    fingerprint identity;
    return (m->shares || placement_fits(&m->where, err)) && load_stages(m, o, shapes, &identity, err) &&
           engine_start_vision(m, o, err) && start(m, o, identity, err);
}

hearth_model *engine_open(source *file, const hearth_options *options, error *err)
{
    hearth_model *m = calloc(1, sizeof *m);
    if (!m) {
        source_close(file);
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    m->file = file;
    m->load = options->load;
    if (!load(m, options, err)) {
        hearth_close(m);
        return NULL;
    }
    return m;
}

/* All of `load` up to the placement, less text and drafts. */
static bool prepare_share(hearth_model *m, const hearth_options *o, const summons *call, model_options *shapes,
                          error *err)
{
    if (!check_options(o, err) || !read_model_options(o, shapes, err) || !(m->file = source_open(o->path, err)))
        return false;
    source_forget_vocabulary(m->file);
    for (int i = 0; i < o->override_count; i++)
        if (!engine_override_key(m->file, o->overrides[i], err))
            return false;
    if (call->has_mtp_file && !o->draft_path)
        return FAIL(err, HEARTH_INVALID, "-md does not name the file of the MTP block, as it does on rank 0");
    if (call->has_mtp_file && !(m->draft.file = source_open(o->draft_path, err)))
        return false;
    shapes->mtp_file = m->draft.mtp_file = call->has_mtp_file ? m->draft.file : call->has_mtp ? m->file : NULL;
    m->draft.lengths.most = call->has_drafts;
    shapes->takes_images = call->takes_images;
    m->vision.least_rows = call->least_rows;
    if (!read_shapes(m, o, shapes, err) || !engine_open_devices(m, o, err))
        return false;
    m->devices.asked = call->asked;
    engine_describe_file(m);
    return engine_plan_experts(m, o, err);
}

hearth_model *engine_open_share(const hearth_options *own, const summons *call)
{
    hearth_options o = *own;
    o.load = call->load;
    o.context = call->context;
    o.sequences = call->sequences;
    o.batch_rows = call->batch_rows;
    o.all_logits = call->all_logits;
    o.embeddings = call->embeddings;
    hearth_model *m = calloc(1, sizeof *m);
    error why = {HEARTH_NO_MEMORY, "out of memory"};
    if (!m) {
        division_open(o.cluster, &why, NULL, &(placement){0}, NULL);
        return NULL;
    }
    m->load = o.load;
    m->ranks = o.cluster;
    model_options shapes = {0};
    if (divide(m, &o, prepare_share(m, &o, call, &shapes, &why) ? NULL : &why, NULL)) {
        engine_report_experts(m, &o);
        describe_network(m, &shapes);
        if (o.load == HEARTH_LOAD_HEADER || load_stages(m, &o, shapes, &(fingerprint){0}, NULL))
            return m;
    }
    hearth_close(m);
    return NULL;
}

hearth_model *hearth_open(const hearth_options *options, hearth_error *err)
{
    hearth_options known = {0};
    if (!sized_copy(&known, sizeof known, options, err))
        return NULL;
    if (!known.path) {
        error_set(err, HEARTH_INVALID, "no model was named");
        return NULL;
    }
    source *file = source_open(known.path, err);
    return file ? engine_open(file, &known, err) : NULL;
}

void hearth_close(hearth_model *m)
{
    if (!m)
        return;
    scheduler_close(m->requests);
    engine_close_policy(m);
    engine_close_drafts(m);
    memory_close(m->conversations);
    runner_close(m->steps);
    lanes_close(m->own_lanes);
    if (cluster_rank(m->ranks))
        stages_discard(&m->where, m->compiled);
    else
        engine_dismiss_ranks(m);
    engine_close_vision(m);
    engine_close_tiers(m);
    placement_free(&m->where);
    division_close(m->shares);
    engine_close_devices(m);
    model_close(m->network);
    engine_close_adapters(m);
    lexicon_close(m->lexicon);
    engine_close_text(m);
    source_close(m->file);
    arena_free(&m->memory);
    free(m);
}

bool engine_has_weights(const hearth_model *m, error *err)
{
    if (m->policy)
        return FAIL(err, HEARTH_UNSUPPORTED, "the model is a robot policy: it gives actions, and no text");
    return m->load == HEARTH_LOAD_ALL || FAIL(err, HEARTH_INVALID, "the model was opened without its weights");
}

bool engine_can_run(const hearth_model *m, error *err)
{
    return engine_has_weights(m, err) &&
           (!m->info.pooling ||
            FAIL(err, HEARTH_UNSUPPORTED, "the model was opened for embeddings (--embeddings), so it writes no text"));
}
