/* What the memory of conversations leaves in glibc's heap. */
#include "memory_tests.h"

#include <stdio.h>

static size_t resident_bytes(void)
{
    char line[200] = "";
    FILE *file = fopen("/proc/self/statm", "r");
    assert_true(file && fgets(line, sizeof line, file));
    fclose(file);
    return strtoul(line + strcspn(line, " "), NULL, 10) * (size_t)sysconf(_SC_PAGESIZE);
}

static void small_pieces_that_are_dropped_go_back_to_the_system(void **unused)
{
    (void)unused;
#if !defined __GLIBC__ || defined __SANITIZE_ADDRESS__ || defined __SANITIZE_THREAD__
    skip();
#endif
    enum { TURNS = 300, TURN = 300, CHECKPOINT_FLOATS = 16 * KIB };
    stand_in *s = stand_in_open(
        (stand_in_options){.recurrent = true, .state_floats = CHECKPOINT_FLOATS, .context = LONG, .ram_bytes = PLENTY});
    uint64_t seed = 1;
    fill(text, LONG, &seed, 1000);
    for (int turn = 1; turn <= TURNS; turn++)
        stand_in_ask(s, text, turn * TURN - 10, turn * TURN);
    void *volatile pin = malloc(CHECKPOINT_FLOATS * sizeof(float)); /* so that the heap cannot just shrink */
    size_t held_bytes = memory_count(stand_in_memory(s)).ram_bytes, before = resident_bytes();
    hearth_saved erased;
    memory_erase(stand_in_memory(s), 0, &erased);
    size_t freed_bytes = held_bytes - memory_count(stand_in_memory(s)).ram_bytes;
    assert_true(freed_bytes > (size_t)8 * KIB * KIB);
    assert_in_range(resident_bytes(), 0, before - freed_bytes / 2);
    free(pin);
    stand_in_close(s);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(small_pieces_that_are_dropped_go_back_to_the_system)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
