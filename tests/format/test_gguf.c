#include "support/scratch.h"

#include "base/file.h"
#include "format/gguf.h"
#include "support/unit.h"

static error err;
static const float numbers[64] = {1, 2, 3, 4, 5, 6};

static void set_key(source *s, const char *name, key_type type, size_t count, const void *items)
{
    assert_true(source_set_key(s, &(source_key){name, type, count != 1, count, items}, &err));
}

static void add_tensor(source *s, const char *name, quant_type type, int64_t inputs, int64_t outputs)
{
    assert_true(source_add_tensor(s, &(source_tensor){name, type, 2, {inputs, outputs}}, NULL, &err));
}

/* Closes `layout`. Each tensor holds the first bytes of `numbers`, written in two pieces. */
static bytes save(source *layout, const char *path)
{
    gguf_writer *w = gguf_writer_open(path, layout, &err);
    assert_non_null(w);
    for (size_t i = 0; i < source_tensor_count(layout); i++)
        assert_true(gguf_writer_append(w, numbers, 5, &err) &&
                    gguf_writer_append(w, (const char *)numbers + 5, source_tensor_at(layout, i)->bytes - 5, &err));
    assert_true(gguf_writer_commit(w, &err));
    gguf_writer_close(w);
    source_close(layout);
    bytes file = {0};
    assert_true(file_read(path, 1 << 20, &file, &err));
    return file;
}

static bytes save_sample(void)
{
    source *s = source_new(&err);
    set_key(s, "small", KEY_I8, 2, (int8_t[]){-3, 4});
    set_key(s, "large", KEY_U64, 1, &(uint64_t){UINT64_MAX});
    set_key(s, "real", KEY_F32, 1, &(float){0.5f});
    set_key(s, "texts", KEY_TEXT, 3, (key_text[]){{"abc", 2}, {NULL, 0}, {"x\0y", 3}});
    set_key(s, "none", KEY_TEXT, 0, NULL);
    set_key(s, "general.alignmenX", KEY_U32, 1, &(uint32_t){48});
    add_tensor(s, "first", QUANT_Q8_0, 32, 3);
    add_tensor(s, "other", QUANT_F32, 4, 2);
    return save(s, "x.gguf");
}

static char *find(const bytes *file, const char *text)
{
    char *place = memmem(file->data, file->length, text, strlen(text));
    assert_non_null(place);
    return place;
}

static void expect_refusal(const char *path, const char *part)
{
    assert_null(source_open(path, &err));
    assert_contains(err.message, part);
}

static void a_written_file_reads_back(void **state)
{
    (void)state;
    bytes file = save_sample();
    source *s = source_open("x.gguf", &err);
    assert_non_null(s);
    int64_t integer;
    double number;
    key_text text;
    assert_true(key_integer(source_find_key(s, "small"), 0, &integer) && integer == -3);
    assert_false(key_integer(source_find_key(s, "small"), 2, &integer) || key_integer(NULL, 0, &integer));
    assert_false(key_integer(source_find_key(s, "large"), 0, &integer) ||
                 key_integer(source_find_key(s, "real"), 0, &integer));
    assert_true(key_number(source_find_key(s, "large"), 0, &number) && number == 0x1p64);
    assert_true(key_number(source_find_key(s, "real"), 0, &number) && number == 0.5);
    assert_true(key_string(source_find_key(s, "texts"), 0, &text) && strcmp(text.data, "ab") == 0);
    assert_true(key_string(source_find_key(s, "texts"), 2, &text) && memcmp(text.data, "x\0y", 4) == 0);
    assert_false(key_string(source_find_key(s, "none"), 0, &text) || key_string(source_find_key(s, "real"), 0, &text));
    const source_tensor *other = source_find_tensor(s, "other");
    assert_true(other == source_tensor_at(s, 1) && other->mapped && other->bytes == 32 && other->shape[2] == 1);
    assert_memory_equal(source_tensor_data(s, other, &err), numbers, 32);
    source_close(s);
    bytes_free(&file);
}

static void every_truncation_is_called_one(void **state)
{
    (void)state;
    bytes file = save_sample();
    for (size_t length = file.length; length-- > 0;) {
        assert_int_equal(truncate("x.gguf", (off_t)length), 0);
        expect_refusal("x.gguf", length ? "x.gguf: the file is truncated" : "x.gguf: the file is empty");
    }
    bytes_free(&file);
}

