#include "support/scratch.h"

#include "base/file.h"
#include "format/safetensors.h"
#include "support/unit.h"

static error err;
static const char data[] = "0123456789abcdef";
static const char sample[] = "{'__metadata__':{'format':'pt'},'b':{'dtype':'BF16','shape':[2,3],'data_offsets':[4,16]},"
                             "'a':{'dtype':'I32','shape':[],'data_offsets':[0,4]}}";

/* In `json`, ' stands for ". A `shard` has the length in front and `data` behind. Returns the file's size. */
static size_t save(const char *path, const char *json, bool shard)
{
    bytes file = {0};
    bytes_append(&file, &(uint64_t){strlen(json)}, shard ? 8 : 0);
    for (; *json; json++)
        bytes_append(&file, *json == '\'' ? "\"" : json, 1);
    bytes_append(&file, data, shard ? 16 : 0);
    FILE *out = fopen(path, "wb");
    size_t written = fwrite(file.data, 1, file.length, out);
    assert_true(fclose(out) == 0 && written == file.length);
    bytes_free(&file);
    return written;
}

static void expect_refusal(const char *part)
{
    assert_null(safetensors_open(".", &err));
    assert_contains(err.message, part);
}

static void reads_one_file(void **state)
{
    (void)state;
    expect_refusal("cannot open ./model.safetensors");
    save("model.safetensors", sample, true);
    safetensors *s = safetensors_open(".", &err);
    assert_int_equal(safetensors_count(s), 2);
    const safetensor *a = safetensors_at(s, 0), *b = safetensors_find(s, "b");
    assert_true(!a->is_float && a->rank == 0 && a->count == 1 && strcmp(a->dtype, "I32") == 0);
    assert_true(b->is_float && b->type == QUANT_BF16 && b->shape[0] == 2 && b->shape[1] == 3 && b->bytes == 12);
    assert_memory_equal(b->data, data + 4, 12);
    assert_null(safetensors_find(s, "c"));
    safetensors_close(s);
}

static void reads_shards(void **state)
{
    (void)state;
    const char *index = "model.safetensors.index.json";
    save(index, "\xef\xbb\xbf{'weight_map':\r\n{'a':'1','c':'2','b':'1'}}", false);
    save("1", sample, true);
    expect_refusal("cannot open ./2");
    save("2", sample, true);
    expect_refusal("two files hold the tensor a");
    save("2", "{'c':{'dtype':'U8','shape':[16],'data_offsets':[0,16]}}", true);
    safetensors *s = safetensors_open(".", &err);
    assert_int_equal(safetensors_count(s), 3);
    assert_memory_equal(safetensors_find(s, "c")->data, data, 16);
    safetensors_close(s);
    save(index, "{'weight_map':{'a':'../1'}}", false);
    expect_refusal("a file of this folder");
    save(index, "{'weight_map':", false);
    expect_refusal("index.json: invalid JSON");
}

static void each_fault_has_its_message(void **state)
{
    (void)state;
    static const char *const faults[][2] = {
        {"[]", "no JSON object"},
        {"{}", "no tensors"},
        {"{'a':1,'a':1}", "each key only once"},
        {"{'a':1}", "lacks a valid"},
        {"{'a':{'dtype':'U8','shape':[-4],'data_offsets':[4,0]}}", "lacks a valid"},
        {"{'a':{'dtype':'U8','shape':[4294967296,4294967296],'data_offsets':[0,0]}}", "lacks a valid"},
        {"{'a':{'dtype':'Q4_0','shape':[4],'data_offsets':[0,4]}}", "has type Q4_0"},
        {"{'a':{'dtype':'F32','shape':[4],'data_offsets':[0,4]}}", "has 4 bytes, but its shape needs 16"},
        {"{'a':{'dtype':'U8','shape':[9],'data_offsets':[0,9]},'b':{'dtype':'U8','shape':[9],'data_offsets':[0,9]}}",
         "overlap"},
    };
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        save("model.safetensors", faults[i][0], true);
        expect_refusal(faults[i][1]);
    }
    save("model.safetensors", "version https://git-lfs.github.com/spec/v1", false);
    expect_refusal("git lfs pull");
}

static void every_truncation_is_called_one(void **state)
{
    (void)state;
    for (size_t length = save("model.safetensors", sample, true); length-- > 0;) {
        assert_int_equal(truncate("model.safetensors", (off_t)length), 0);
        expect_refusal("model.safetensors: the file is truncated");
    }
}

static void a_changed_byte_never_leads_outside_the_data(void **state)
{
    (void)state;
    for (size_t at = 0; at < strlen(sample); at++) {
        for (const char *change = "09-'[}\xff"; *change; change++) {
            char json[sizeof sample];
            memcpy(json, sample, sizeof sample);
            json[at] = *change;
            save("model.safetensors", json, true);
            safetensors *s = safetensors_open(".", &err);
            for (size_t i = 0; s && i < safetensors_count(s); i++)
                assert_non_null(memmem(data, 16, safetensors_at(s, i)->data, safetensors_at(s, i)->bytes));
            safetensors_close(s);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(reads_one_file),
        scratch_test(reads_shards),
        scratch_test(each_fault_has_its_message),
        scratch_test(every_truncation_is_called_one),
        scratch_test(a_changed_byte_never_leads_outside_the_data),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
