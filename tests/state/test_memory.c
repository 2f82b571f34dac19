#include "support/scratch.h"
#include "support/unit.h"

#include "base/file.h"
#include "base/log.h"
#include "base/private_file.h"
#include "base/random.h"
#include "base/shared_file.h"
#include "stand_in.h"
#include "state/record.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>

enum { KIB = 1024, PLENTY = 1 << 30, LONG = 100000 };

static const stand_in_options kinds[] = {
    {.can_shift = true},
    {.recurrent = true},
    {.window = 100},
    {.window = 30, .recurrent = true},
    {.window = 129, .no_whole_pool = true},
    {.recurrent = true, .no_whole_pool = true},
};

static int32_t text[LONG + 4096], other[LONG + 4096];
static char last_line[600];

static int below(uint64_t *seed, int limit)
{
    return (int)(random_bits(seed) % (uint64_t)limit);
}

static void fill(int32_t *tokens, int count, uint64_t *seed, int vocabulary)
{
    for (int i = 0; i < count; i++)
        tokens[i] = below(seed, vocabulary);
}

static size_t soak_rounds(void)
{
    const char *rounds = getenv("HEARTH_SOAK_ROUNDS");
    return rounds ? strtoul(rounds, NULL, 10) : 1;
}

static void keep_line(int level, const char *line, void *context)
{
    (void)level, (void)context;
    snprintf(last_line, sizeof last_line, "%s", line);
}

typedef struct listing {
    char paths[4096][80];
    int count;
    uint64_t bytes;
} listing;

static bool list_file(const char *name, void *context)
{
    listing *l = context;
    char *path = l->paths[MIN(l->count, (int)COUNT_OF(l->paths) - 1)];
    snprintf(path, sizeof l->paths[0], "cache/%s", name);
    l->count++;
    l->bytes += (uint64_t)MAX(shared_file_size(path), 0);
    return true;
}

static const listing *list_folder(void)
{
    static listing l;
    l.count = 0, l.bytes = 0;
    shared_file_list("cache", list_file, &l);
    return &l;
}

static void empty_folder(void)
{
    nftw("cache", scratch_remove, 16, FTW_DEPTH | FTW_PHYS);
}

/* ---- Random use ---- */

enum { CHATS = 5, CHAT_TOKENS = 600, CLIENTS = 3 };

typedef struct client {
    int32_t tokens[CHAT_TOKENS];
    memory_wish wish;
    int count; /* with the reply; 0 for no request */
    int sequence;
    bool is_attached;
} client;

typedef struct crowd {
    stand_in_options options;
    stand_in *model;
    uint64_t seed;
    int32_t chats[CHATS][CHAT_TOKENS];
    client clients[CLIENTS];
    int64_t cached;
} crowd;

/* Three tokens make near twins, whose pages and checkpoints must be told apart. */
static void begin_request(crowd *c, client *who)
{
    int32_t *chat = c->chats[below(&c->seed, CHATS)];
    if (!below(&c->seed, 10))
        memmove(chat, c->chats[below(&c->seed, CHATS)], sizeof c->chats[0]);
    int edit = below(&c->seed, CHAT_TOKENS), prompt_count = 1 + below(&c->seed, CHAT_TOKENS);
    if (below(&c->seed, 2))
        fill(chat + edit, below(&c->seed, 2) ? 1 : CHAT_TOKENS - edit, &c->seed, 3);
    bool drops = !below(&c->seed, 6);
    if (drops)
        memmove(chat + edit / 2, chat + edit, (size_t)(CHAT_TOKENS - edit) * sizeof *chat);
    memcpy(who->tokens, chat, sizeof who->tokens);
    who->wish = (memory_wish){who->tokens, prompt_count, .allows_shifted = drops, .least_reuse = drops ? 12 : 0};
    who->count = prompt_count + below(&c->seed, below(&c->seed, 8) ? 20 : 300);
    who->count = MIN(who->count, CHAT_TOKENS);
}

static int length_of(const crowd *c, const client *who)
{
    return who->is_attached ? state_length(stand_in_sequences(c->model), who->sequence) : 0;
}

