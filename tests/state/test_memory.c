/* The memory of conversations under random use, and what it makes a request cost. */
#include "memory_tests.h"

#include "state/tree.h"

static int32_t other[LONG];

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

/* Only a piece with a home is charged to a budget, so whatever hangs on no such piece could pile up for good. */
static void expect_nothing_uncharged(const memory *m)
{
    for (const node *n = tree_first(m); n; n = tree_next(n)) {
        assert_int_equal(n->pins, 0);
        assert_true(n->first_child || piece_has_home(&n->pages[m->whole_pool]));
        for (const piece *p = n->checkpoints; p; p = p->next_checkpoint)
            assert_true(piece_has_home(p));
    }
}

static void close_model(crowd *c)
{
    for (client *who = c->clients; who < c->clients + CLIENTS; who++)
        end_request(c, who);
    expect_nothing_uncharged(stand_in_memory(c->model));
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
        scratch_test(large_checkpoints_of_a_gpu_leave_room_for_a_spare),
        scratch_test(a_prompt_read_in_tiny_steps_can_still_lose_its_last_tokens),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
