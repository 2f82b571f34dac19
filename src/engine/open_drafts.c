/* The options about drafts, and the opening of an MTP block or a draft model beside the main one. */
#include "backend/devices.h"
#include "base/log.h"
#include "engine/engine.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum {
    FIXED_DRAFT = 3,
    /* llama.cpp's allowances: a family's files differ in their padding and in their first control tokens. */
    MOST_EXTRA_TOKENS = 128,
    FIRST_COMPARED_TOKEN = 5,
    DRAFT_RAM_BYTES = 256 << 20, /* for the draft model's earlier conversations */
};

/* ---- Options ---- */

typedef enum draft_type { TYPE_NONE, TYPE_NGRAM, TYPE_MODEL, TYPE_MTP, TYPE_MISSING, TYPE_COUNT } draft_type;

static const struct {
    const char *name;
    draft_type type;
} types[] = {
    {"none", TYPE_NONE},
    {"ngram-simple", TYPE_NGRAM},
    {"ngram-map-k", TYPE_NGRAM},
    {"ngram-map-k4v", TYPE_NGRAM},
    {"ngram-mod", TYPE_NGRAM},
    {"ngram-cache", TYPE_NGRAM},
    {"draft-simple", TYPE_MODEL},
    {"draft-mtp", TYPE_MTP},
    {"draft-eagle3", TYPE_MISSING},
    {"draft-dflash", TYPE_MISSING},
    {"draft-dflash2", TYPE_MISSING},
    {"draft-dspark", TYPE_MISSING},
    {"draft-lilicorr", TYPE_MISSING},
};

/* Drafts change only speed, so a script that asks for a missing kind still starts. */
static bool read_types(const char *list, bool asked[TYPE_COUNT], error *err)
{
    for (size_t length;; list += length + 1) {
        size_t i = 0;
        length = strcspn(list, ",");
        while (i < COUNT_OF(types) && (strlen(types[i].name) != length || memcmp(types[i].name, list, length) != 0))
            i++;
        if (i == COUNT_OF(types))
            return FAIL(err, HEARTH_INVALID,
                        "the draft type \"%.*s\" is unknown; Hearth has none, ngram-simple, draft-mtp and draft-simple",
                        (int)MIN(length, 40), list);
        if (types[i].type == TYPE_MISSING)
            log_line(LOG_NOTICE, "Hearth lacks %s, and drafts from n-grams in its place", types[i].name);
        asked[types[i].type == TYPE_MISSING ? TYPE_NGRAM : types[i].type] = true;
        if (!list[length])
            return true;
    }
}

static bool read_lengths(draft_parts *d, const hearth_options *o, error *err)
{
    int most = o->draft_most ? o->draft_most : o->draft_fixed ? MAX(FIXED_DRAFT, o->draft_least) : MAX_DRAFT;
    if (o->draft_least < 0 || (most > 0 && o->draft_least > MIN(most, MAX_DRAFT)))
        return FAIL(err, HEARTH_INVALID, "the shortest draft is %d tokens, but must be from 0 to the longest, %d",
                    o->draft_least, MIN(most, MAX_DRAFT));
    if (!(o->draft_least_probability >= 0 && o->draft_least_probability <= 1))
        return FAIL(err, HEARTH_INVALID, "the least probability of a draft must be from 0 to 1");
    if (o->draft_store && !*o->draft_store)
        return FAIL(err, HEARTH_INVALID, "the path for the estimates of drafts is empty");
    if (o->draft_most > MAX_DRAFT)
        log_line(LOG_NOTICE, "a draft has at most %d tokens, not %d", MAX_DRAFT, most);
    d->lengths = (tuner_settings){o->draft_least, o->embeddings ? 0 : MAX(MIN(most, MAX_DRAFT), 0), o->draft_fixed};
    return true;
}

static bool blame_draft_model(error *err)
{
    error_prefix(err, "the draft model");
    return false;
}

