/* The tiers, driven as a GPU drives them. */
#include "support/scratch.h"

#include "base/log.h"
#include "base/random.h"
#include "experts/stand_in.h"
#include "support/unit.h"

enum { LAYERS = 6, EXPERTS = 16, USED = 3 };

typedef struct rig {
    toy model;
    expert_sizes sizes;
    expert_tiers *tiers;
    expert_source *source;
    stand_in device;
    uint64_t seed;
    int topic; /* runs favour the experts from this one on */
    int topic_size;
    uint64_t hits, uses, missed_bytes;
    error err;
} rig;

static char notices[4096];

static void keep_notice(int level, const char *line, void *context)
{
    (void)level, (void)context;
    snprintf(notices, sizeof notices, "%s", line);
}

static int below(rig *r, int bound)
{
    return (int)(random_bits(&r->seed) % (uint64_t)bound);
}

static void make_model(rig *r, toy_shape shape)
{
    *r = (rig){.topic_size = USED + 1};
    toy_make(&r->model, shape);
    r->sizes = tiers_measure(r->model.plan);
}

static void open_tiers(rig *r, size_t host_bytes, const size_t regions[MOST_REGIONS], const char *profile_path)
{
    r->tiers = tiers_open(&(tier_options){r->model.plan, host_bytes, .profile_path = profile_path}, &r->err);
    assert_non_null(r->tiers);
    r->source = tiers_source(r->tiers);
    r->hits = r->uses = r->missed_bytes = 0;
    if (!stand_in_attach(&r->device, &r->model, r->source, regions, &r->err))
        fail_msg("%s", r->err.message);
}

static void close_tiers(rig *r)
{
    stand_in_detach(&r->device);
    tiers_close(r->tiers);
}

static int choose(rig *r, int layer, bool wide, expert_use *uses)
{
    int count = 0, experts = r->model.shape.experts;
    int wanted = wide ? experts : r->topic_size == experts ? USED + below(r, experts - USED + 1) : USED;
    int first = below(r, r->topic_size);
    for (; count < wanted; count++)
        uses[count] = (expert_use){(r->topic + layer + (wide ? count : (first + count) % r->topic_size)) % experts, 1};
    return count;
}

static bool serve_layer(rig *r, int layer, bool wide, const expert_use *uses, int count)
{
    expert_source *s = r->source;
    expert_address addresses[MOST_TOY_EXPERTS];
    for (int i = 0; i < count; i++)
        if (!stand_in_has(&r->device, layer, uses[i].expert))
            assert_true(s->hold(s, layer, uses[i].expert));
    for (int expert = 0; wide && layer + 1 < r->model.shape.layers && expert < r->model.shape.experts; expert++)
        if (!stand_in_has(&r->device, layer + 1, expert) && !s->hold(s, layer + 1, expert))
            break;
    for (int i = 0; i < count; i++)
        if (!stand_in_has(&r->device, layer, uses[i].expert) &&
            !s->wait(s, layer, uses[i].expert, &addresses[i], &r->err))
            return false;
    for (int i = 0; i < count; i++) {
        if (stand_in_has(&r->device, layer, uses[i].expert))
            continue;
        assert_true(s->has_arrived(s, layer, uses[i].expert));
        stand_in_check(&r->device, layer, uses[i].expert, &addresses[i]);
        s->drop(s, layer, uses[i].expert);
    }
    return true;
}

static void note_layer(rig *r, int layer, bool wide, const expert_use *uses, int count)
{
    r->source->note(r->source, layer, uses, count);
    for (int i = 0; i < count; i++) {
        bool hit = stand_in_has(&r->device, layer, uses[i].expert);
        r->uses += !wide;
        r->hits += !wide && hit;
        for (int part = 0; !hit && part < EXPERT_PARTS; part++)
            r->missed_bytes += expert_part_bytes(&r->model.layers[layer]->routed, part);
    }
}

static bool run(rig *r, bool wide)
{
    expert_use uses[MOST_TOY_LAYERS][MOST_TOY_EXPERTS];
    int counts[MOST_TOY_LAYERS], layers = r->model.shape.layers;
    stand_in_begin(&r->device, wide);
    bool ok = true;
    for (int layer = 0; ok && layer < layers; layer++) {
        counts[layer] = choose(r, layer, wide, uses[layer]);
        ok = serve_layer(r, layer, wide, uses[layer], counts[layer]);
    }
    for (int layer = 0; ok && layer < layers; layer++)
        note_layer(r, layer, wide, uses[layer], counts[layer]);
    r->source->end(r->source);
    return ok;
}

/* Counts the experts of the topic that are in a tier, or a faster one. */
static int topic_in(rig *r, expert_tier slowest)
{
    int count = 0;
    for (int layer = 0; layer < LAYERS; layer++) {
        uint8_t tiers[EXPERTS];
        float heat[EXPERTS];
        tiers_map(r->tiers, layer, tiers, heat);
        for (int e = 0; e < EXPERTS; e++) {
            assert_true(heat[e] >= 0 && heat[e] <= 1);
            assert_int_equal(tiers[e] == TIER_DEVICE, stand_in_has(&r->device, layer, e));
        }
        for (int i = 0; i < r->topic_size; i++)
            count += tiers[(r->topic + layer + i) % EXPERTS] <= slowest;
    }
    return count;
}

