#include "server/exchange.h"

#include "text/json.h"

bool exchange_reply(exchange *x, json_t *value, error *err)
{
    json_write(&x->reply, value);
    json_decref(value);
    return (value && !x->reply.failed) || FAIL_NO_MEMORY(err);
}