/* The file of -md is a draft model, unless it holds only an MTP block or only draft-mtp can use it. */
static bool choose_by_file(draft_parts *d, const hearth_options *o, const bool asked[TYPE_COUNT], error *err)
{
    if (!(d->file = source_open(o->draft_path, err)))
        return blame_draft_model(err);
    mtp_content content = model_find_mtp(d->file);
    d->uses_model = asked[TYPE_MODEL] && content != MTP_ALONE;
    if (d->uses_model && asked[TYPE_MTP] && o->draft_types)
        log_line(LOG_NOTICE, "the draft model drafts in place of an MTP block");
    if (d->uses_model)
        return true;
    d->mtp_file = d->file;
    if (!asked[TYPE_MTP])
        return FAIL(err, HEARTH_INVALID, "%s holds only an MTP block, which needs draft-mtp", o->draft_path);
    return content != MTP_NONE || FAIL(err, HEARTH_INVALID, "%s has no MTP block for draft-mtp", o->draft_path);
}

static bool choose_drafters(hearth_model *m, const hearth_options *o, error *err)
{
    draft_parts *d = &m->draft;
    bool all = !o->draft_types, asked[TYPE_COUNT] = {[TYPE_NGRAM] = all, [TYPE_MODEL] = all, [TYPE_MTP] = all};
    if (!all && !read_types(o->draft_types, asked, err))
        return false;
    if (!all && asked[TYPE_MODEL] && !o->draft_path)
        return FAIL(err, HEARTH_INVALID, "draft-simple needs a draft model (-md)");
    if (!d->lengths.most)
        memset(asked, 0, sizeof asked);
    d->uses_ngrams = asked[TYPE_NGRAM];
    if (o->draft_path && (asked[TYPE_MODEL] || asked[TYPE_MTP]))
        return choose_by_file(d, o, asked, err);
    if (o->draft_path)
        log_line(LOG_NOTICE, "the draft model is not loaded, since neither draft-simple nor draft-mtp is in use");
    if (asked[TYPE_MTP] && model_find_mtp(m->file) != MTP_NONE) {
        d->mtp_file = m->file;
    } else if (asked[TYPE_MTP] && !all) {
        log_line(LOG_NOTICE, "the model has no MTP block, so n-grams draft in its place; -md can name a block's file");
        d->uses_ngrams = true;
    }
    return true;
}

/* ---- Shapes and devices ---- */

static bool check_tokens(const hearth_model *m, error *err)
{
    const source_key *own = source_find_key(m->draft.file, "tokenizer.ggml.tokens");
    const source_key *others = source_find_key(m->file, "tokenizer.ggml.tokens");
    key_text a, b;
    for (size_t i = FIRST_COMPARED_TOKEN; key_string(own, i, &a) && key_string(others, i, &b); i++)
        if (a.length != b.length || memcmp(a.data, b.data, a.length) != 0)
            return FAIL(err, HEARTH_INVALID,
                        "its vocabulary differs: token %zu is '%.40s', and the main model's '%.40s'", i, a.data,
                        b.data);
    return true;
}

static bool check_vocabulary(const hearth_model *m, error *err)
{
    int size = m->draft.network->vocabulary, main_size = m->network->vocabulary;
    if (abs(size - main_size) > MOST_EXTRA_TOKENS)
        return FAIL(err, HEARTH_INVALID, "its vocabulary has %d tokens, and the main model's %d", size, main_size);
    return check_tokens(m, err);
}

static bool is_named(const backend *b, const char *name)
{
    const char *own = b ? b->device.name : "";
    while (*own && tolower((unsigned char)*own) == tolower((unsigned char)*name))
        own++, name++;
    return b && !*own && !*name;
}

