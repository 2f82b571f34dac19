/* The cache folder and saved slots. */
#include "memory_tests.h"

#include "state/record.h"

static int32_t other[LONG];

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
            assert_true(path_rename(files->paths[(damage + 1) % files->count], path));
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

static void files_of_others_are_left_alone(void **unused)
{
    (void)unused;
    cost_after_restart(0);
    char half_written[100];
    snprintf(half_written, sizeof half_written, "%.79s.a1b2c3", list_folder()->paths[0]);
    assert_true(file_write("cache/notes.txt", text, sizeof text, NULL) && file_write(half_written, text, 20, NULL));
    assert_int_equal(cost_after_restart(0), 8);
    stand_in_close(open_recurrent(100, 0, "cache", 1));
    assert_int_equal(list_folder()->count, 1);
    assert_true(file_exists("cache/notes.txt"));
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
        scratch_test(a_damaged_file_costs_a_recomputation_and_a_log_line),
        scratch_test(files_of_others_are_left_alone),
        scratch_test(erasing_a_branch_leaves_the_files_of_its_twin),
        scratch_test(after_a_restart_every_branch_can_be_regenerated),
        scratch_test(erasing_empties_the_folder_but_for_other_sequences),
        scratch_test(what_a_failed_request_computed_can_be_erased),
        scratch_test(two_processes_share_a_folder_and_its_budget),
        scratch_test(a_saved_conversation_brings_its_checkpoints),
        scratch_test(a_conversation_is_restored_beside_its_branches),
        scratch_test(restoring_is_refused_while_others_fill_the_context),
        scratch_test(a_bad_saved_file_is_refused_by_name),
        scratch_test(version_1_still_opens),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
