/* The tuner on simulated machines and texts. Its choices are scored by their true expected cost and yield. */
#include "support/scratch.h"
#include "support/unit.h"

#include "base/file.h"
#include "base/random.h"
#include "draft/store.h"

#include <math.h>

enum { SEEDS = 10, MATCH = 32 };

typedef struct world {
    double row_cost;   /* of each further row, in plain steps */
    double cliff;      /* on top of that, past 8 rows */
    double acceptance; /* of each token */
    double draft_cost; /* of a run of the draft model; 0 for n-grams */
    int replies;
    double slowness; /* of the machine as a whole */
    double misses;   /* of one row, on average */
    double deep_row; /* on top of `row_cost`, in a deep context */
    bool is_deep;
    bool is_telling; /* the draft model's confidence varies, and is right */

    uint64_t chance;
    bool is_used[MAX_VERIFIED_ROWS + 1];
    offer offers[MAX_DRAFT];
    leaning leanings[MAX_DRAFT];
    int backlog;
    double time, tokens;
} world;

static const double STEP_US = 4000, GRAPH_US = 5000, READING_SHARE = 0.1 /* of a draft step, for each further row */;
static const double MISS_COST = 0.02, MISSES_POWER = 0.8;

static double misses_of(const world *w, int rows)
{
    return w->misses * pow(rows, MISSES_POWER);
}

static double step_cost(const world *w, int rows, double misses)
{
    return 1 + (w->row_cost + w->is_deep * w->deep_row) * (rows - 1) + (rows > 8 ? w->cliff : 0) + MISS_COST * misses;
}

static double yield(const world *w, int drafted)
{
    return (1 - pow(w->acceptance, drafted + 1)) / (1 - w->acceptance);
}

/* A tenth of jitter, and now and then another process. */
static double timed(world *w, double cost)
{
    double jitter = 0.95 + 0.1 * random_unit(&w->chance), accident = random_unit(&w->chance) < 0.03 ? 3 : 1;
    return cost * STEP_US * (1 + w->slowness) * jitter * accident;
}

static draft_run extend(void *context)
{
    world *w = context;
    for (offer *o = w->offers; o < w->offers + w->replies; o++)
        if (o->is_growing)
            o->confidences[o->count++] =
                (float)(w->is_telling ? pow(random_unit(&w->chance), 1 / w->acceptance - 1) : 0.6);
    int rows = 1 + w->backlog;
    double cost = w->draft_cost * (1 + READING_SHARE * w->backlog);
    w->backlog = 0;
    w->time += cost;
    return (draft_run){rows, timed(w, cost)};
}

static void verify(world *w, tuner *t, const offer *o)
{
    double chances[MAX_DRAFT + 1] = {0}, reached = 1;
    for (int i = 0; i <= o->verified; i++) {
        chances[i] = w->is_telling && i < o->count ? o->confidences[i] : w->acceptance;
        w->tokens += reached;
        reached *= chances[i];
    }
    for (int i = 0, is_right = true; is_right && i <= o->verified; i++) {
        is_right = random_unit(&w->chance) < chances[i];
        if (w->draft_cost == 0)
            odds_learn_match(&t->odds, &w->leanings[o - w->offers], MATCH, is_right);
        else if (i < o->count)
            odds_learn_token(&t->odds, i, o->confidences[i], is_right);
    }
}

/* Returns the time for a token. */
static double play(world *w, tuner *t, int rounds)
{
    bool has_model = w->draft_cost > 0;
    w->time = w->tokens = 0;
    while (rounds--) {
        int room = MIN(t->settings.most, MAX_VERIFIED_ROWS - w->replies), rows = w->replies;
        for (int i = 0; i < w->replies; i++)
            w->offers[i] =
                (offer){room,           has_model ? 0 : room,     .match = has_model ? 0 : MATCH, .backlog = w->backlog,
                        .horizon = 256, .leaning = w->leanings[i]};
        int depth = w->is_deep ? 100000 : 1000;
        tuner_plan(t, &(draft_round){w->offers, w->replies, MAX_VERIFIED_ROWS, depth, has_model ? extend : NULL, w});
        for (const offer *o = w->offers; o < w->offers + w->replies; o++) {
            assert_true(o->verified <= MIN(o->count, room) && (!o->verified || o->verified >= t->settings.least));
            rows += o->verified;
            verify(w, t, o);
        }
        assert_in_range(rows, 1, MAX_VERIFIED_ROWS);
        w->backlog += !w->offers[0].count;
        w->time += step_cost(w, rows, misses_of(w, rows));
        int misses = (int)round(misses_of(w, rows) * (0.5 + random_unit(&w->chance)));
        double us = timed(w, step_cost(w, rows, misses)) + (w->is_used[rows] ? 0 : GRAPH_US);
        tuner_learn_step(t, (step_timing){rows, misses, us});
        w->is_used[rows] = true;
    }
    return w->time / w->tokens;
}