/* The request stays, and will attach again with what it has so far. */
static void stand_aside(crowd *c, client *who, bool keep)
{
    if (who->is_attached)
        memory_detach(stand_in_memory(c->model), who->sequence, keep);
    who->is_attached = false;
}

static void end_request(crowd *c, client *who)
{
    stand_aside(c, who, below(&c->seed, 10));
    who->count = 0;
}

/* As after a banned string. */
static void take_back(crowd *c, client *who)
{
    int length = length_of(c, who) - 1 - below(&c->seed, below(&c->seed, 2) ? 2 : 80);
    if (length < 0)
        return;
    who->tokens[length] = (who->tokens[length] + 1) % 3;
    who->wish.count = length + 1;
    if (!memory_rewind(stand_in_memory(c->model), who->sequence, length))
        stand_aside(c, who, false);
}

/* In a tight context the others are pre-empted. */
static void take_step(crowd *c, client *who)
{
    int pages = state_pages_for(who->wish.count) - state_pages_for(length_of(c, who)), cached;
    for (client *rival = c->clients; pages > state_spare_pages(stand_in_sequences(c->model)); rival++)
        if (rival != who)
            stand_aside(c, rival, true);
    if (!who->is_attached) {
        who->sequence = stand_in_attach(c->model, who->wish, &cached);
        who->is_attached = true;
        c->cached += cached;
        return;
    }
    stand_in_step(c->model, who->sequence, who->tokens, who->count);
    who->wish.count = MAX(who->wish.count, length_of(c, who) + 1);
    if (who->wish.count > who->count || !below(&c->seed, 300))
        end_request(c, who);
    else if (who->wish.count == length_of(c, who) + 1 && !below(&c->seed, 40))
        take_back(c, who);
}

/* The other sequences stay as they are. */
static int free_a_sequence(crowd *c)
{
    int sequence = below(&c->seed, CLIENTS);
    for (client *who = c->clients; who < c->clients + CLIENTS; who++)
        if (who->sequence == sequence)
            stand_aside(c, who, true);
    return sequence;
}

static void close_model(crowd *c)
{
    for (client *who = c->clients; who < c->clients + CLIENTS; who++)
        end_request(c, who);
    stand_in_close(c->model);
}

static void do_rare_thing(crowd *c)
{
    memory *m = stand_in_memory(c->model);
    hearth_saved saved;
    const listing *files;
    switch (below(&c->seed, 5)) {
    case 0:
        close_model(c);
        c->model = stand_in_open(c->options);
        break;
    case 1:
        assert_true(memory_save(m, free_a_sequence(c), "saved", &saved, NULL));
        break;
    case 2:
        assert_true(memory_restore(m, free_a_sequence(c), "saved", &saved, NULL) || !file_exists("saved") ||
                    !state_spare_pages(stand_in_sequences(c->model)));
        break;
    case 3:
        memory_erase(m, free_a_sequence(c), &saved);
        break;
    default:
        files = list_folder();
        if (files->count)
            unlink(files->paths[below(&c->seed, files->count)]);
    }
}

static void wander(crowd *c)
{
    c->model = stand_in_open(c->options);
    for (int turn = 0; turn < (c->cached > 100 ? 300 : 1000); turn++) { /* without RAM or disk, reuse is rare */
        client *who = &c->clients[below(&c->seed, CLIENTS)];
        if (!who->count)
            begin_request(c, who);
        for (int steps = below(&c->seed, 12); who->count && steps--;)
            take_step(c, who);
        for (int i = below(&c->seed, 3); i > 0; i--)
            memory_tend(stand_in_memory(c->model));
        memory_totals totals = memory_count(stand_in_memory(c->model));
        assert_true(totals.ram_bytes <= c->options.ram_bytes && totals.disk_bytes <= c->options.disk_bytes);
        if (!below(&c->seed, 60))
            do_rare_thing(c);
    }
    close_model(c);
    assert_true(list_folder()->bytes <= c->options.disk_bytes);
    assert_true(c->cached > 100);
}

