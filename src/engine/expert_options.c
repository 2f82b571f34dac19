/* The options about experts. llama.cpp's flags say which experts stay off the GPU; here they only give a budget. */
#include "base/log.h"
#include "engine/engine.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdio.h>
#include <string.h>

enum { MIB = 1 << 20 };

typedef enum target { TARGET_UNSET, TARGET_GPU, TARGET_CPU } target;

typedef struct rule {
    const char *text; /* PATTERN=TARGET, which need not end in a NUL */
    int length, pattern_length;
    target to;
} rule;

static bool read_misses(const char *name, miss_route *route, error *err)
{
    static const char *const names[] = {
        [MISSES_FASTEST] = "fastest", [MISSES_ON_DEVICE] = "gpu", [MISSES_ON_CPU] = "cpu", [MISSES_SHARED] = "shared"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (!name || strcmp(name, names[i]) == 0) {
            *route = (miss_route)i;
            return true;
        }
    return FAIL(err, HEARTH_UNSUPPORTED, "the route for misses \"%s\" is none of fastest, gpu, cpu and shared", name);
}

/* ---- --override-tensor ---- */

static bool is_word(const char *text, size_t length, const char *word)
{
    return strlen(word) == length && memcmp(text, word, length) == 0;
}

static bool read_rule(const hearth_model *m, const char *text, size_t length, rule *r, error *err)
{
    *r = (rule){text, (int)length, (int)strcspn(text, "=")};
    if (!r->pattern_length || r->pattern_length >= r->length)
        return FAIL(err, HEARTH_INVALID, "-ot: '%.*s' is not PATTERN=CPU", r->length, text);
    const char *name = text + r->pattern_length + 1;
    length -= (size_t)r->pattern_length + 1;
    if (is_word(name, length, "CPU") || is_word(name, length, "CUDA_Host"))
        r->to = TARGET_CPU;
    else if (is_word(name, length, m->device->device.name))
        r->to = TARGET_GPU;
    return r->to || FAIL(err, HEARTH_UNSUPPORTED, "-ot: '%.*s' names neither the CPU nor the device in use, %s",
                         r->length, text, m->device->device.name);
}

static bool match_tensors(const source *file, const rule *r, const pcre2_code *pattern, target *targets, error *err)
{
    pcre2_match_data *room = pcre2_match_data_create(1, NULL);
    bool ok = room || FAIL_NO_MEMORY(err), matches_any = false;
    for (size_t i = 0; ok && i < source_tensor_count(file); i++) {
        const char *name = source_tensor_at(file, i)->name;
        int found = pcre2_match(pattern, (PCRE2_SPTR)name, PCRE2_ZERO_TERMINATED, 0, 0, room, NULL);
        matches_any |= found >= 0;
        if (found == PCRE2_ERROR_NOMEMORY)
            ok = FAIL_NO_MEMORY(err);
        else if (found < PCRE2_ERROR_NOMATCH)
            ok = FAIL(err, HEARTH_INVALID, "-ot: '%.*s' takes too long to match", r->length, r->text);
        if (found < 0 || targets[i])
            continue;
        targets[i] = r->to;
        if (r->to == TARGET_CPU && !strstr(name, "_exps"))
            ok = FAIL(err, HEARTH_UNSUPPORTED,
                      "-ot: '%.*s' matches %s, and only routed experts (_exps) can leave their layer; see -ngl",
                      r->length, r->text, name);
    }
    if (ok && !matches_any)
        log_line(LOG_NOTICE, "-ot: '%.*s' matches no tensor", r->length, r->text);
    pcre2_match_data_free(room);
    return ok;
}

static bool apply_rule(const source *file, const rule *r, target *targets, error *err)
{
    int code;
    PCRE2_SIZE at;
    pcre2_code *pattern = pcre2_compile((PCRE2_SPTR)r->text, (size_t)r->pattern_length, 0, &code, &at, NULL);
    if (!pattern && code == PCRE2_ERROR_HEAP_FAILED)
        return FAIL_NO_MEMORY(err);
    if (!pattern) {
        PCRE2_UCHAR why[128];
        pcre2_get_error_message(code, why, sizeof why);
        return FAIL(err, HEARTH_INVALID, "-ot: '%.*s' is not a pattern: %s", r->pattern_length, r->text, (char *)why);
    }
    bool ok = match_tensors(file, r, pattern, targets, err);
    pcre2_code_free(pattern);
    return ok;
}

/* The first rule that matches a tensor places it. */
static bool apply_overrides(const hearth_model *m, const hearth_options *o, target *targets, error *err)
{
    for (int i = 0; i < o->tensor_override_count; i++) {
        const char *rest = o->tensor_overrides[i];
        do {
            rule r;
            if (!read_rule(m, rest, strcspn(rest, ",;"), &r, err) || !apply_rule(m->file, &r, targets, err))
                return false;
            rest += r.length;
        } while (*rest++);
    }
    return true;
}

static target target_of(const source *file, const target *targets, const weight *w)
{
    for (size_t i = 0; i < source_tensor_count(file); i++)
        if (strcmp(source_tensor_at(file, i)->name, w->name) == 0)
            return targets[i];
    return TARGET_UNSET;
}

static bool imply_budget(hearth_model *m, const hearth_options *o, error *err)
{
    target *targets = arena_alloc(&m->memory, source_tensor_count(m->file) + 1, sizeof *targets);
    if (!targets)
        return FAIL_NO_MEMORY(err);
    if (!apply_overrides(m, o, targets, err))
        return false;
    const plan *p = m->network->plan;
    size_t kept_bytes = 0;
    bool moves_any = false;
    for (const step *s = p->steps; s < p->steps + p->step_count; s++)
        for (int part = 0; s->kind == STEP_EXPERTS && part < EXPERT_PARTS; part++) {
            const weight *w = expert_part(&s->experts.routed, part);
            target to = target_of(m->file, targets, w);
            bool moves = to ? to == TARGET_CPU : s->layer < o->cpu_expert_layers;
            kept_bytes += moves ? 0 : weight_bytes(w);
            moves_any |= moves;
        }
    m->experts.is_implied = m->experts.wish.is_for_all_layers = true;
    m->experts.wish.fixes_device = moves_any || o->moe_cache_mib;
    m->experts.wish.device_bytes = (moves_any ? kept_bytes : 0) + (size_t)o->moe_cache_mib * MIB;
    return true;
}

bool engine_plan_experts(hearth_model *m, const hearth_options *o, error *err)
{
    m->experts.wish = (expert_wish){.fixes_device = o->expert_gpu_mib != 0,
                                    .device_bytes = (size_t)MAX(o->expert_gpu_mib, 0) * MIB,
                                    .host_bytes = (size_t)o->expert_ram_mib * MIB,
                                    .conversation_mib = o->cache_ram_mib};
    if (o->expert_profile_folder && !*o->expert_profile_folder)
        return FAIL(err, HEARTH_INVALID, "the path of the folder for expert profiles is empty");
    bool implies = o->cpu_expert_layers || o->tensor_override_count || o->moe_cache_mib;
    if (implies && o->expert_gpu_mib)
        return FAIL(err, HEARTH_INVALID,
                    "--expert-l1-mib sets the video memory for experts, and so do --cpu-moe, --n-cpu-moe, -ot and "
                    "--moe-cache-mib; give one kind");
    return read_misses(o->expert_misses, &m->experts.misses, err) && (!implies || imply_budget(m, o, err));
}

/* ---- What came of them ---- */

static void report_unused(const hearth_model *m, const hearth_options *o)
{
    bool on_gpu = placement_tiered(&m->where, true).layers, anywhere = placement_tiered(&m->where, false).layers;
    const struct {
        const char *flag;
        bool is_unused;
    } flags[] = {
        {"--expert-l1-mib", o->expert_gpu_mib && !on_gpu},
        {"--cpu-moe or --n-cpu-moe", o->cpu_expert_layers && !on_gpu},
        {"-ot", o->tensor_override_count && !on_gpu},
        {"--moe-cache-mib", o->moe_cache_mib && !on_gpu},
        {"--expert-misses", o->expert_misses && !on_gpu},
        {"--expert-l2-mib", o->expert_ram_mib && !anywhere},
        {"--expert-profile-dir", o->expert_profile_folder && !anywhere},
    };
    bool has_gpu = m->where.gpu_layers;
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        bool needs_gpu = i + 2 < COUNT_OF(flags);
        if (flags[i].is_unused)
            log_line(LOG_NOTICE, "%s has no effect: %s", flags[i].flag,
                     !m->network->experts    ? "the model has no experts"
                     : needs_gpu && !has_gpu ? "no layer is on a GPU"
                                             : "every expert stays with its layer");
    }
}