static double fixed_pace(const world *w, int drafted)
{
    int rows = w->replies * (1 + drafted);
    return (step_cost(w, rows, misses_of(w, rows)) + drafted * w->draft_cost) / (w->replies * yield(w, drafted));
}

static double best_fixed_pace(const world *w)
{
    double best = INFINITY;
    for (int drafted = 0; w->replies * (1 + drafted) <= MAX_VERIFIED_ROWS; drafted++)
        best = fmin(best, fixed_pace(w, drafted));
    return best;
}

/* The speed over some rounds after a cold start, as a share of the best fixed length's; the mean of many runs. */
static double share_of_best(world pattern, int skipped, int rounds)
{
    double sum = 0;
    for (int seed = 0; seed < SEEDS; seed++) {
        world w = pattern;
        w.chance = (uint64_t)seed;
        tuner t;
        tuner_start(&t, (tuner_settings){.most = MAX_DRAFT});
        if (skipped)
            play(&w, &t, skipped);
        sum += best_fixed_pace(&w) / play(&w, &t, rounds);
    }
    return sum / SEEDS;
}

static void assert_at_least(double share, double least, const world *w)
{
    if (isnan(share) || share < least)
        fail_msg("%.3f of the best, not %g: rows cost %g, %g misses, acceptance %g, drafts cost %g, %d replies", share,
                 least, w->row_cost, w->misses, w->acceptance, w->draft_cost, w->replies);
}

static const world machines[] = {{0.02}, {0.1}, {0.3}, {0.8}, {0.05, 1}, {0.05, .misses = 20}, {0.05, .misses = 200}};

static void it_is_near_the_best_length_after_fifty_rounds(void **unused)
{
    (void)unused;
    const double acceptances[] = {0.3, 0.7, 0.95};
    for (size_t i = 0; i < COUNT_OF(machines) * COUNT_OF(acceptances) * 2; i++) {
        world w = machines[i % COUNT_OF(machines)];
        w.acceptance = acceptances[i / COUNT_OF(machines) / 2];
        w.draft_cost = i / COUNT_OF(machines) % 2 ? 0.1 : 0;
        w.replies = 1;
        assert_at_least(share_of_best(w, 50, 50), 0.96, &w);
        assert_at_least(share_of_best(w, 200, 500), 0.98, &w);
    }
}

static void replies_share_the_rows(void **unused)
{
    (void)unused;
    for (int replies = 2; replies <= 5; replies++) {
        world w = {0.1, .acceptance = 0.7, .draft_cost = replies % 2 ? 0.1 : 0, .replies = replies};
        assert_at_least(share_of_best(w, 50, 200), 0.97, &w);
    }
}

static void a_useless_drafter_costs_under_two_percent(void **unused)
{
    (void)unused;
    const double draft_costs[] = {0, 0.05, 0.3, 1};
    for (size_t i = 0; i < COUNT_OF(machines) * COUNT_OF(draft_costs); i++) {
        world w = machines[i % COUNT_OF(machines)];
        w.draft_cost = draft_costs[i / COUNT_OF(machines)];
        w.replies = 1;
        assert_at_least(share_of_best(w, 0, 2000), 0.98, &w);
    }
}