/* How long moves take is up to the system's scheduler. */
static void run_until_topic_is_on_device(rig *r)
{
    for (int runs = 0; runs < 40 || topic_in(r, TIER_DEVICE) < LAYERS * r->topic_size; runs++)
        assert_true(run(r, false) && runs < 20000);
}

static size_t some_of(rig *r, size_t least, size_t most)
{
    int eighths = below(r, 11) - 1;
    return least + (most - least) * (size_t)MAX(0, MIN(8, eighths)) / 8;
}

static void check_counts(rig *r, size_t host_bytes, const size_t *regions)
{
    tier_counts counts = tiers_count(r->tiers);
    assert_int_equal(counts.uses[TIER_DEVICE], r->hits);
    assert_int_equal(counts.uses[TIER_HOST] + counts.uses[TIER_FILE], r->uses - r->hits);
    assert_int_equal(counts.link_bytes, r->missed_bytes);
    assert_true(counts.room_bytes[TIER_HOST] <= host_bytes);
    assert_true(counts.room_bytes[TIER_DEVICE] <= regions[0] + regions[1] + regions[2]);
    for (int tier = 0; tier < TIER_COUNT; tier++)
        assert_true(counts.held_bytes[tier] <= counts.room_bytes[tier]);
    if (host_bytes >= r->sizes.host_bytes)
        assert_int_equal(counts.uses[TIER_FILE] + counts.held_bytes[TIER_FILE], 0);
}

static void every_rule_holds_with_any_budget(void **state)
{
    (void)state;
    rig r;
    make_model(&r, (toy_shape){LAYERS, EXPERTS, USED});
    int copies_back = 0, failed_runs = 0;
    for (uint64_t seed = 0; seed < 24; seed++) {
        r.seed = seed;
        size_t host_bytes = some_of(&r, r.sizes.least_host_bytes, r.sizes.host_bytes), regions[MOST_REGIONS];
        for (int i = 0; i < MOST_REGIONS; i++)
            regions[i] = seed ? some_of(&r, 0, r.sizes.slot_bytes / (seed % 4 ? 5 : 1) + 100) : 0;
        open_tiers(&r, host_bytes, regions, NULL);
        monitor_lock(r.device.lock);
        r.device.fail_every = seed % 3 ? 0 : 7;
        monitor_unlock(r.device.lock);
        for (int i = 0, pages = 0; i < 60; i++) {
            if (i % 12 == 0) {
                r.topic = below(&r, EXPERTS);
                r.topic_size = below(&r, 5) ? USED + below(&r, 2) : EXPERTS;
            }
            if (below(&r, 6) == 0)
                stand_in_reclaim(&r.device, below(&r, 2), pages += below(&r, 8));
            if (TOY_CAN_BE_DAMAGED && (i == 30 || i == 33))
                toy_damage(&r.model, i == 30);
            if (run(&r, below(&r, 12) == 0))
                continue;
            assert_in_range(i, 30, 32); /* a run fails only by a read of its own */
            assert_contains(r.err.message, toy_paths[0]);
            failed_runs++;
        }
        check_counts(&r, host_bytes, regions);
        close_tiers(&r);
        copies_back += r.device.copies_back;
    }
    assert_true(copies_back > 0 && (failed_runs > 0) == TOY_CAN_BE_DAMAGED);
    toy_free(&r.model);
}

static void room_for_everything_holds_everything(void **state)
{
    (void)state;
    rig r;
    make_model(&r, (toy_shape){LAYERS, EXPERTS, USED});
    open_tiers(&r, r.sizes.least_host_bytes, (size_t[MOST_REGIONS]){r.sizes.slot_bytes}, NULL);
    assert_true(run(&r, true) && run(&r, false));
    tier_counts counts = tiers_count(r.tiers);
    assert_int_equal(counts.held_bytes[TIER_DEVICE], r.sizes.all_bytes);
    assert_int_equal(counts.held_bytes[TIER_HOST] + counts.link_bytes, 0);
    close_tiers(&r);

    assert_null(tiers_open(&(tier_options){r.model.plan, r.sizes.least_host_bytes - 1}, &r.err));
    assert_contains(r.err.message, "MiB of RAM");
    toy_free(&r.model);
}

static void the_hot_experts_follow_the_topic_and_outlast_reclaiming(void **state)
{
    (void)state;
    rig r;
    make_model(&r, (toy_shape){LAYERS, EXPERTS, USED, .alike = true});
    size_t third = r.sizes.slot_bytes / 3;
    open_tiers(&r, r.sizes.host_bytes * 2 / 3, (size_t[MOST_REGIONS]){third, third / 2}, NULL);
    for (r.topic = 0; r.topic < EXPERTS; r.topic += 6)
        run_until_topic_is_on_device(&r);
    stand_in_reclaim(&r.device, 0, 1000);
    assert_int_equal(tiers_count(r.tiers).room_bytes[TIER_DEVICE], third);
    run_until_topic_is_on_device(&r);
    close_tiers(&r);
    toy_free(&r.model);
}