static void whatever_happens_every_row_sees_its_own_past(void **unused)
{
    (void)unused;
    const int budgets[][2] = {{0, 0}, {5, 0}, {40, 0}, {4000, 0}, {0, 4000}, {5, 150}, {200, 40}};
    size_t count = COUNT_OF(kinds) * COUNT_OF(budgets);
    for (size_t i = 0; i < count * soak_rounds(); i++) {
        static crowd c;
        const int *budget = budgets[i / COUNT_OF(kinds) % COUNT_OF(budgets)];
        c = (crowd){kinds[i % COUNT_OF(kinds)], .seed = i};
        c.options.context = below(&c.seed, 2) ? CLIENTS * CHAT_TOKENS : CHAT_TOKENS;
        c.options.sequences = CLIENTS;
        c.options.ram_bytes = (size_t)budget[0] * KIB;
        c.options.disk_bytes = (uint64_t)budget[1] * KIB;
        c.options.folder = budget[1] ? "cache" : NULL;
        wander(&c);
        empty_folder();
        unlink("saved");
    }
}

/* ---- Costs ---- */

static stand_in *open_recurrent(int context, size_t ram_bytes, const char *folder, uint64_t disk_bytes)
{
    return stand_in_open((stand_in_options){
        .recurrent = true, .context = context, .ram_bytes = ram_bytes, .folder = folder, .disk_bytes = disk_bytes});
}

/* Looks without running, so that nothing is added. */
static int edit_excess(stand_in *s, int position, int length)
{
    int cached;
    text[position]++;
    memory_detach(stand_in_memory(s), stand_in_attach(s, (memory_wish){text, length}, &cached), false);
    text[position]--;
    return position - cached;
}

static void expect_bounded_edits(stand_in *s, int length)
{
    assert_in_range(memory_count(stand_in_memory(s)).checkpoints, 20, 65); /* one is in its sequence */
    for (int position = length - 1; position >= 0; position -= 1 + (length - position) / 25)
        assert_in_range(edit_excess(s, position, length), 0, 256 + (length - position) / 4);
}

/* Each turn also leaves a branch behind, as reasoning that the template drops does. */
static void sixty_four_checkpoints_bound_an_edit_in_a_long_chat(void **unused)
{
    (void)unused;
    const int state_floats = 12 * KIB;
    const int longest_turns[] = {120, 900, 6000, 2 * LONG};
    for (size_t i = 0; i < 2 * COUNT_OF(longest_turns); i++) {
        uint64_t seed = i;
        stand_in *s = stand_in_open((stand_in_options){.recurrent = true,
                                                       .context = 3 * LONG,
                                                       .rows = i % 2 ? 2048 : 512,
                                                       .state_floats = state_floats,
                                                       .ram_bytes = 64 * (state_floats * sizeof(float) + KIB)});
        int length = 0, longest = longest_turns[i / 2];
        while (length < LONG) {
            int more = longest / 2 + below(&seed, longest / 2), reply = below(&seed, MIN(longest, 1200));
            more = MIN(more, LONG - length);
            fill(text + length, more + reply, &seed, 1000);
            assert_in_range(stand_in_ask(s, text, length + more, length + more + reply), 1, more + 8);
            length += more + (length + more < LONG && below(&seed, 2) ? reply : 0);
        }
        expect_bounded_edits(s, length);
        stand_in_close(s);
    }
}

static void two_thousand_turns_stay_within_the_budgets(void **unused)
{
    (void)unused;
    for (size_t round = 0; round < MIN(soak_rounds(), 4); round++) {
        size_t kind = (round + 1) % 4;
        uint64_t seed = kind;
        stand_in_options options = kinds[kind];
        options.context = 3000, options.ram_bytes = (size_t)30 * KIB;
        options.folder = "cache", options.disk_bytes = (uint64_t)1200 * KIB;
        stand_in *s = stand_in_open(options);
        int32_t *chats[] = {text, other};
        int lengths[2] = {0};
        for (int turn = 0; turn < 2000; turn++) {
            int which = turn / 3 % 2, length = lengths[which] > 2900 ? 0 : lengths[which];
            fill(chats[which] + length, 50, &seed, 1000);
            assert_in_range(stand_in_ask(s, chats[which], length + 30, length + 50), 1, 30 + 8);
            lengths[which] = length + 50;
            if (turn % 10 == 0)
                stand_in_rest(s);
            assert_true(memory_count(stand_in_memory(s)).ram_bytes <= options.ram_bytes);
            assert_true(turn % 50 || list_folder()->bytes <= options.disk_bytes);
        }
        stand_in_close(s);
        empty_folder();
    }
}