static void it_follows_the_text_and_is_not_misled_by_a_slower_machine(void **unused)
{
    (void)unused;
    for (int has_model = 0; has_model <= 1; has_model++) {
        world w = {0.15, .draft_cost = has_model ? 0.05 : 0, .replies = 1};
        tuner t;
        tuner_start(&t, (tuner_settings){.most = MAX_DRAFT});
        play(&w, &t, 500);
        w.acceptance = 0.8;
        w.slowness = 2;
        play(&w, &t, 500);
        assert_at_least(best_fixed_pace(&w) / play(&w, &t, 300), 0.97, &w);
    }
}

static void a_telling_confidence_beats_every_fixed_length(void **unused)
{
    (void)unused;
    world w = {0.2, .acceptance = 0.6, .draft_cost = 0.1, .replies = 1, .is_telling = true};
    assert_at_least(share_of_best(w, 50, 500), 1.03, &w);
}

/* The speed over the next rounds, in one world after another, as a share of the best fixed length's. */
static double share_after_change(world before, world after, int skipped, int rounds)
{
    double sum = 0;
    for (int seed = 0; seed < SEEDS; seed++) {
        world w = before;
        w.chance = (uint64_t)seed;
        tuner t;
        tuner_start(&t, (tuner_settings){.most = MAX_DRAFT});
        play(&w, &t, 300);
        w.misses = after.misses;
        w.is_deep = after.is_deep;
        play(&w, &t, skipped);
        sum += best_fixed_pace(&w) / play(&w, &t, rounds);
    }
    return sum / SEEDS;
}

static void it_follows_the_misses_and_the_depth(void **unused)
{
    (void)unused;
    const world changes[][2] = {
        {{.misses = 2}, {.misses = 100}}, {{.misses = 100}, {.misses = 2}}, {{.deep_row = 0.5}, {.is_deep = true}}};
    for (size_t i = 0; i < COUNT_OF(changes) * 2; i++) {
        world w = changes[i / 2][0];
        w.row_cost = 0.03;
        w.acceptance = 0.7;
        w.draft_cost = i % 2 ? 0.05 : 0;
        w.replies = 1;
        assert_at_least(share_after_change(w, changes[i / 2][1], 50, 100), 0.97, &w);
    }
}

static void the_limits_of_a_draft_hold(void **unused)
{
    (void)unused;
    for (int i = 0; i < 4; i++) {
        world w = {0.01, .acceptance = 0.9, .draft_cost = i % 2 ? 0.01 : 0, .replies = 1};
        tuner t;
        tuner_start(&t, (tuner_settings){.least = 3, .most = 4, .is_fixed = i / 2});
        play(&w, &t, 100);
        assert_true(fabs(play(&w, &t, 100) / fixed_pace(&w, 4) - 1) <= 0.03);
    }
}

/* ---- Replies of different kinds ---- */

/* How often an n-gram is right after a match of 0, 1, 2, 3 and more tokens, and how often there is one after a miss. */
typedef struct text_kind {
    double right[5], matched;
} text_kind;

static const text_kind PROSE = {{0, 0.1, 0.24, 0.3, 0.4}, 0.45}, CODE = {{0, 0.39, 0.59, 0.84, 0.95}, 0.45};

/* On a GPU that runs a small model, any draft costs a quarter of a step, and its length matters little. Returns the
 * speed beside that without drafts. */
static double write_reply(world *w, tuner *t, const text_kind *kind)
{
    enum { REPLY_TOKENS = 192 };
    leaning own = {0};
    double time = 0;
    for (int left = REPLY_TOKENS, match = 0; left > 0;) {
        int room = MIN(MAX_DRAFT, left - 1);
        offer o = {room, match ? room : 0, .match = match, .horizon = left, .leaning = own};
        tuner_plan(t, &(draft_round){&o, 1, MAX_VERIFIED_ROWS, 300});
        double cost = o.verified ? 1.25 + 0.01 * o.verified : 1;
        time += cost;
        tuner_learn_step(t, (step_timing){1 + o.verified, 0, timed(w, cost)});
        for (int i = 0, is_right = true; is_right && i <= o.verified; i++, left--) {
            is_right = random_unit(&w->chance) < kind->right[MIN(match, 4)];
            if (match)
                odds_learn_match(&t->odds, &own, match, is_right);
            match = is_right ? match + 1 : random_unit(&w->chance) < kind->matched;
        }
    }
    return REPLY_TOKENS / time;
}

