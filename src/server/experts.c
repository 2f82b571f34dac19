#include "server/experts.h"

#include "base/common.h"
#include "base/log.h"
#include "server/routes.h"

#include <inttypes.h>

enum { MIB = 1 << 20, HOTTEST = 9 };

static const char *const tier_names[HEARTH_TIER_COUNT] = {"gpu", "ram", "file"};

static uint64_t all_uses(const hearth_expert_counts *c)
{
    return c->uses[HEARTH_TIER_GPU] + c->uses[HEARTH_TIER_RAM] + c->uses[HEARTH_TIER_FILE];
}

static double hit_rate(const hearth_expert_counts *c, int tier)
{
    return (double)c->uses[tier] / (double)MAX(all_uses(c), 1);
}

/* Out of the tier, to a faster one. */
static uint64_t moved_bytes(const hearth_expert_counts *c, int tier)
{
    return tier == HEARTH_TIER_FILE ? c->file_bytes : tier == HEARTH_TIER_RAM ? c->filled_bytes + c->streamed_bytes : 0;
}

void experts_log(const service *s, const hearth_expert_counts *since)
{
    if (!s->info->tiered_layers)
        return;
    hearth_expert_counts c = hearth_count_experts(s->model, since);
    double in_ram = 100 * hit_rate(&c, HEARTH_TIER_RAM), in_file = 100 * hit_rate(&c, HEARTH_TIER_FILE);
    double read_mib = (double)c.file_bytes / MIB;
    if (s->info->gpu_layers)
        log_line(LOG_INFO,
                 "experts: %.1f %% of %" PRIu64 " uses on the GPU, %.1f %% in RAM, %.1f %% in the file; "
                 "%.1f MiB sent to the GPU, %.1f MiB read",
                 100 * hit_rate(&c, HEARTH_TIER_GPU), all_uses(&c), in_ram, in_file,
                 (double)moved_bytes(&c, HEARTH_TIER_RAM) / MIB, read_mib);
    else
        log_line(LOG_INFO, "experts: %.1f %% of %" PRIu64 " uses in RAM, %.1f %% in the file; %.1f MiB read", in_ram,
                 all_uses(&c), in_file, read_mib);
}

/* ---- /metrics ---- */

static void write_metrics(const hearth_expert_counts *c, bytes *out)
{
    const uint64_t *uses = c->uses, *held = c->held_bytes, *room = c->room_bytes;
    const struct {
        const char *name, *type, *help;
        int count; /* 1, or a value for each tier */
        double values[HEARTH_TIER_COUNT];
    } metrics[] = {
        /* clang-format off */
        {"uses_total", "counter", "Experts that steps used, by where they were.", HEARTH_TIER_COUNT,
         {(double)uses[0], (double)uses[1], (double)uses[2]}},
        {"hit_ratio", "gauge", "Each tier's share of those uses.", HEARTH_TIER_COUNT,
         {hit_rate(c, 0), hit_rate(c, 1), hit_rate(c, 2)}},
        {"held_bytes", "gauge", "Experts that a tier holds; of the file, those that are nowhere else.",
         HEARTH_TIER_COUNT, {(double)held[0], (double)held[1], (double)held[2]}},
        {"room_bytes", "gauge", "What a tier can hold.", HEARTH_TIER_COUNT,
         {(double)room[0], (double)room[1], (double)room[2]}},
        {"cpu_uses_total", "counter", "Uses that the CPU worked out for a GPU.", 1, {(double)c->cpu_uses}},
        {"filled_bytes_total", "counter", "Experts that were copied to video memory.", 1, {(double)c->filled_bytes}},
        {"streamed_bytes_total", "counter", "Experts that a GPU read from RAM for one step.", 1,
         {(double)c->streamed_bytes}},
        {"file_bytes_total", "counter", "Experts that were read from the file.", 1, {(double)c->file_bytes}},
        {"file_seconds_total", "counter", "Time during which a read was under way.", 1, {(double)c->file_us / 1e6}},
        /* clang-format on */
    };
    for (size_t i = 0; i < COUNT_OF(metrics); i++) {
        const char *name = metrics[i].name;
        bytes_format(out, "# HELP hearth:expert_%s %s\n# TYPE hearth:expert_%s %s\n", name, metrics[i].help, name,
                     metrics[i].type);
        for (int tier = 0; tier < metrics[i].count; tier++) {
            bytes_format(out, "hearth:expert_%s", name);
            if (metrics[i].count > 1)
                bytes_format(out, "{tier=\"%s\"}", tier_names[tier]);
            bytes_format(out, " %.15g\n", metrics[i].values[tier]);
        }
    }
}

void experts_write_metrics(const service *s, bytes *out)
{
    if (!catalog_peek(s))
        return;
    hearth_expert_counts counts = hearth_count_experts(s->model, NULL);
    if (s->info->tiered_layers)
        write_metrics(&counts, out);
    catalog_end_peek(s);
}

/* ---- /experts ---- */

static void write_tiers(const service *s, bytes *out)
{
    hearth_expert_counts c = hearth_count_experts(s->model, NULL);
    for (int tier = s->info->gpu_layers ? 0 : HEARTH_TIER_RAM; tier < HEARTH_TIER_COUNT; tier++)
        bytes_format(out,
                     "{\"name\":\"%s\",\"uses\":%" PRIu64 ",\"held_bytes\":%" PRIu64 ",\"room_bytes\":%" PRIu64
                     ",\"moved_bytes\":%" PRIu64 "}%s",
                     tier_names[tier], c.uses[tier], c.held_bytes[tier], c.room_bytes[tier], moved_bytes(&c, tier),
                     tier + 1 < HEARTH_TIER_COUNT ? "," : "");
}

/* A character for each expert keeps the map of a large model small enough to ask for every second. */
static bool write_layers(const service *s, arena *memory, bytes *out, error *err)
{
    size_t experts = (size_t)s->info->experts;
    uint8_t *tiers = arena_alloc(memory, experts, sizeof *tiers);
    float *heats = arena_alloc(memory, experts, sizeof *heats);
    if (!tiers || !heats)
        return FAIL_NO_MEMORY(err);
    for (int i = 0, layer; (layer = hearth_map_experts(s->model, i, tiers, heats)) >= 0; i++) {
        bytes_format(out, "%s{\"layer\":%d,\"tiers\":\"", i ? "," : "", layer);
        for (size_t e = 0; e < experts; e++)
            bytes_append(out, tier_names[tiers[e]], 1);
        bytes_append_text(out, "\",\"heat\":\"");
        for (size_t e = 0; e < experts; e++)
            bytes_append(out, &(char){(char)('0' + (int)(HOTTEST * heats[e] + 0.5f))}, 1);
        bytes_append_text(out, "\"}");
    }
    return true;
}

bool route_experts(exchange *x, error *err)
{
    const service *s = exchange_find_model(x, err);
    if (!s)
        return false;
    bool is_loaded = catalog_peek(s), has_tiers = is_loaded && s->info->tiered_layers;
    bytes_append_text(&x->reply, "{\"tiers\":[");
    if (has_tiers)
        write_tiers(s, &x->reply);
    bytes_append_text(&x->reply, "],\"layers\":[");
    bool ok = !has_tiers || write_layers(s, &x->memory, &x->reply, err);
    bytes_append_text(&x->reply, "]}");
    if (is_loaded)
        catalog_end_peek(s);
    return ok && (!x->reply.failed || FAIL_NO_MEMORY(err));
}