/* The main model's backends are shared where they serve: two pools of threads would spin on each other's cores. */
static bool open_devices(hearth_model *m, const hearth_options *o, error *err)
{
    draft_parts *d = &m->draft;
    backend *cpu = is_named(m->device, "CPU") ? m->device : m->host;
    const char *name = o->draft_device && strcmp(o->draft_device, "none") == 0 ? "CPU" : o->draft_device;
    bool wants_unused_gpu = o->gpu_layers < 0 && o->draft_gpu_layers > 0 && !o->device;
    backend *device = !name ? (wants_unused_gpu ? NULL : m->device) : is_named(m->device, name) ? m->device : NULL;
    if (!device && !(device = cpu && name && is_named(cpu, name) ? cpu : NULL) &&
        !(device = d->own_device = devices_open(name, o->threads, o->prompt_threads, err)))
        return false;
    if (is_named(device, "CPU"))
        device = cpu = cpu ? cpu : device;
    if (!cpu && (device->device.is_gpu || o->draft_gpu_layers) &&
        !(cpu = d->own_host = devices_open("CPU", o->threads, o->prompt_threads, err)))
        return false;
    d->wish.device = device;
    d->wish.host = device == cpu ? NULL : cpu;
    return true;
}

static bool read_shapes(hearth_model *m, const hearth_options *o, const model_options *main_shapes, error *err)
{
    draft_parts *d = &m->draft;
    d->shapes = (model_options){main_shapes->key_type, main_shapes->value_type, o->context, .shapes_only = true};
    d->network = model_open(d->file, &d->shapes, err);
    if (!d->network || !check_vocabulary(m, err))
        return false;
    d->wish = (placement_wish){.whole = d->network->plan,
                               .layers = d->network->layers,
                               .device_layers = o->draft_gpu_layers ? o->draft_gpu_layers : d->network->layers,
                               .batch_rows = o->batch_rows,
                               .sequences = MAX(o->sequences, 1),
                               .quiet = true};
    return open_devices(m, o, err);
}

/* A block that nobody asked for does not keep its model from running. */
static bool add_mtp_block(hearth_model *m, const hearth_options *o, model_options *shapes, error *err)
{
    draft_parts *d = &m->draft;
    error why;
    shapes->mtp_file = d->mtp_file;
    model *with_block = model_open(m->file, shapes, &why);
    if (with_block && (!d->file || check_tokens(m, &why))) {
        model_close(m->network);
        m->network = with_block;
        return true;
    }
    model_close(with_block);
    if (d->file || o->draft_types || why.status == HEARTH_NO_MEMORY)
        return FAIL(err, why.status, "the MTP block%s%s: %s", d->file ? " in " : "", d->file ? o->draft_path : "",
                    why.message);
    log_line(LOG_NOTICE, "the model's MTP block is not used: %s", why.message);
    shapes->mtp_file = d->mtp_file = NULL;
    return true;
}

static void report_idle_options(const draft_parts *d, const hearth_options *o)
{
    if ((o->draft_device || o->draft_gpu_layers) && !d->uses_model)
        log_line(LOG_NOTICE, "-devd and -ngld have no effect: %s",
                 d->mtp_file ? "an MTP block runs where the model's last layer does" : "no draft model is in use");
    if (o->draft_least_probability > 0 && !d->uses_model && !d->mtp_file)
        log_line(LOG_NOTICE, "--spec-draft-p-min has no effect: neither a draft model nor an MTP block is in use");
    if (o->draft_store && (o->draft_fixed || !d->lengths.most))
        log_line(LOG_NOTICE, "--spec-smart-store has no effect: %s",
                 d->lengths.most ? "nothing is learnt with --no-spec-smart" : "drafts are off");
}

bool engine_plan_drafts(hearth_model *m, const hearth_options *o, model_options *shapes, error *err)
{
    draft_parts *d = &m->draft;
    if (!read_lengths(d, o, err) || !choose_drafters(m, o, err) || (d->mtp_file && !add_mtp_block(m, o, shapes, err)))
        return false;
    if (!d->uses_ngrams && !d->uses_model && !d->mtp_file)
        d->lengths.most = 0;
    report_idle_options(d, o);
    return !d->uses_model || read_shapes(m, o, shapes, err) || blame_draft_model(err);
}

/* ---- Starting ---- */