static void without_ram_or_disk_a_chat_still_goes_on(void **unused)
{
    (void)unused;
    fill(text, 1000, &(uint64_t){1}, 1000);
    for (const stand_in_options *kind = kinds; kind < kinds + COUNT_OF(kinds); kind++) {
        stand_in_options options = *kind;
        options.context = 1000;
        stand_in *s = stand_in_open(options);
        for (int length = 100; length < 1000; length += 100)
            assert_in_range(stand_in_ask(s, text, length, length + 50), 1, length == 100 ? 100 : 51);
        stand_in_close(s);
    }
}

static void a_small_disk_takes_nothing_from_ram(void **unused)
{
    (void)unused;
    fill(text, 2000, &(uint64_t){5}, 1000);
    fill(other, 2000, &(uint64_t){6}, 1000);
    stand_in *s = open_recurrent(2000, PLENTY, "cache", (uint64_t)40 * KIB);
    for (int turn = 0; turn < 4; turn++) {
        assert_int_equal(stand_in_ask(s, turn % 2 ? other : text, 1900, 1950), turn < 2 ? 1900 : 8);
        stand_in_rest(s);
    }
    stand_in_close(s);
}

static void a_regenerated_reply_adds_one_checkpoint(void **unused)
{
    (void)unused;
    stand_in *s = open_recurrent(200, PLENTY, NULL, 0);
    for (int reply = 1; reply < 6; reply++) {
        text[100] = reply;
        stand_in_ask(s, text, 100, 110);
        assert_int_equal(memory_count(stand_in_memory(s)).checkpoints, 1 + reply);
    }
    stand_in_close(s);
}

/* Short prompts that share nothing make one wide level. Set HEARTH_SOAK_ROUNDS to see how the time grows. */
static void of_many_short_conversations_the_oldest_go(void **unused)
{
    (void)unused;
    uint64_t count = 400 * MIN(soak_rounds(), 32);
    for (int start = 0; start < 2; start++) {
        stand_in *s = open_recurrent(200, 0, "cache", count * 9 * KIB); /* each takes three files of 4 KiB */
        for (uint64_t i = start ? count / 3 : 0; i < count; i += start ? 5 : 1) {
            fill(text, 80, &(uint64_t){i}, 1000);
            assert_int_equal(stand_in_ask(s, text, 80, 80), start ? 8 : 80);
        }
        stand_in_close(s);
    }
}

static void large_checkpoints_of_a_gpu_leave_room_for_a_spare(void **unused)
{
    (void)unused;
    const size_t state_bytes = (size_t)256 * KIB, budget_bytes = 40 * state_bytes;
    stand_in *s = stand_in_open((stand_in_options){
        .recurrent = true, .context = 20000, .state_floats = 64 * KIB, .is_gpu = true, .ram_bytes = budget_bytes});
    fill(text, 20000, &(uint64_t){5}, 1000);
    stand_in_ask(s, text, 100, 20000);
    assert_in_range(memory_count(stand_in_memory(s)).ram_bytes, 37 * state_bytes, budget_bytes - state_bytes);
    assert_in_range(stand_in_ask(s, text, 19000, 19010), 1, 256 + 1000 / 4);
    stand_in_close(s);
}

static void a_prompt_read_in_tiny_steps_can_still_lose_its_last_tokens(void **unused)
{
    (void)unused;
    stand_in *s = stand_in_open((stand_in_options){.recurrent = true, .context = 200, .rows = 3, .ram_bytes = PLENTY});
    fill(text, 200, &(uint64_t){6}, 1000);
    stand_in_ask(s, text, 100, 120);
    assert_in_range(edit_excess(s, 94, 150), 0, 8);
    stand_in_close(s);
}

/* ---- Files ---- */

