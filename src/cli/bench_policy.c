/* `hearth bench` for a robot policy: the time from an observation to its chunk of actions. */
#include "base/common.h"
#include "base/log.h"
#include "base/random.h"
#include "base/thread.h"
#include "cli/bench.h"
#include "cli/console.h"
#include "cli/setup.h"

#include <stdlib.h>
#include <string.h>

enum { GPU_REPETITIONS = 200, CPU_REPETITIONS = 5, MOST_PROFILED = 10, USUAL_VIEWS = 2 };
enum { WHOLE, PREPARE, VISION, PREFIX, DENOISE, SERIES };

static const char *const series_names[SERIES] = {"chunk", "prepare", "vision", "prefix", "denoise"};

typedef struct series {
    double *ms;
    int count;
} series;

typedef struct policy_bench {
    settings *settings;
    hearth_model *model;
    const hearth_info *info;
    hearth_observation observation;
    float *state;
    uint64_t random;
    series times[SERIES];
    int fewest_tokens, most_tokens;
    uint64_t checksum; /* of the bits of the timed chunks */
} policy_bench;

static bool check_flags(const settings *s, error *err)
{
    int lists = s->bench.prompts.count + s->bench.replies.count + s->bench.pairs.count + s->bench.depths.count +
                s->bench.sequences.count + s->bench.drafts.count;
    return (!lists && !s->token_file) ||
           FAIL(err, HEARTH_INVALID, "-p, -n, -pg, -d, -np, --n-draft and --tokens do not apply to a robot policy");
}

static bool prepare(policy_bench *b, int repetitions, error *err)
{
    const hearth_policy_info *policy = b->info->policy;
    arena *memory = &b->settings->memory;
    int count = b->settings->bench.views ? b->settings->bench.views : MIN(USUAL_VIEWS, policy->camera_count);
    size_t length = 3 * (size_t)policy->image_side * (size_t)policy->image_side;
    if (count > policy->camera_count)
        return FAIL(err, HEARTH_INVALID, "--views: the policy has only %d cameras", policy->camera_count);
    hearth_view *views = arena_alloc(memory, (size_t)count, sizeof *views);
    uint8_t *pixels = arena_alloc(memory, (size_t)count, length);
    double *ms = arena_alloc(memory, SERIES * (size_t)repetitions, sizeof *ms);
    b->state = arena_alloc(memory, (size_t)policy->state_size, sizeof *b->state);
    if (!views || !pixels || !ms || !b->state)
        return FAIL_NO_MEMORY(err);
    for (size_t i = 0; i < (size_t)count * length; i++)
        pixels[i] = (uint8_t)random_bits(&b->random);
    for (int i = 0; i < count; i++)
        views[i] = (hearth_view){pixels + (size_t)i * length, length, policy->image_side, policy->image_side};
    for (size_t i = 0; i < SERIES; i++)
        b->times[i].ms = ms + i * (size_t)repetitions;
    b->observation = (hearth_observation){.size = sizeof b->observation,
                                          .views = views,
                                          .view_count = count,
                                          .instruction = "pick up the red cup and put it on the plate",
                                          .state = b->state,
                                          .state_count = policy->state_size};
    return true;
}

static void record(policy_bench *b, int which, double us)
{
    b->times[which].ms[b->times[which].count++] = us / 1e3;
}

static void record_chunk(policy_bench *b, const hearth_actions *chunk, int64_t whole_us)
{
    record(b, WHOLE, (double)whole_us);
    record(b, PREPARE, (double)chunk->prepare_us);
    b->fewest_tokens = b->fewest_tokens ? MIN(b->fewest_tokens, chunk->prefix_tokens) : chunk->prefix_tokens;
    b->most_tokens = MAX(b->most_tokens, chunk->prefix_tokens);
    for (int i = 0; i < chunk->count * chunk->action_size; i++) {
        uint32_t bits;
        memcpy(&bits, &chunk->values[i], sizeof bits);
        uint64_t mixed = b->checksum ^ bits;
        b->checksum = random_bits(&mixed);
    }
}

typedef enum { WARMING_UP, TIMING, PROFILING } purpose;

/* Each call has a new state, and so a prompt of another length, as on a robot. */
static bool repeat(policy_bench *b, int count, purpose why, error *err)
{
    for (int round = 0; round < count; round++) {
        if (why == TIMING)
            log_line(b->settings->bench.progress ? LOG_INFO : LOG_DEBUG, "repetition %d of %d", round + 1, count);
        for (int i = 0; i < b->observation.state_count; i++)
            b->state[i] = (float)(2 * random_unit(&b->random) - 1);
        b->observation.seed++;
        b->observation.profile = why == PROFILING;
        int64_t start_us = clock_us();
        hearth_actions *chunk = hearth_act(b->model, &b->observation, err);
        if (!chunk)
            return false;
        if (why == TIMING)
            record_chunk(b, chunk, clock_us() - start_us);
        if (why == PROFILING) {
            record(b, VISION, chunk->vision_us);
            record(b, PREFIX, chunk->prefix_us);
            record(b, DENOISE, chunk->denoise_us);
        }
        hearth_free(chunk);
    }
    return true;
}

