#include "server/api/item_store.h"

#include "support/unit.h"

static bool holds(item_store *s, const char *id, size_t length)
{
    bytes text = {0};
    bool found = item_store_get(s, id, &text);
    assert_int_equal(text.length, found ? length : 0);
    bytes_free(&text);
    return found;
}

static void the_oldest_texts_make_room(void **state)
{
    (void)state;
    static const char text[10000];
    item_store *s = item_store_open(sizeof text, NULL);
    item_store_put(s, "a", text, 4000);
    item_store_put(s, "b", text, 4000);
    assert_true(holds(s, "a", 4000));
    item_store_put(s, "c", text, 3000);
    assert_true(!holds(s, "a", 0) && holds(s, "b", 4000) && holds(s, "c", 3000));
    item_store_put(s, "too long", text, sizeof text);
    assert_true(!holds(s, "too long", 0) && holds(s, "b", 4000));
    item_store_put(s, "d", text, 9000);
    assert_true(!holds(s, "b", 0) && !holds(s, "c", 0) && holds(s, "d", 9000));
    item_store_close(s);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_oldest_texts_make_room)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
