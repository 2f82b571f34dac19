/* Which images a prompt may hold. */
#include "support/unit.h"

#include "engine/picture.h"

static void an_image_of_another_model_is_refused(void **unused)
{
    (void)unused;
    const int32_t prompt[] = {7, -1, -2, -3, 8};
    picture three = {{.tokens = prompt + 1, .token_count = 3}, .encoder = {1, 2}, .holders = 1};
    const struct {
        picture_terms terms;
        bool takes_it;
    } models[] = {{{{1, 2}, 3}, true}, {{{1, 2}, 2}, false}, {{{1, 3}, 3}, false}, {{{0}, 0}, false}};
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        picture_offer offer = {&(const hearth_image *){&three.shown}, 1, models[i].terms};
        picture_list list;
        error err = {0};
        assert_int_equal(pictures_place(&list, prompt, COUNT_OF(prompt), &offer, &err), models[i].takes_it);
        assert_int_equal(list.count, models[i].takes_it);
        assert_string_equal(err.message, models[i].takes_it ? "" : "image 0 was not opened for this model");
        pictures_free(&list);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(an_image_of_another_model_is_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
