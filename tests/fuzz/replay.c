/* Runs a target without libFuzzer.
 *
 *   replay_NAME [--keep FOLDER] [FILE...]
 *
 * It runs the target's own seeds, and each FILE. One that ends in .txt is a list of seeds: each follows a line "===="
 * if the product must take it, or "==== WORDS" if it must refuse it with those words. --keep writes out all seeds. */
#include "fuzz/fuzz.h"

#include "base/file.h"

static const char *folder; /* an absolute path, as those of the files are */
static int count;

static void replay(key_text seed, const char *words)
{
    count++;
    if (folder) {
        char path[4096];
        snprintf(path, sizeof path, "%s/seed-%d", folder, count);
        put_file(path, seed, 0);
    }
    error err;
    bool is_taken = fuzz_run(seed.data, seed.length, &err);
    if (is_taken ? *words : !*words || !strstr(err.message, words))
        fuzz_fail("seed %d gave \"%s\", not \"%s\":\n%.2000s", count, is_taken ? "" : err.message, words, seed.data);
}

static void replay_taken(key_text seed)
{
    replay(seed, "");
}

/* What precedes the first seed is a comment. */
static void replay_list(char *text)
{
    static const char mark[] = "\n====";
    for (char *next = strstr(text, mark); next;) {
        char *words = next + strlen(mark), *seed = strchr(words, '\n');
        REQUIRE(seed);
        *seed++ = 0;
        next = strstr(seed, mark);
        replay((key_text){seed, next ? (size_t)(next - seed) : strlen(seed) - 1}, words + strspn(words, " "));
    }
}

int main(int argument_count, char **arguments)
{
    folder = argument_count > 2 && !strcmp(arguments[1], "--keep") ? arguments[2] : NULL;
    fuzz_start();
    fuzz_seeds(replay_taken);
    for (char **path = arguments + (folder ? 3 : 1); *path; path++) {
        bytes content = {0};
        error err;
        if (!file_read(*path, 64 << 20, &content, &err))
            fuzz_fail("%s", err.message);
        const char *ending = strrchr(*path, '.');
        if (ending && !strcmp(ending, ".txt"))
            replay_list(content.data);
        else
            printf("%s: %s\n", *path, fuzz_run(content.data, content.length, &err) ? "taken" : err.message);
        bytes_free(&content);
    }
    printf("%d seeds\n", count);
    return !count;
}