static int cost_after_restart(uint64_t weights)
{
    stand_in *s = stand_in_open((stand_in_options){
        .recurrent = true, .context = 700, .folder = "cache", .disk_bytes = PLENTY, .weights = weights});
    int cost = stand_in_ask(s, text, 600, 600);
    stand_in_close(s);
    return cost;
}

static void change_byte(const char *path, long at)
{
    FILE *f = fopen(path, "r+b");
    fseek(f, at, SEEK_SET);
    int byte = fgetc(f);
    fseek(f, at, SEEK_SET);
    fputc(byte ^ 0x40, f);
    fclose(f);
}

static void a_damaged_file_costs_a_recomputation_and_a_log_line(void **unused)
{
    (void)unused;
    fill(text, 600, &(uint64_t){2}, 1000);
    assert_int_equal(cost_after_restart(0), 600);
    assert_int_equal(cost_after_restart(0), 8);
    assert_int_equal(cost_after_restart(1), 600);
    int noticed = 0;
    for (long damage = 0; damage < 48; damage++) {
        empty_folder();
        cost_after_restart(0);
        const listing *files = list_folder();
        const char *path = files->paths[damage % files->count];
        long size = (long)shared_file_size(path);
        if (damage % 4 == 0)
            assert_int_equal(truncate(path, damage * 37 % size), 0);
        else if (damage % 4 == 1)
            assert_int_equal(rename(files->paths[(damage + 1) % files->count], path), 0);
        else
            change_byte(path, damage * 53 % size);
        last_line[0] = 0;
        int cost = cost_after_restart(0);
        assert_true(cost == 8 || strstr(last_line, "computed again"));
        noticed += cost > 8;
        assert_int_equal(cost_after_restart(0), 8);
    }
    assert_true(noticed > 32);
}

static void files_are_private_and_others_are_left_alone(void **unused)
{
    (void)unused;
    cost_after_restart(0);
    struct stat about;
    assert_true(stat("cache", &about) == 0 && (about.st_mode & 0777) == 0700);
    assert_true(stat(list_folder()->paths[0], &about) == 0 && (about.st_mode & 0777) == 0600);

    char half_written[100];
    snprintf(half_written, sizeof half_written, "%.79s.a1b2c3", list_folder()->paths[0]);
    assert_true(file_write("cache/notes.txt", text, sizeof text, NULL) && file_write(half_written, text, 20, NULL));
    assert_int_equal(cost_after_restart(0), 8);
    stand_in_close(open_recurrent(100, 0, "cache", 1));
    assert_int_equal(list_folder()->count, 1);
    assert_true(file_exists("cache/notes.txt"));
}

static void a_pipe_a_link_or_a_folder_in_place_of_a_file_is_passed_over(void **unused)
{
    (void)unused;
    assert_true(file_write("elsewhere", text, 1000, NULL));
    for (int kind = 0; kind < 6; kind++) {
        empty_folder();
        cost_after_restart(0);
        stand_in *early = kind < 3 ? NULL : open_recurrent(700, 0, "cache", PLENTY);
        const listing *files = list_folder();
        for (int i = 0; i < files->count; i++) {
            const char *path = files->paths[i];
            unlink(path);
            assert_int_equal(kind % 3 == 0   ? mkfifo(path, 0600)
                             : kind % 3 == 1 ? symlink("../elsewhere", path)
                                             : mkdir(path, 0700),
                             0);
        }
        stand_in *s = early ? early : open_recurrent(700, 0, "cache", PLENTY);
        assert_int_equal(stand_in_ask(s, text, 600, 600), 600);
        stand_in_close(s);
        assert_int_equal(cost_after_restart(0), kind % 3 == 2 ? 600 : 8);
        assert_int_equal(shared_file_size("elsewhere"), 1000);
    }
}

/* Two prompts that differ only in their last token have the same checkpoint, and so the same file. */
static void erasing_a_branch_leaves_the_files_of_its_twin(void **unused)
{
    (void)unused;
    stand_in *s = open_recurrent(700, 0, "cache", PLENTY);
    for (int branch = 0; branch < 2; branch++) {
        text[599] = branch;
        stand_in_ask(s, text, 600, 600);
        stand_in_rest(s);
    }
    memory_erase(stand_in_memory(s), 0, &(hearth_saved){0});
    stand_in_close(s);
    text[599] = 0;
    assert_int_equal(cost_after_restart(0), 8);
}

