#include "cli/bench.h"

#include "base/common.h"
#include "cli/console.h"
#include "cli/statistic.h"
#include "text/json.h"

#include <stdio.h>
#include <string.h>
#include <time.h>

typedef struct summary {
    statistic us, tokens_per_second;
    double bandwidth_share; /* 0 for a test with a prompt */

    /* With tiers, over all samples. */
    double uses, hit_rates[HEARTH_TIER_COUNT], cpu_rate;
    double filled_bytes, streamed_bytes, file_bytes; /* for each token */
    double file_bytes_per_second;                    /* while reads are under way */
} summary;

static double sample_tokens(const bench_result *r)
{
    return (double)(r->test.prompt + r->test.reply) * r->test.sequences;
}

static double tokens_per_second(const bench_result *r, int sample)
{
    return 1e6 * sample_tokens(r) / (double)MAX(1, r->samples_us[sample]);
}

static void summarize_experts(const bench_result *r, summary *out)
{
    const hearth_expert_counts *end = r->experts + r->sample_count;
    double tokens = sample_tokens(r) * r->sample_count, file_us = 0;
    for (const hearth_expert_counts *c = r->experts; c < end; c++)
        for (int tier = 0; tier < HEARTH_TIER_COUNT; tier++)
            out->uses += (double)c->uses[tier];
    for (const hearth_expert_counts *c = r->experts; c < end; c++) {
        for (int tier = 0; tier < HEARTH_TIER_COUNT; tier++)
            out->hit_rates[tier] += (double)c->uses[tier] / MAX(out->uses, 1);
        out->cpu_rate += (double)c->cpu_uses / MAX(out->uses, 1);
        out->filled_bytes += (double)c->filled_bytes / tokens;
        out->streamed_bytes += (double)c->streamed_bytes / tokens;
        out->file_bytes += (double)c->file_bytes / tokens;
        file_us += (double)c->file_us;
    }
    out->file_bytes_per_second = 1e6 * out->file_bytes * tokens / MAX(file_us, 1);
}

static summary summarize(const bench_result *r)
{
    summary out = {0};
    for (int i = 0; i < r->sample_count; i++) {
        statistic_add(&out.us, (double)r->samples_us[i]);
        statistic_add(&out.tokens_per_second, tokens_per_second(r, i));
    }
    if (r->step_bytes > 0)
        out.bandwidth_share = r->step_bytes * out.tokens_per_second.mean / r->test.sequences / r->bytes_per_second;
    if (r->experts)
        summarize_experts(r, &out);
    return out;
}

/* "pp512", "tg128 @ d8192 x4" */
static void name_test(const bench_test *t, char *name, size_t size)
{
    size_t n = 0;
    if (t->prompt)
        n += (size_t)snprintf(name + n, size - n, "pp%d%s", t->prompt, t->reply ? "+" : "");
    if (t->reply)
        n += (size_t)snprintf(name + n, size - n, "tg%d", t->reply);
    if (t->draft)
        n += (size_t)snprintf(name + n, size - n, " k%d", t->draft);
    if (t->depth)
        n += (size_t)snprintf(name + n, size - n, " @ d%d", t->depth);
    if (t->sequences > 1)
        snprintf(name + n, size - n, " x%d", t->sequences);
}

/* A wide step counts no uses. */
static void print_expert_cells(const summary *sum)
{
    for (int tier = 0; tier < HEARTH_TIER_COUNT; tier++)
        if (sum->uses > 0)
            printf(" %7.1f %% |", 100 * sum->hit_rates[tier]);
        else
            printf(" %9s |", "");
    printf(" %14s | %15s |\n", describe_bytes(sum->filled_bytes + sum->streamed_bytes).text,
           describe_bytes(sum->file_bytes).text);
}

static void print_row(const hearth_info *info, const char *model_type, const bench_result *r, bool is_first)
{
    if (is_first) {
        printf("| model                |       size |   params | backend   | threads |               test |"
               "                 t/s |%s\n",
               r->experts ? "  GPU hits |  RAM hits | file hits | to GPU / token | of file / token |" : " bandwidth |");
        printf("| -------------------- | ---------: | -------: | --------- | ------: | -----------------: |"
               " ------------------: | --------: |%s\n",
               r->experts ? " --------: | --------: | -------------: | --------------: |" : "");
    }
    summary sum = summarize(r);
    char test[64], share[16] = "";
    name_test(&r->test, test, sizeof test);
    if (r->step_bytes > 0)
        snprintf(share, sizeof share, "%.1f %%", 100 * sum.bandwidth_share);
    printf("| %-20s | %10s | %8s | %-9s | %7d | %18s | %9.2f ± %7.2f |", model_type,
           describe_bytes((double)info->file_bytes).text, describe_parameters(info->parameters).text, info->device,
           info->threads, test, sum.tokens_per_second.mean, statistic_deviation(&sum.tokens_per_second));
    if (r->experts)
        print_expert_cells(&sum);
    else
        printf(" %9s |\n", share);
}

