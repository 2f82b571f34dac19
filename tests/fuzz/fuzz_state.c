/* Stored state. Checksums are repaired, so that the input gets past them. The first line says what the rest is:
 *   records   JSON: which stand-in model, and the records of a saved conversation and of the cache folder. Their
 *             content is true to their tokens, so whatever is then reused must be right
 *   saved     the bytes of a saved conversation
 *   drafts    those of the estimates for drafts
 *   profile   those of a profile of experts */
#include "support/scratch.h"

#include "fuzz/fuzz.h"

#include "draft/store.h"
#include "experts/profile.h"
#include "state/record.h"
#include "state/stand_in.h"
#include "state/tree.h"

#include <math.h>
#include <xxhash.h>

enum { CONTEXT = 256, BRANCHES = 3, EXPERTS = 4 };

/* ---- Conversations ---- */

static int number_at(const json_t *list, size_t index)
{
    return (int)json_integer_value(json_array_get(list, index));
}

/* The branches part in the first page and in the second. */
static void fill_branch(unsigned branch, int32_t *tokens)
{
    for (int i = 0; i < CONTEXT; i++)
        tokens[i] = i + (i >= 40 && branch % BRANCHES == 1) + (i >= 100 && branch % BRANCHES == 2);
}

/* From [part, start, cells, branch]. Appends it, and gives its name in a folder. */
static void make_record(stand_in *s, const json_t *about, bytes *out, char name[RECORD_NAME_BYTES])
{
    const memory *m = stand_in_memory(s);
    record r = {.part = number_at(about, 0), .model = m->setup.model, .start = number_at(about, 1)};
    r.cells = number_at(about, 2);
    int32_t tokens[CONTEXT];
    fill_branch((unsigned)number_at(about, 3), tokens);
    uint64_t sums[CONTEXT + 1] = {0}, body[4 * PAGE_CELLS] = {0};
    for (int i = 0; i < CONTEXT; i++)
        sums[i + 1] = stand_in_sum(s, sums[i], tokens[i]);
    int start = MIN(MAX(r.start, 0), CONTEXT - PAGE_CELLS), cells = MIN(MAX(r.cells, 0), PAGE_CELLS);
    r.parent = fingerprint_add(fingerprint_add(r.model, NULL, 0), &(bool){false}, 1);
    for (int page = 0; r.part != RECORD_SAVED && page < start / PAGE_CELLS; page++)
        r.parent = fingerprint_add(r.parent, tokens + page * PAGE_CELLS, PAGE_CELLS * sizeof *tokens);
    memcpy(r.tokens, tokens + start, (size_t)cells * sizeof *tokens);
    if (r.part == RECORD_CHECKPOINT)
        body[0] = sums[start + cells];
    else
        memcpy(body, sums + start + 1, (size_t)cells * sizeof *sums);
    r.body_bytes = r.part == RECORD_SAVED ? 0 : m->part_bytes[r.part < 0 ? CHECKPOINT : r.part % MAX_STATE_POOLS];
    REQUIRE(r.body_bytes <= sizeof body);
    record_seal(&r, body);
    bytes_append(out, &r, sizeof r);
    bytes_append(out, body, r.body_bytes);
    r.cells = cells;
    record_name(&r, name);
}

static void write_records(stand_in_options options, const json_t *saved, const json_t *cached)
{
    stand_in *s = stand_in_open(options);
    char path[sizeof "cache/" + RECORD_NAME_BYTES] = "cache/";
    bytes file = {0};
    for (size_t i = 0; i < json_array_size(saved); i++)
        make_record(s, json_array_get(saved, i), &file, path + strlen("cache/"));
    put_file("saved", (key_text){file.data, file.length}, 0);
    scratch_remove("cache", ".");
    REQUIRE(path_make_folder("cache"));
    for (size_t i = 0; i < json_array_size(cached); i++) {
        bytes_truncate(&file, 0);
        make_record(s, json_array_get(cached, i), &file, path + strlen("cache/"));
        put_file(path, (key_text){file.data, file.length}, 0);
    }
    bytes_free(&file);
    stand_in_close(s);
}

/* What has been restored can be saved and restored again. */
static bool restore(stand_in *s, error *err)
{
    hearth_saved restored, saved;
    if (!memory_restore(stand_in_memory(s), 0, "saved", &restored, err))
        return false;
    REQUIRE(memory_save(stand_in_memory(s), 0, "again", &saved, err) && saved.tokens <= restored.tokens);
    REQUIRE(memory_restore(stand_in_memory(s), 0, "again", &restored, err) && restored.tokens == saved.tokens);
    return true;
}

static stand_in_options choose_model(unsigned number)
{
    return (stand_in_options){.recurrent = number & 1,
                              .window = number & 2 ? 30 : 0,
                              .no_whole_pool = (number & 4) && (number & 3),
                              .ram_bytes = number & 8    ? 4096
                                           : number & 16 ? 0
                                                         : 1 << 20,
                              .context = CONTEXT,
                              .state_floats = 2};
}