void engine_report_experts(const hearth_model *m, const hearth_options *o)
{
    const placement *where = &m->where;
    report_unused(m, o);
    double all = (double)placement_tiered(where, false).all_bytes / MIB;
    if (all == 0 || !placement_fits(where, NULL))
        return;
    double in_ram = 0, on_gpu = 0;
    const char *gpu_name = NULL;
    for (const hearth_memory *use = where->uses; use < where->uses + where->use_count; use++) {
        *(use->device.is_gpu ? &on_gpu : &in_ram) += (double)use->expert_bytes / MIB;
        if (use->device.is_gpu)
            gpu_name = gpu_name ? "the GPUs" : use->device.name;
    }
    const char *rest = on_gpu + in_ram < all ? "; the others are read from the file, which is slower" : "";
    if (!placement_tiered(where, true).layers)
        log_line(LOG_NOTICE, "%.0f MiB of experts get %.0f MiB of RAM, for the most used%s", all, in_ram, rest);
    else
        log_line(LOG_NOTICE, "%.0f MiB of experts get %.0f MiB on %s%s and %.0f MiB of RAM%s", all, on_gpu, gpu_name,
                 m->experts.is_implied && m->experts.wish.fixes_device
                     ? ", as llama.cpp's flags would give them, but for the most used of any layer,"
                     : ", for the most used,",
                 in_ram, rest);
}