static double outside_steps_us(const bench_result *r)
{
    double us = r->profiled_run_us;
    for (int i = 0; i < r->profile_count; i++)
        us -= r->profile[i].us;
    return us;
}

static double row_bytes_per_second(const profile_row *row)
{
    return row->us > 0 ? 1e6 * row->bytes / row->us : 0;
}

static void print_profile(const bench_result *r)
{
    char test[64];
    name_test(&r->test, test, sizeof test);
    printf("\n%s: one run of the model takes %.1f us, and %.1f us while profiled; the limit is %.1f GB/s.\n\n", test,
           summarize(r).us.mean / r->runs, r->profiled_run_us, r->bytes_per_second / 1e9);
    int width = (int)strlen("shape");
    for (int i = 0; i < r->profile_count; i++)
        width = MAX(width, (int)strlen(r->profile[i].shape));
    printf("| step       | weight           | %-*s | device    | count |   us each |  bytes each |    GB/s | of limit |"
           " of total |\n| ---------- | ---------------- | ",
           width, "shape");
    for (int i = 0; i < width; i++)
        putchar('-');
    puts(" | --------- | ----: | --------: | ----------: | ------: | -------: | -------: |");
    for (const profile_row *row = r->profile; row < r->profile + r->profile_count; row++)
        printf("| %-10s | %-16s | %-*s | %-9s | %5d | %9.2f | %11.0f | %7.1f | %6.1f %% | %6.1f %% |\n", row->name,
               row->weight, width, row->shape, row->device, row->count, row->us / row->count, row->bytes / row->count,
               row_bytes_per_second(row) / 1e9, 100 * row_bytes_per_second(row) / r->bytes_per_second,
               100 * row->us / r->profiled_run_us);
    printf("| %-10s | %-16s | %-*s | %-9s | %5d | %9.2f | %11s | %7s | %8s | %6.1f %% |\n", "outside", "", width, "",
           "", 1, outside_steps_us(r), "", "", "", 100 * outside_steps_us(r) / r->profiled_run_us);
}

static void write_text(bytes *out, const char *key, const char *text)
{
    bytes_format(out, "\"%s\":", key);
    json_write_string(out, text, strlen(text));
    bytes_append_text(out, ",");
}

static void write_devices(bytes *out, const hearth_model *model)
{
    const hearth_device *first = &hearth_memory_at(model, 0)->device;
    hearth_device devices[64];
    const char *cpu = "";
    for (int i = hearth_devices(devices, COUNT_OF(devices)); i-- > 0;)
        if (!strcmp(devices[i].name, "CPU"))
            cpu = devices[i].description;
    write_text(out, "cpu_info", cpu);
    write_text(out, "gpu_info", first->is_gpu ? first->description : "");
    bytes_format(out, "\"backends\":\"%.*s\",", (int)strcspn(first->name, "0123456789"), first->name);
    write_text(out, "devices", hearth_describe(model)->device);
}

static void write_setup(bytes *out, const settings *s, const hearth_model *model, const char *model_type)
{
    const hearth_info *info = hearth_describe(model);
    char now[32];
    strftime(now, sizeof now, "%Y-%m-%dT%H:%M:%SZ", gmtime(&(time_t){time(NULL)}));
    write_text(out, "build_commit", hearth_version());
    write_devices(out, model);
    write_text(out, "model_filename", s->model.path);
    write_text(out, "model_type", model_type);
    bytes_format(out, "\"model_size\":%llu,\"model_n_params\":%llu,", (unsigned long long)info->file_bytes,
                 (unsigned long long)info->parameters);
    bytes_format(out, "\"n_batch\":%d,\"n_ubatch\":%d,\"n_threads\":%d,\"n_gpu_layers\":%d,\"flash_attn\":1,",
                 info->batch_rows, info->batch_rows, info->threads, info->gpu_layers);
    write_text(out, "type_k", describe_cache_type(info->key_type).text);
    write_text(out, "type_v", describe_cache_type(info->value_type).text);
    write_text(out, "test_time", now);
}

