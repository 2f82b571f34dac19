/* libFuzzer's way into a target. Paths among its arguments must be absolute. */
#include "fuzz/fuzz.h"

#include "base/file.h"

#pragma GCC visibility push(default)
int LLVMFuzzerInitialize(int *count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t length, size_t room, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t length, size_t room);
#pragma GCC visibility pop

static json_t *words;

/* libFuzzer does not share its dictionary, which has a quoted word on each line. */
static void read_words(const char *path)
{
    bytes content = {0};
    REQUIRE(file_read(path, 1 << 20, &content, NULL));
    for (key_text rest = {content.data, content.length}; rest.length;) {
        key_text line = take_line(&rest);
        json_array_append_new(words, json_loadb(line.data, line.length, JSON_DECODE_ANY, NULL));
    }
    bytes_free(&content);
}

int LLVMFuzzerInitialize(int *count, char ***arguments)
{
    words = json_pack("[s]", "");
    for (int i = 1; i < *count; i++)
        if (!strncmp((*arguments)[i], "-dict=", 6))
            read_words((*arguments)[i] + 6);
    fuzz_start();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length)
{
    fuzz_run(data, length, &(error){0});
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t length, size_t room, unsigned seed)
{
    size_t changed = seed % 8 ? mutate_json((char *)data, length, room, words, seed) : 0;
    return changed ? changed : LLVMFuzzerMutate(data, length, room);
}
