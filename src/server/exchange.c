#include "server/exchange.h"

#include "text/json.h"

#include <string.h>

bool exchange_reply(exchange *x, json_t *value, error *err)
{
    json_write(&x->reply, value);
    json_decref(value);
    return (value && !x->reply.failed) || FAIL_NO_MEMORY(err);
}

bool exchange_query_is_on(const exchange *x, const char *name, bool if_absent)
{
    const char *value = exchange_query(x, name);
    return value ? strcmp(value, "0") != 0 && strcmp(value, "false") != 0 : if_absent;
}