static void prose_does_not_pay_for_the_odds_of_code(void **unused)
{
    (void)unused;
    enum { TURNS = 20 };
    double prose = 0, code = 0;
    for (int seed = 0; seed < SEEDS; seed++) {
        world w = {.chance = (uint64_t)seed};
        tuner t;
        tuner_start(&t, (tuner_settings){.most = MAX_DRAFT});
        for (int turn = 0; turn < TURNS; turn++) {
            code += write_reply(&w, &t, &CODE) / (SEEDS * TURNS);
            prose += write_reply(&w, &t, &PROSE) / (SEEDS * TURNS);
        }
    }
    if (isnan(prose + code) || prose < 0.98 || code < 2.25)
        fail_msg("prose runs at %.3f and code at %.3f of the speed without drafts", prose, code);
}

/* ---- The store ---- */

static bool is_loaded(const char *path, fingerprint subject)
{
    tuner t;
    tuner_start(&t, (tuner_settings){.most = MAX_DRAFT});
    float before = odds_of_match(&t.odds, (leaning){0}, MATCH);
    assert_true(store_load(path, subject, &t, NULL));
    return odds_of_match(&t.odds, (leaning){0}, MATCH) != before;
}

static void a_stored_tuner_starts_warm_and_a_spoilt_file_is_passed_over(void **unused)
{
    (void)unused;
    const char *path = "estimates é";
    const fingerprint subject = {1, 2};
    world w = {0.3, .acceptance = 0.4, .replies = 1};
    tuner t;
    tuner_start(&t, (tuner_settings){.most = MAX_DRAFT});
    play(&w, &t, 300);
    assert_false(is_loaded(path, subject));
    assert_true(store_save(path, subject, &t, NULL));
    assert_false(is_loaded(path, (fingerprint){1, 3}));
    tuner_start(&t, t.settings);
    assert_true(store_load(path, subject, &t, NULL));
    assert_at_least(best_fixed_pace(&w) / play(&w, &t, 20), 0.95, &w);

    bytes content = {0};
    assert_true(file_read(path, 1 << 20, &content, NULL));
    for (size_t at = 12; at < content.length; at += at < 32 ? 4 : 4000) {
        content.data[at] ^= 1;
        assert_true(file_write(path, content.data, content.length, NULL));
        assert_false(is_loaded(path, subject));
        content.data[at] ^= 1;
    }
    assert_true(file_write(path, content.data, content.length - 1, NULL));
    assert_false(is_loaded(path, subject));
    error err;
    assert_true(file_write(path, "GGUF", 4, NULL));
    assert_false(store_load(path, subject, &t, &err));
    assert_contains(err.message, "will not be replaced");
    bytes_free(&content);
}

static void version_2_still_opens(void **unused)
{
    (void)unused;
    const char *path = TESTS_DIR "/compatibility/files/drafts";
    world w = {0.3, .acceptance = 0.4, .replies = 1};
    tuner t;
    tuner_start(&t, (tuner_settings){.most = MAX_DRAFT});
    assert_true(is_loaded(path, (fingerprint){1, 2}));
    assert_true(store_load(path, (fingerprint){1, 2}, &t, NULL));
    assert_at_least(best_fixed_pace(&w) / play(&w, &t, 20), 0.95, &w);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_is_near_the_best_length_after_fifty_rounds),
        cmocka_unit_test(replies_share_the_rows),
        cmocka_unit_test(a_useless_drafter_costs_under_two_percent),
        cmocka_unit_test(it_follows_the_text_and_is_not_misled_by_a_slower_machine),
        cmocka_unit_test(a_telling_confidence_beats_every_fixed_length),
        cmocka_unit_test(it_follows_the_misses_and_the_depth),
        cmocka_unit_test(the_limits_of_a_draft_hold),
        cmocka_unit_test(prose_does_not_pay_for_the_odds_of_code),
        scratch_test(a_stored_tuner_starts_warm_and_a_spoilt_file_is_passed_over),
        cmocka_unit_test(version_2_still_opens),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