static void after_a_restart_every_branch_can_be_regenerated(void **unused)
{
    (void)unused;
    for (size_t i = 0; i < 2 * COUNT_OF(kinds); i++) {
        stand_in_options options = kinds[i / 2];
        options.context = 300, options.folder = "cache", options.disk_bytes = PLENTY;
        for (int start = 0; start < 2; start++) {
            stand_in *s = stand_in_open(options);
            for (int branch = 0; branch < 2; branch++) { /* the second has no checkpoint near this page */
                text[105] = (branch + (int)i) % 2;
                int prompt_count = branch ? 280 : 100, cost = stand_in_ask(s, text, prompt_count, prompt_count + 10);
                assert_in_range(cost, 1, start ? 8 : prompt_count);
            }
            stand_in_close(s);
        }
        empty_folder();
    }
}

static void erasing_empties_the_folder_but_for_other_sequences(void **unused)
{
    (void)unused;
    for (const stand_in_options *kind = kinds; kind < kinds + COUNT_OF(kinds); kind++) {
        stand_in_options options = *kind;
        options.context = 1000, options.sequences = 2, options.folder = "cache", options.disk_bytes = PLENTY;
        stand_in *s = stand_in_open(options);
        stand_in_ask(s, text, 300, 310);
        hearth_saved saved;
        assert_true(memory_save(stand_in_memory(s), 0, "saved", &saved, NULL));
        stand_in_ask(s, text, 600, 610);
        assert_true(memory_restore(stand_in_memory(s), 1, "saved", &saved, NULL));
        stand_in_rest(s);
        memory_erase(stand_in_memory(s), 0, &saved);
        assert_in_range(edit_excess(s, 310, 320), 0, 1);
        memory_erase(stand_in_memory(s), 1, &saved);
        assert_int_equal(list_folder()->count, 0);
        stand_in_close(s);
    }
}

/* As the scheduler does when the logits are NaN. */
static void what_a_failed_request_computed_can_be_erased(void **unused)
{
    (void)unused;
    stand_in *s = stand_in_open((stand_in_options){.context = 300});
    int cached, sequence = stand_in_attach(s, (memory_wish){text, 100}, &cached);
    while (stand_in_step(s, sequence, text, 200))
        continue;
    memory_detach(stand_in_memory(s), sequence, false);
    memory_erase(stand_in_memory(s), sequence, &(hearth_saved){0});
    assert_int_equal(stand_in_ask(s, text, 200, 200), 200);
    stand_in_close(s);
}

static void a_full_disk_costs_only_a_log_line(void **unused)
{
    (void)unused;
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){500, usual.rlim_max});
    stand_in *s = open_recurrent(700, PLENTY, "cache", PLENTY);
    stand_in_ask(s, text, 600, 650);
    stand_in_rest(s);
    int cost = stand_in_ask(s, text, 600, 650);
    stand_in_close(s);
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_int_equal(cost, 8);
    assert_contains(last_line, "not being saved");
    assert_int_equal(list_folder()->count, 0);
    assert_int_equal(cost_after_restart(0), 600);
}

static void a_read_only_folder_is_still_read(void **unused)
{
    (void)unused;
    const uid_t usual = geteuid(), nobody = 65534;
    if (usual == 0 && (chown(".", nobody, (gid_t)-1) || seteuid(nobody))) /* root may write anywhere */
        skip();
    cost_after_restart(0);
    chmod("cache", 0500);
    text[599]++;
    last_line[0] = 0;
    int cost = cost_after_restart(0);
    chmod("cache", 0700);
    assert_int_equal(seteuid(usual), 0);
    assert_int_equal(cost, 8);
    assert_contains(last_line, "not being saved");
}

