/* A path on the first line, and then a body, for a whole server with a tiny model. Every answer is JSON or a stream of
 * it, and none blames the server. */
#include "fuzz/fuzz.h"

#include "engine/tiny.h"
#include "reply/templates.h"
#include "support/http_client.h"
#include "text/json.h"

#include <ctype.h>
#include <stdio.h>

enum { PATIENCE_MS = 250 }; /* a request may ask for many long replies */

static http_client client = {.patience_ms = PATIENCE_MS};

static hearth_model *open_model(const char **path, void *context, error *err)
{
    (void)context, (void)err;
    *path = "tiny";
    return tiny_open_one_layer(
        (hearth_options){.context = 1024, .sequences = 2, .chat_template = XML, .cache_ram_mib = 1});
}

static void stop_server(void)
{
    http_hang_up(&client);
    server_close((server *)client.server);
}

/* JSON allows an escaped NUL in a key, where `top_logprobs` has tokens, and Jansson does not. Another escape in its
 * place leaves a text as valid as it was. */
static json_t *read_json(key_text text)
{
    bytes copy = {0};
    bytes_append(&copy, text.data, text.length);
    REQUIRE(!copy.failed);
    for (char *at = copy.data; at && (at = strstr(at, "\\u0000")) != NULL; at++)
        at[5] = '1';
    json_error_t why;
    json_t *parsed = json_loadb(copy.data, copy.length, 0, &why);
    if (!parsed)
        fuzz_fail("%s in %.*s", why.text, (int)text.length, text.data);
    bytes_free(&copy);
    return parsed;
}

static void check_stream(const http_reply *reply)
{
    for (key_text rest = {reply->body, reply->length}; rest.length;) {
        key_text line = take_line(&rest);
        if (!strncmp(line.data, "data: ", 6) && !text_is(line, "data: [DONE]"))
            json_decref(read_json((key_text){line.data + 6, line.length - 6}));
        else
            REQUIRE(!line.length || *line.data == ':' || !strncmp(line.data, "event: ", 7) || *line.data == 'd');
    }
}

static bool check_answer(const http_reply *reply, error *err)
{
    json_t *answer = read_json((key_text){reply->body, reply->length});
    const char *message = json_string_value(json_object_get(json_object_get(answer, "error"), "message"));
    if (reply->status != 200) {
        REQUIRE(message);
        if (reply->status == 500 && !strstr(message, "NaN") && !strstr(message, "cannot open"))
            fuzz_fail("the server blames itself: %s", message);
        error_set(err, HEARTH_INVALID, "%s", message);
    }
    json_decref(answer);
    return reply->status == 200;
}

bool fuzz_one(key_text input, error *err)
{
    if (!client.server) {
        client.server =
            http_serve((server_options){.no_page = true, .slot_folder = ".", .models.open = open_model}, err);
        REQUIRE(client.server && !atexit(stop_server));
    }
    key_text line = take_line(&input);
    char path[128] = "/";
    for (size_t i = 1; i < MIN(line.length, sizeof path - 1) && isgraph((uint8_t)line.data[i]); i++)
        path[i] = line.data[i];
    const http_reply *reply = http_ask(&client, path, input.data, input.length);
    if (reply->has_given_up)
        return true;
    REQUIRE(reply->is_whole);
    if (reply->is_stream)
        check_stream(reply);
    return reply->is_stream || !strncmp(reply->body, "# HELP", 6) || check_answer(reply, err);
}

void fuzz_seeds(seed_sink *take)
{
    (void)take;
}
