/* Every cut and many changes of small files. The libraries fail by a long jump, which must lose no memory. */
#include "base/common.h"
#include "media/image.h"
#include "media/samples.h"
#include "support/unit.h"

#include <stdlib.h>

/* From a block of just that size, for the sanitizer. */
static image decode(const uint8_t *data, size_t length)
{
    uint8_t *copy = malloc(length);
    assert_non_null(copy);
    image picture;
    error err = {0};
    bool ok = image_decode(&picture, memcpy(copy, data, length), length, &err);
    free(copy);
    assert_int_equal(ok, picture.rgb != NULL);
    assert_int_equal(!ok, err.status == HEARTH_INVALID || err.status == HEARTH_UNSUPPORTED);
    return picture;
}

static void test_damaged_files(void **state)
{
    (void)state;
    sample samples[] = {sample_jpeg(false), sample_jpeg(true), sample_png()};
    for (sample *s = samples; s < samples + COUNT_OF(samples); s++) {
        image whole = decode(s->data, s->length);
        assert_int_equal(whole.width, s->width);
        for (size_t at = 1; at < s->length; at++) {
            image cut = decode(s->data, at);
            if (cut.rgb)
                assert_memory_equal(cut.rgb, whole.rgb, (size_t)3 * SAMPLE_WIDTH * SAMPLE_HEIGHT);
            image_free(&cut);
            for (int bits = 1; bits < 256; bits = 8 * bits + 7) {
                s->data[at] ^= bits;
                image changed = decode(s->data, s->length);
                image_free(&changed);
                s->data[at] ^= bits;
            }
        }
        image_free(&whole);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_damaged_files)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