static void two_processes_share_a_folder_and_its_budget(void **unused)
{
    (void)unused;
    const uint64_t budget_bytes = (uint64_t)600 * KIB;
    stand_in *both[] = {open_recurrent(700, 0, "cache", budget_bytes), open_recurrent(700, 0, "cache", budget_bytes)};
    uint64_t seed = 3;
    for (int turn = 0; turn < 100; turn++) {
        int edit = below(&seed, 600);
        fill(text + edit, 600 - edit, &seed, 1000);
        for (int i = 0; i < 2; i++) {
            stand_in_ask(both[i], text, 600, 600 + below(&seed, 50));
            stand_in_rest(both[i]);
        }
        assert_true((uint64_t)list_folder()->count * 4 * KIB <= budget_bytes + budget_bytes / 16);
    }
    stand_in_close(both[0]);
    stand_in_close(both[1]);
    assert_in_range(cost_after_restart(0), 1, 8);
}

static void a_saved_conversation_brings_its_checkpoints(void **unused)
{
    (void)unused;
    for (const stand_in_options *kind = kinds; kind < kinds + COUNT_OF(kinds); kind++) {
        stand_in_options options = *kind;
        options.context = 2000, options.ram_bytes = PLENTY;
        fill(text, 2000, &(uint64_t){4}, 1000);
        stand_in *s = stand_in_open(options);
        stand_in_ask(s, text, 1500, 1600);
        text[1501]++; /* the checkpoint before the reply is now in a sibling of the last conversation's node */
        stand_in_ask(s, text, 1500, 1600);
        hearth_saved saved, restored;
        assert_true(memory_save(stand_in_memory(s), 0, "saved", &saved, NULL));
        assert_true(saved.tokens == 1600 && saved.bytes == (uint64_t)shared_file_size("saved"));
        stand_in_close(s);

        s = stand_in_open(options);
        assert_true(memory_restore(stand_in_memory(s), 0, "saved", &restored, NULL));
        assert_true(restored.tokens == saved.tokens && restored.bytes == saved.bytes);
        assert_in_range(edit_excess(s, 700, 1600), 0, 256);
        assert_in_range(stand_in_ask(s, text, 1500, 1500), 1, 8);
        assert_in_range(stand_in_ask(s, text, 1610, 1610), 1, 11);
        memory_erase(stand_in_memory(s), 0, &saved);
        assert_int_equal(saved.tokens, 1610);
        assert_int_equal(stand_in_ask(s, text, 1500, 1500), 1500);
        stand_in_close(s);
    }
}

static void a_conversation_is_restored_beside_its_branches(void **unused)
{
    (void)unused;
    stand_in_options options = {.window = 30, .context = 500, .ram_bytes = PLENTY};
    stand_in *s = stand_in_open(options);
    stand_in_ask(s, text, 100, 300); /* the window's second page ends with the prompt */
    hearth_saved saved;
    assert_true(memory_save(stand_in_memory(s), 0, "saved", &saved, NULL));
    stand_in_close(s);

    s = stand_in_open(options);
    text[110]++;
    stand_in_ask(s, text, 100, 300);
    text[110]--;
    assert_true(memory_restore(stand_in_memory(s), 0, "saved", &saved, NULL));
    assert_int_equal(saved.tokens, 300);
    assert_in_range(stand_in_ask(s, text, 310, 310), 10, 11);
    stand_in_close(s);
}

static void restoring_is_refused_while_others_fill_the_context(void **unused)
{
    (void)unused;
    stand_in *s = stand_in_open((stand_in_options){.context = 128, .sequences = 3, .ram_bytes = PLENTY});
    fill(other, 100, &(uint64_t){7}, 1000);
    stand_in_ask(s, other, 100, 100);
    assert_true(memory_save(stand_in_memory(s), 0, "saved", &(hearth_saved){0}, NULL));
    for (int i = 1, cached; i < 3; i++) {
        assert_int_equal(stand_in_attach(s, (memory_wish){other + i, 90}, &cached), i);
        while (stand_in_step(s, i, other + i, 90))
            continue;
    }
    error err;
    assert_false(memory_restore(stand_in_memory(s), 0, "saved", &(hearth_saved){0}, &err));
    assert_int_equal(err.status, HEARTH_BUSY);
    memory_detach(stand_in_memory(s), 1, true);
    assert_true(memory_restore(stand_in_memory(s), 0, "saved", &(hearth_saved){0}, NULL));
    memory_detach(stand_in_memory(s), 2, true);
    stand_in_close(s);
}