static void write_samples(bytes *out, const bench_result *r)
{
    summary sum = summarize(r);
    bytes_format(out, "\"n_prompt\":%d,\"n_gen\":%d,\"n_depth\":%d,\"n_parallel\":%d,", r->test.prompt, r->test.reply,
                 r->test.depth, r->test.sequences);
    if (r->test.draft)
        bytes_format(out, "\"n_draft\":%d,", r->test.draft);
    bytes_format(out, "\"avg_ns\":%.0f,\"stddev_ns\":%.0f,\"avg_ts\":%.6f,\"stddev_ts\":%.6f,\"samples_ns\":[",
                 1e3 * sum.us.mean, 1e3 * statistic_deviation(&sum.us), sum.tokens_per_second.mean,
                 statistic_deviation(&sum.tokens_per_second));
    for (int i = 0; i < r->sample_count; i++)
        bytes_format(out, "%s%lld", i ? "," : "", 1000LL * r->samples_us[i]);
    bytes_append_text(out, "],\"samples_ts\":[");
    for (int i = 0; i < r->sample_count; i++)
        bytes_format(out, "%s%.6f", i ? "," : "", tokens_per_second(r, i));
    bytes_append_text(out, "]");
    if (r->step_bytes > 0)
        bytes_format(out, ",\"step_bytes\":%.0f,\"limit_bytes_per_second\":%.0f,\"bandwidth_share\":%.6f",
                     r->step_bytes, r->bytes_per_second, sum.bandwidth_share);
}

static void write_experts(bytes *out, const bench_result *r)
{
    summary sum = summarize(r);
    const uint64_t *room = r->experts[r->sample_count - 1].room_bytes;
    bytes_format(out, ",\"experts\":{\"gpu_room_bytes\":%llu,\"ram_room_bytes\":%llu,\"uses\":%.0f,",
                 (unsigned long long)room[HEARTH_TIER_GPU], (unsigned long long)room[HEARTH_TIER_RAM], sum.uses);
    bytes_format(out, "\"gpu_hit_rate\":%.6f,\"ram_hit_rate\":%.6f,\"file_hit_rate\":%.6f,\"cpu_rate\":%.6f,",
                 sum.hit_rates[HEARTH_TIER_GPU], sum.hit_rates[HEARTH_TIER_RAM], sum.hit_rates[HEARTH_TIER_FILE],
                 sum.cpu_rate);
    bytes_format(out, "\"filled_bytes_per_token\":%.0f,\"streamed_bytes_per_token\":%.0f,", sum.filled_bytes,
                 sum.streamed_bytes);
    bytes_format(out, "\"file_bytes_per_token\":%.0f,\"file_bytes_per_second\":%.0f}", sum.file_bytes,
                 sum.file_bytes_per_second);
}

static void write_profile(bytes *out, const bench_result *r)
{
    bytes_format(out, ",\"profile\":{\"run_us\":%.3f,\"outside_us\":%.3f,\"steps\":[", r->profiled_run_us,
                 outside_steps_us(r));
    for (const profile_row *row = r->profile; row < r->profile + r->profile_count; row++) {
        bytes_append_text(out, row == r->profile ? "{" : ",{");
        write_text(out, "step", row->name);
        write_text(out, "weight", row->weight);
        write_text(out, "shape", row->shape);
        write_text(out, "device", row->device);
        bytes_format(out, "\"count\":%d,\"us_each\":%.3f,\"bytes_each\":%.0f,\"bandwidth_share\":%.6f}", row->count,
                     row->us / row->count, row->bytes / row->count, row_bytes_per_second(row) / r->bytes_per_second);
    }
    bytes_append_text(out, "]}");
}

bool bench_report(const settings *s, const hearth_model *model, const bench_result *result, bool is_first, error *err)
{
    const hearth_info *info = hearth_describe(model);
    char model_type[96];
    snprintf(model_type, sizeof model_type, "%s %s", info->architecture, info->weight_type);
    bytes out = {0};
    if (s->format == FORMAT_TEXT) {
        print_row(info, model_type, result, is_first);
    } else {
        bytes_append_text(&out, s->format == FORMAT_JSONL ? "{" : is_first ? "[\n{" : ",\n{");
        write_setup(&out, s, model, model_type);
        write_samples(&out, result);
        if (result->experts)
            write_experts(&out, result);
        if (result->profile)
            write_profile(&out, result);
        bytes_append_text(&out, s->format == FORMAT_JSONL ? "}\n" : "}");
        if (!out.failed)
            fputs(out.data, stdout);
    }
    fflush(stdout);
    bool ok = !out.failed || FAIL_NO_MEMORY(err);
    bytes_free(&out);
    return ok;
}

void bench_report_end(const settings *s, const bench_result *results, int count)
{
    if (s->format == FORMAT_JSON)
        puts("\n]");
    for (int i = 0; s->format == FORMAT_TEXT && i < count; i++)
        if (results[i].profile)
            print_profile(&results[i]);
}