static void each_fault_has_its_message(void **state)
{
    (void)state;
    static const struct {
        const char *after; /* the change starts `skip` bytes from the start of this text */
        size_t skip, length;
        const char *change, *message;
    } faults[] = {
        {"GGUF", 0, 1, "g", "not a GGUF file"},
        {"GGUF", 0, 23, "version https://git-lfs", "git lfs pull"},
        {"GGUF", 0, 5, "<html", "web page"},
        {"GGUF", 0, 10, "\x60\0\0\0\0\0\0\0{\"", "give its folder"},
        {"GGUF", 4, 1, "\1", "GGUF version 1"},
        {"GGUF", 4, 4, "\0\0\0\3", "big-endian"},
        {"GGUF", 15, 1, "\x7f", "truncated or damaged"},
        {"small", 0, 1, "\0", "no valid name"},
        {"small", 9, 1, "\x09", "key small has type number 9"},
        {"large", 0, 5, "small", "two keys named small"},
        {"alignmenX", 8, 1, "t", "not a power of two"},
        {"first", 5, 1, "\5", "has 5 axes"},
        {"first", 9, 1, "\x21", "is 33 wide, but Q8_0 needs a multiple of 32"},
        {"first", 17, 1, "\0", "impossible length, 0"},
        {"first", 25, 1, "\x1b", "tensor first has type number 27"},
        {"other", 29, 1, "\x60", "tensor other cannot start at offset 96"},
        {"other", 0, 5, "first", "two tensors named first"},
    };
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        bytes file = save_sample();
        memcpy(find(&file, faults[i].after) + faults[i].skip, faults[i].change, faults[i].length);
        assert_true(file_write("x.gguf", file.data, file.length, &err));
        expect_refusal("x.gguf", faults[i].message);
        bytes_free(&file);
    }
}

/* The writer leaves out "split." keys, so they get their names afterwards. */
static void save_part(const char *path, uint16_t index, const char *tensor, int32_t tensor_count)
{
    source *s = source_new(&err);
    set_key(s, "Split.no", KEY_U16, 1, &index);
    set_key(s, "Split.count", KEY_U16, 1, &(uint16_t){2});
    set_key(s, "Split.tensors.count", KEY_I32, 1, &tensor_count);
    add_tensor(s, tensor, QUANT_F32, 3, 2);
    bytes file = save(s, path);
    for (int key = 0; key < 3; key++)
        *find(&file, "Split.") = 's';
    assert_true(file_write(path, file.data, file.length, &err));
    bytes_free(&file);
}

static void split_files_join(void **state)
{
    (void)state;
    const char *first = "m %s-00001-of-00002.gguf", *second = "m %s-00002-of-00002.gguf";
    save_part(first, 0, "a", 2);
    expect_refusal(first, "-00002-of-00002.gguf is missing");
    save_part(second, 0, "b", 2);
    expect_refusal(first, "not the part that its name says");
    save_part(second, 1, "b", 2);
    expect_refusal(second, "give the part that ends in -00001-of-00002.gguf");
    source *s = source_open(first, &err);
    assert_int_equal(source_tensor_count(s), 2);
    assert_memory_equal(source_tensor_data(s, source_find_tensor(s, "b"), &err), numbers, 24);
    source_close(s);
    save_part(first, 0, "a", 3);
    expect_refusal(first, "hold 2 tensors, not 3");
    save_part("m.gguf", 0, "a", 2);
    expect_refusal("m.gguf", "its name must end in");
}

static void many_keys_keep_their_order_when_replaced(void **state)
{
    (void)state;
    source *s = source_new(&err);
    char name[16];
    for (int32_t i = 0; i < 2000; i++) {
        snprintf(name, sizeof name, "key.%d", i % 1000);
        set_key(s, name, KEY_I32, 1, &i);
    }
    assert_int_equal(source_key_count(s), 1000);
    for (size_t i = 0; i < 1000; i++) {
        int64_t value;
        assert_true(key_integer(source_find_key(s, source_key_at(s, i)->name), 0, &value));
        assert_int_equal(value, 1000 + i);
    }
    source_close(s);
}

static bool count_calls(void *context, const source_tensor *tensor, void *data, error *problem)
{
    int *calls = context;
    memset(data, ++*calls, tensor->bytes);
    return *calls < 3 || FAIL(problem, HEARTH_IO, "no more");
}

static void a_computed_tensor_is_kept_until_released(void **state)
{
    (void)state;
    int calls = 0;
    source *s = source_new(&err);
    assert_true(source_add_tensor(s, &(source_tensor){"t", QUANT_F16, 1, {3}},
                                  &(tensor_origin){.make = count_calls, .context = &calls}, &err));
    const source_tensor *t = source_tensor_at(s, 0);
    for (int call = 1; call <= 2; call++) {
        source_tensor_data(s, t, &err);
        assert_int_equal(((const char *)source_tensor_data(s, t, &err))[5], call);
        source_tensor_release(s, t);
    }
    assert_null(source_tensor_data(s, t, &err));
    assert_string_equal(err.message, "no more");
    source_close(s);
}

static void unaligned_data_is_copied(void **state)
{
    (void)state;
    source *s = source_new(&err);
    const char *odd = (const char *)numbers + 2;
    assert_true(source_add_tensor(s, &(source_tensor){"t", QUANT_F32, 1, {3}}, &(tensor_origin){.data = odd}, &err));
    const void *data = source_tensor_data(s, source_tensor_at(s, 0), &err);
    assert_true((uintptr_t)data % 4 == 0 && !source_tensor_at(s, 0)->mapped);
    assert_memory_equal(data, odd, 12);
    source_close(s);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_written_file_reads_back),
        scratch_test(every_truncation_is_called_one),
        scratch_test(each_fault_has_its_message),
        scratch_test(split_files_join),
        cmocka_unit_test(many_keys_keep_their_order_when_replaced),
        cmocka_unit_test(a_computed_tensor_is_kept_until_released),
        cmocka_unit_test(unaligned_data_is_copied),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