static void expect_refusal(stand_in_options options, const char *words)
{
    stand_in *s = stand_in_open(options);
    error err;
    assert_false(memory_restore(stand_in_memory(s), 0, "saved", &(hearth_saved){0}, &err));
    assert_contains(err.message, words);
    stand_in_ask(s, text, 100, 100);
    stand_in_close(s);
}

static void a_bad_saved_file_is_refused_by_name(void **unused)
{
    (void)unused;
    stand_in_options options = {.recurrent = true, .window = 30, .context = 200, .ram_bytes = PLENTY};
    stand_in *s = stand_in_open(options);
    stand_in_ask(s, text, 150, 170);
    hearth_saved saved;
    assert_true(memory_save(stand_in_memory(s), 0, "saved", &saved, NULL));
    stand_in_close(s);
    expect_refusal((stand_in_options){.recurrent = true, .window = 30, .context = 200, .weights = 1}, "other weights");
    expect_refusal((stand_in_options){.recurrent = true, .window = 30, .context = 100}, "more than the context");
    change_byte("saved", offsetof(record, version));
    expect_refusal(options, "has version 65");
    change_byte("saved", offsetof(record, version));
    for (long at = 0; at < (long)saved.bytes; at += 29) {
        change_byte("saved", at);
        expect_refusal(options, "saved ");
        change_byte("saved", at);
    }
    for (long size = (long)saved.bytes - 32; size >= 0; size -= 32) {
        assert_int_equal(truncate("saved", size), 0);
        expect_refusal(options, "saved is");
    }
}

/* Every later release has to open this file. It holds 70 tokens, which count up from 0. */
static void version_1_still_opens(void **unused)
{
    (void)unused;
    for (int i = 0; i < 80; i++)
        text[i] = i;
    stand_in *s = stand_in_open(
        (stand_in_options){.recurrent = true, .window = 30, .context = 100, .state_floats = 2, .ram_bytes = PLENTY});
    hearth_saved saved;
    assert_true(memory_restore(stand_in_memory(s), 0, TESTS_DIR "/state/version-1.saved", &saved, NULL));
    assert_int_equal(saved.tokens, 70);
    assert_int_equal(stand_in_ask(s, text, 80, 80), 11);
    stand_in_close(s);
}

int main(void)
{
    log_configure(LOG_NOTICE, keep_line, NULL);
    const struct CMUnitTest tests[] = {
        scratch_test(whatever_happens_every_row_sees_its_own_past),
        scratch_test(sixty_four_checkpoints_bound_an_edit_in_a_long_chat),
        scratch_test(two_thousand_turns_stay_within_the_budgets),
        scratch_test(without_ram_or_disk_a_chat_still_goes_on),
        scratch_test(a_small_disk_takes_nothing_from_ram),
        scratch_test(a_regenerated_reply_adds_one_checkpoint),
        scratch_test(of_many_short_conversations_the_oldest_go),
        scratch_test(a_pipe_a_link_or_a_folder_in_place_of_a_file_is_passed_over),
        scratch_test(erasing_a_branch_leaves_the_files_of_its_twin),
        scratch_test(after_a_restart_every_branch_can_be_regenerated),
        scratch_test(erasing_empties_the_folder_but_for_other_sequences),
        scratch_test(what_a_failed_request_computed_can_be_erased),
        scratch_test(a_prompt_read_in_tiny_steps_can_still_lose_its_last_tokens),
        scratch_test(large_checkpoints_of_a_gpu_leave_room_for_a_spare),
        scratch_test(a_damaged_file_costs_a_recomputation_and_a_log_line),
        scratch_test(files_are_private_and_others_are_left_alone),
        scratch_test(a_full_disk_costs_only_a_log_line),
        scratch_test(a_read_only_folder_is_still_read),
        scratch_test(two_processes_share_a_folder_and_its_budget),
        scratch_test(a_saved_conversation_brings_its_checkpoints),
        scratch_test(a_conversation_is_restored_beside_its_branches),
        scratch_test(restoring_is_refused_while_others_fill_the_context),
        scratch_test(a_bad_saved_file_is_refused_by_name),
        cmocka_unit_test(version_1_still_opens),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