static bool load_model(hearth_model *m, const hearth_options *o, error *err)
{
    draft_parts *d = &m->draft;
    d->shapes.shapes_only = false;
    d->shapes.context = d->wish.context = m->where.context;
    model_close(d->network);
    if (!(d->network = model_open(d->file, &d->shapes, err)))
        return false;
    d->wish.whole = d->network->plan;
    if (!placement_choose(&d->wish, &d->where, err) || !placement_fits(&d->where, err) ||
        !(d->steps = runner_open(&d->where, (runner_scaling){0}, NULL, (progress){0}, err)))
        return false;
    d->conversations = memory_open(&(memory_setup){.sequences = runner_state(d->steps),
                                                   .limits = &d->where.limits,
                                                   .stages = runner_stages(d->steps),
                                                   .stage_count = d->where.stage_count,
                                                   .can_shift = memory_can_shift(d->network->plan),
                                                   .ram_bytes = o->cache_ram_mib < 0 ? 0 : DRAFT_RAM_BYTES},
                                   err);
    draft_model_setup setup = {&d->where, d->steps, d->conversations, d->network->vocabulary};
    return d->conversations && (d->drafter = draft_model_open(&setup, err));
}

static fingerprint add_placement(fingerprint sum, const placement *p)
{
    for (const hearth_memory *use = p->uses; use < p->uses + p->use_count; use++) {
        const uint64_t numbers[] = {(uint64_t)use->layers, use->weight_bytes};
        sum = fingerprint_add(sum, use->device.description, strlen(use->device.description));
        sum = fingerprint_add(sum, numbers, sizeof numbers);
    }
    return sum;
}

static bool name_store(hearth_model *m, const hearth_options *o, drafting_setup *setup, error *err)
{
    if (o->draft_fixed || !(o->draft_store || o->cache_folder))
        return true;
    setup->store_is_named = o->draft_store != NULL;
    setup->store = o->draft_store ? arena_text(&m->memory, o->draft_store, strlen(o->draft_store))
                                  : engine_name_file(m, o->cache_folder, "drafts", setup->subject, err);
    return setup->store || FAIL_NO_MEMORY(err);
}

bool engine_start_drafts(hearth_model *m, const hearth_options *o, fingerprint identity, error *err)
{
    draft_parts *d = &m->draft;
    if (!m->info.draft_tokens)
        return true;
    if (d->uses_model && !load_model(m, o, err))
        return blame_draft_model(err);
    fingerprint subject = fingerprint_add(identity, HEARTH_VERSION, sizeof HEARTH_VERSION);
    subject = fingerprint_add(subject, &m->info.threads, sizeof m->info.threads);
    if (d->mtp_file)
        d->block = (draft_block){m->steps, m->conversations, !o->draft_fixed};
    drafting_setup setup = {.lengths = d->lengths,
                            .uses_ngrams = d->uses_ngrams,
                            .model = d->drafter,
                            .block = d->block,
                            .least_probability = o->draft_least_probability,
                            .tiers = m->experts.tiers,
                            .vocabulary = m->info.vocabulary,
                            .context = m->where.context,
                            .sequences = m->info.sequences,
                            .rows = engine_verified_rows(m),
                            .subject = add_placement(add_placement(subject, &m->where), &d->where)};
    return name_store(m, o, &setup, err) && (d->rounds = drafting_open(&setup, err));
}

int engine_verified_rows(const hearth_model *m)
{
    return MIN(MIN(m->info.exact_rows, m->info.logit_rows), MAX_VERIFIED_ROWS);
}

void engine_close_drafts(hearth_model *m)
{
    draft_parts *d = &m->draft;
    drafting_close(d->rounds);
    draft_model_close(d->drafter);
    memory_close(d->conversations);
    runner_close(d->steps);
    placement_free(&d->where);
    if (d->own_host)
        d->own_host->close(d->own_host);
    if (d->own_device)
        d->own_device->close(d->own_device);
    model_close(d->network);
    source_close(d->file);
}