static int compare_times(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Of a sorted series, by the nearest rank. */
static double percentile(const series *s, int percent)
{
    return s->ms[DIVIDE_UP(s->count * percent, 100) - 1];
}

/* The steps of one phase, kind and shape, in the order in which each first runs. NULL if memory is short. */
static json_t *sum_steps(const policy_bench *b)
{
    json_t *groups = json_object(), *list = json_array();
    bool ok = groups && list;
    const hearth_step *s;
    for (int i = 0; ok && (s = hearth_profile_at(b->model, i)); i++) {
        char key[160];
        snprintf(key, sizeof key, "%s %s %s", s->phase, s->name, s->shape);
        json_t *group = json_object_get(groups, key);
        if (!group) {
            group = json_pack("{ss ss ss si sf}", "phase", s->phase, "name", s->name, "shape", s->shape, "count", 0,
                              "ms", 0.0);
            ok = !json_object_set_new(groups, key, group) && !json_array_append(list, group);
        }
        json_t *count = ok ? json_object_get(group, "count") : NULL, *ms = ok ? json_object_get(group, "ms") : NULL;
        json_integer_set(count, json_integer_value(count) + 1);
        json_real_set(ms, json_real_value(ms) + s->total_us / 1e3 / b->times[VISION].count);
    }
    json_decref(groups);
    if (ok)
        return list;
    json_decref(list);
    return NULL;
}

static bool print_json(const policy_bench *b, json_t *steps, error *err)
{
    char checksum[17];
    snprintf(checksum, sizeof checksum, "%016llx", (unsigned long long)b->checksum);
    const hearth_policy_info *policy = b->info->policy;
    json_t *all = json_pack("{ss ss ss si si si si si si si ss sO*}", "device", b->info->device, "description",
                            hearth_memory_at(b->model, 0)->device.description, "weight_type", b->info->weight_type,
                            "threads", b->info->threads, "views", b->observation.view_count, "chunk_length",
                            policy->chunk_length, "denoise_steps", policy->denoise_steps, "fewest_prefix_tokens",
                            b->fewest_tokens, "most_prefix_tokens", b->most_tokens, "repetitions",
                            b->times[WHOLE].count, "checksum", checksum, "profile", steps);
    for (int i = 0; i < SERIES; i++) {
        json_t *times =
            json_pack("{sf sf}", "median_ms", percentile(&b->times[i], 50), "p99_ms", percentile(&b->times[i], 99));
        if (json_object_set_new(all, series_names[i], times)) {
            json_decref(all);
            return FAIL_NO_MEMORY(err);
        }
    }
    return console_print_json(all, err);
}

static void print_tables(const policy_bench *b, const json_t *steps)
{
    const hearth_policy_info *policy = b->info->policy;
    printf("pi0.5 %s on %s: %d views, a prefix of %d to %d tokens, %d actions in %d steps\n\n", b->info->weight_type,
           b->info->device, b->observation.view_count, b->fewest_tokens, b->most_tokens, policy->chunk_length,
           policy->denoise_steps);
    puts("| part    | runs |  median ms |    99 % ms |\n| ------- | ---: | ---------: | ---------: |");
    for (const series *s = b->times; s < b->times + SERIES; s++)
        printf("| %-7s | %4d | %10.2f | %10.2f |\n", series_names[s - b->times], s->count, percentile(s, 50),
               percentile(s, 99));
    printf("\nchecksum of the actions: %016llx\n", (unsigned long long)b->checksum);
    if (steps)
        puts("\n| phase   | step    | shape                | count |         ms |\n"
             "| ------- | ------- | -------------------- | ----: | ---------: |");
    for (size_t i = 0; i < json_array_size(steps); i++) {
        const json_t *group = json_array_get(steps, i);
        printf("| %-7s | %-7s | %-20s | %5d | %10.3f |\n", json_string_value(json_object_get(group, "phase")),
               json_string_value(json_object_get(group, "name")), json_string_value(json_object_get(group, "shape")),
               (int)json_integer_value(json_object_get(group, "count")), json_real_value(json_object_get(group, "ms")));
    }
}

static bool report(policy_bench *b, error *err)
{
    for (series *s = b->times; s < b->times + SERIES; s++)
        qsort(s->ms, (size_t)s->count, sizeof *s->ms, compare_times);
    json_t *steps = b->settings->bench.profile ? sum_steps(b) : NULL;
    bool ok = steps || !b->settings->bench.profile || FAIL_NO_MEMORY(err);
    if (ok && b->settings->format == FORMAT_TEXT)
        print_tables(b, steps);
    else
        ok = ok && print_json(b, steps, err);
    json_decref(steps);
    return ok;
}

/* The phases are timed in runs of their own, since timing each step slows a run. */
bool bench_policy(settings *s, error *err)
{
    policy_bench b = {.settings = s, .model = check_flags(s, err) ? open_model_at(s, s->model.path, err) : NULL};
    if (!b.model)
        return false;
    b.info = hearth_describe(b.model);
    int repetitions = s->bench.repetitions ? s->bench.repetitions
                      : b.info->gpu_layers ? GPU_REPETITIONS
                                           : CPU_REPETITIONS;
    bool ok = prepare(&b, repetitions, err) && repeat(&b, !s->bench.no_warmup, WARMING_UP, err) &&
              repeat(&b, repetitions, TIMING, err) && repeat(&b, MIN(repetitions, MOST_PROFILED), PROFILING, err) &&
              report(&b, err);
    hearth_close(b.model);
    return ok;
}