static void prompts_leave_what_replies_use(void **state)
{
    (void)state;
    rig r;
    make_model(&r, (toy_shape){LAYERS, EXPERTS, USED, .alike = true});
    open_tiers(&r, r.sizes.least_host_bytes * 15 / 4, (size_t[MOST_REGIONS]){0}, NULL);
    for (int i = 0; i < 30; i++)
        assert_true(run(&r, false));
    assert_true(run(&r, true) && run(&r, true) && run(&r, true));
    assert_int_equal(topic_in(&r, TIER_HOST), LAYERS * r.topic_size);
    close_tiers(&r);
    toy_free(&r.model);
}

static void a_file_that_is_cut_or_replaced_fails_the_start(void **state)
{
    (void)state;
    if (!TOY_CAN_BE_DAMAGED)
        skip();
    rig r;
    make_model(&r, (toy_shape){LAYERS, EXPERTS, USED});
    r.tiers = tiers_open(&(tier_options){r.model.plan, r.sizes.host_bytes}, NULL);
    toy_damage(&r.model, true);
    for (int replaced = 0; replaced < 2; replaced++) {
        assert_false(stand_in_attach(&r.device, &r.model, tiers_source(r.tiers), (size_t[MOST_REGIONS]){0}, &r.err));
        assert_contains(r.err.message, toy_paths[0]);
        assert_contains(r.err.message, replaced ? "replaced" : "shorter");
        stand_in_detach(&r.device);
        assert_true(file_write(toy_paths[0], r.model.contents[0].data, r.model.contents[0].length, NULL));
    }
    tiers_close(r.tiers);
    toy_free(&r.model);
}

static bool starts_warm(rig *r, const char *notice)
{
    notices[0] = 0;
    open_tiers(r, r->sizes.host_bytes, (size_t[MOST_REGIONS]){r->sizes.slot_bytes / 4}, "profile");
    assert_contains(notices, notice);
    assert_int_equal(!notices[0], !notice[0]);
    bool warm = topic_in(r, TIER_DEVICE) == LAYERS * r->topic_size;
    close_tiers(r);
    return warm;
}

static void a_profile_warms_the_next_start_unless_it_is_damaged(void **state)
{
    (void)state;
    rig r;
    make_model(&r, (toy_shape){LAYERS, EXPERTS, USED, .alike = true});
    r.topic = 7;
    assert_false(starts_warm(&r, "") || file_exists("profile"));
    open_tiers(&r, r.sizes.host_bytes, (size_t[MOST_REGIONS]){0}, "profile");
    for (int runs = 0; !file_exists("profile"); runs++) /* written before the close, too */
        assert_true(run(&r, false) && runs < 100000);
    close_tiers(&r);
    assert_true(starts_warm(&r, ""));

    bytes good = {0};
    assert_true(file_read("profile", 1 << 20, &good, NULL));
    static const struct {
        size_t at;
        const char *notice;
    } faults[] = {{0, "cannot be read"}, {8, "version"}, {16, "shape"}, {25, "damaged"}, {100, "damaged"}};
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        good.data[faults[i].at] ^= 1;
        assert_true(file_write("profile", good.data, good.length, NULL));
        assert_false(starts_warm(&r, faults[i].notice));
        good.data[faults[i].at] ^= 1;
    }
    assert_true(file_write("profile", good.data, good.length - 1, NULL));
    assert_false(starts_warm(&r, "damaged"));

    assert_true(file_write("profile", good.data, good.length, NULL));
    toy_free(&r.model);
    make_model(&r, (toy_shape){LAYERS, EXPERTS, USED + 1, .alike = true});
    r.topic = 7;
    assert_false(starts_warm(&r, "shape"));
    bytes_free(&good);
    toy_free(&r.model);
}

static void a_profile_of_version_1_still_opens(void **state)
{
    (void)state;
    rig r;
    make_model(&r, (toy_shape){LAYERS, EXPERTS, USED, .alike = true});
    r.topic = 7;
    bytes kept = {0};
    assert_true(file_read(TESTS_DIR "/compatibility/files/experts", 1 << 20, &kept, NULL));
    assert_true(file_write("profile", kept.data, kept.length, NULL));
    assert_true(starts_warm(&r, ""));
    bytes_free(&kept);
    toy_free(&r.model);
}

int main(void)
{
    log_configure(LOG_NOTICE, keep_notice, NULL);
    const struct CMUnitTest tests[] = {
        scratch_test(every_rule_holds_with_any_budget),
        scratch_test(room_for_everything_holds_everything),
        scratch_test(the_hot_experts_follow_the_topic_and_outlast_reclaiming),
        scratch_test(prompts_leave_what_replies_use),
        scratch_test(a_file_that_is_cut_or_replaced_fails_the_start),
        scratch_test(a_profile_warms_the_next_start_unless_it_is_damaged),
        scratch_test(a_profile_of_version_1_still_opens),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