static bool try_records(key_text text, error *err)
{
    json_t *input = json_loadb(text.data, text.length, 0, NULL);
    const json_t *cached = json_object_get(input, "cached"), *asks = json_object_get(input, "asks");
    stand_in_options options = choose_model((unsigned)json_integer_value(json_object_get(input, "model")));
    write_records(options, json_object_get(input, "saved"), cached);
    options.folder = cached ? "cache" : NULL;
    options.disk_bytes = 1 << 20;
    stand_in *s = stand_in_open(options);
    bool ok = restore(s, err);
    for (size_t i = 0; i < MIN(json_array_size(asks), 4); i++) {
        int32_t tokens[CONTEXT];
        fill_branch((unsigned)number_at(json_array_get(asks, i), 0), tokens);
        int count = (int)((unsigned)number_at(json_array_get(asks, i), 1) % (CONTEXT - 2)) + 1;
        stand_in_ask(s, tokens, count, count + 1);
    }
    memory_erase(stand_in_memory(s), 0, &(hearth_saved){0});
    stand_in_close(s);
    json_decref(input);
    return ok;
}

static bool try_saved(char *file, size_t length, error *err)
{
    for (size_t at = 0; length - at >= sizeof(record);) {
        record r;
        memcpy(&r, file + at, sizeof r);
        if (r.body_bytes > length - at - sizeof r)
            break;
        uint32_t version = r.version;
        record_seal(&r, file + at + sizeof r);
        r.version = version;
        memcpy(file + at, &r, sizeof r);
        at += sizeof r + r.body_bytes;
    }
    put_file("saved", (key_text){file, length}, 0);
    stand_in *s = stand_in_open(choose_model(3));
    bool ok = restore(s, err);
    stand_in_close(s);
    return ok;
}

/* ---- Estimates for drafts ---- */

static draft_run extend(void *context)
{
    offer *o = context;
    o->confidences[o->count] = 0.9f;
    o->tokens[o->count++] = 1;
    return (draft_run){1, 100};
}

static void run_tuner(tuner *t)
{
    for (int round = 0; round < 12; round++) {
        offer o = {.room = 6, .count = round % 2 * 4, .match = round % 2 * round, .horizon = 100};
        tuner_plan(t, &(draft_round){&o, 1, MAX_VERIFIED_ROWS, 100, extend, &o});
        REQUIRE(o.verified >= 0 && o.verified <= o.count && o.count <= o.room);
        tuner_learn_step(t, (step_timing){1 + o.verified, round % 3, 1000 + 50 * o.verified});
    }
}

/* Only the first curve is in the input. */
static bool try_drafts(char *start, size_t length, error *err)
{
    enum { HEAD_BYTES = 16 + sizeof(fingerprint) };
    static tuner t;
    tuner_start(&t, (tuner_settings){1, 6});
    bytes file = {0};
    unlink("drafts");
    REQUIRE(store_save("drafts", (fingerprint){0}, &t, err) && file_read("drafts", 1 << 20, &file, err));
    memcpy(file.data, start, MIN(length, file.length));
    fingerprint sum = fingerprint_add((fingerprint){0}, file.data + HEAD_BYTES, file.length - HEAD_BYTES);
    memcpy(file.data + HEAD_BYTES - sizeof sum, &sum, sizeof sum);
    put_file("drafts", (key_text){file.data, file.length}, 0);
    bytes_free(&file);
    bool ok = store_load("drafts", (fingerprint){0}, &t, err);
    run_tuner(&t);
    return ok;
}

/* ---- Profiles of experts ---- */

static void use_profile(void)
{
    static const weight gate;
    static const experts_step routed = {.routes.width = 4, .routed.gate = &gate};
    const expert_layout layout = {&(expert_layer){.step = &routed, .experts = EXPERTS}, .layer_count = 1,
                                  .experts = EXPERTS};
    arena room = {0};
    forecast f;
    REQUIRE(forecast_make(&f, &layout, &room));
    profile *p = profile_open("profile", &layout, &f, NULL);
    forecast_advance(&f);
    for (int id = 0; id < EXPERTS; id++)
        REQUIRE(isfinite(forecast_uses(&f, id)) && forecast_sign(&f, id, SIGN_LONG) >= 0);
    profile_close(p);
    arena_free(&room);
}

static void try_profile(char *file, size_t length)
{
    if (length >= 8)
        memcpy(file + length - 8, &(uint64_t){XXH3_64bits(file, length - 8)}, 8);
    put_file("profile", (key_text){file, length}, 0);
    use_profile();
}

bool fuzz_one(key_text input, error *err)
{
    key_text kind = take_line(&input);
    char *file = exact_copy(input, false);
    bool ok = true;
    if (text_is(kind, "profile"))
        try_profile(file, input.length);
    else if (text_is(kind, "drafts"))
        ok = try_drafts(file, input.length, err);
    else
        ok = text_is(kind, "saved") ? try_saved(file, input.length, err) : try_records(input, err);
    free(file);
    return ok;
}

static void give_file(seed_sink *take, const char *kind, const char *path, size_t most_bytes)
{
    bytes seed = {0};
    bytes_format(&seed, "%s\n", kind);
    REQUIRE(file_read(path, 1 << 20, &seed, NULL));
    bytes_truncate(&seed, MIN(seed.length, most_bytes));
    give_seed(take, &seed);
}

void fuzz_seeds(seed_sink *take)
{
    give_file(take, "saved", TESTS_DIR "/state/version-1.saved", SIZE_MAX);
    use_profile();
    give_file(take, "profile", "profile", SIZE_MAX);
    static tuner t;
    tuner_start(&t, (tuner_settings){1, 6});
    run_tuner(&t);
    REQUIRE(store_save("drafts", (fingerprint){0}, &t, NULL));
    give_file(take, "drafts", "drafts", 64 + sizeof t.odds + sizeof(cost_curve));
}
