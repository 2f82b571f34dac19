#include "hub/http.h"

#include "base/bytes.h"
#include "base/common.h"
#include "base/environment.h"

#include <curl/curl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { REDIRECT_LIMIT = 10, CONNECT_SECONDS = 15, STALL_SECONDS = 30, SKIPPED_BYTES_LIMIT = 1 << 20 };

struct http_client {
    CURL *curl;
    const char *endpoint;
    struct curl_slist *authorization; /* or NULL */
    char detail[CURL_ERROR_SIZE];

    http_get *get; /* the request in flight */
    error *err;
    size_t skipped_bytes; /* the bodies of redirects and refusals */
    bool stopped;         /* by `receive` */
};

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static long status_of(const http_client *client)
{
    long status = 0;
    curl_easy_getinfo(client->curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

/* Returning less than `length` ends the transfer. libcurl tells a redirect's target only once it has read it all. */
static size_t on_body(const char *data, size_t one, size_t length, void *context)
{
    (void)one;
    http_client *client = context;
    long status = status_of(client);
    if (status != 200 && status != 206) {
        client->skipped_bytes += length;
        return client->skipped_bytes <= SKIPPED_BYTES_LIMIT ? length : 0;
    }
    client->get->partial = status == 206;
    client->stopped = !client->get->receive(client->get, data, length, client->err);
    return client->stopped ? 0 : length;
}

/* Of `Link: <URL>; rel="next"` only the query is kept, since a mirror may pass on the original's address. */
static size_t on_header(const char *data, size_t one, size_t length, void *context)
{
    (void)one;
    http_client *client = context;
    char line[sizeof client->get->next_query];
    snprintf(line, sizeof line, "%.*s", (int)MIN(length, sizeof line), data);
    char *end = curl_strnequal(line, "link:", 5) ? strstr(line, ">; rel=\"next\"") : NULL;
    if (!end)
        return length;
    *end = 0;
    const char *address = strrchr(line, '<'), *query = address ? strchr(address, '?') : NULL;
    if (query)
        memcpy(client->get->next_query, query, strlen(query) + 1);
    return length;
}

static void configure(http_client *client)
{
    CURL *curl = client->curl;
    const char *timeout = environment_get("HF_HUB_DOWNLOAD_TIMEOUT");
    long stall_seconds = timeout ? strtol(timeout, NULL, 10) : 0;
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "hearth/" HEARTH_VERSION);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    /* Only Schannel asks whether a certificate is revoked, and would refuse one that it cannot ask about. */
    curl_easy_setopt(curl, CURLOPT_SSL_OPTIONS, (long)CURLSSLOPT_REVOKE_BEST_EFFORT);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, client->detail);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, stall_seconds > 0 ? stall_seconds : (long)STALL_SECONDS);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L << 10);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, client);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, client);

    static const char *const bundle_variables[] = {"SSL_CERT_FILE", "CURL_CA_BUNDLE"};
    for (size_t i = 0; i < COUNT_OF(bundle_variables); i++) {
        const char *bundle = environment_get(bundle_variables[i]);
        if (bundle && *bundle)
            curl_easy_setopt(curl, CURLOPT_CAINFO, bundle);
    }
}

static bool authorize(http_client *client, const char *token, error *err)
{
    for (const char *at = token; *at; at++)
        if (*at <= ' ' || *at > '~')
            return FAIL(err, HEARTH_INVALID, "the Hugging Face token has a character that no token has");
    bytes header = {0};
    bytes_format(&header, "Authorization: Bearer %s", token);
    client->authorization = header.failed ? NULL : curl_slist_append(NULL, header.data);
    bytes_free(&header);
    return client->authorization || FAIL_NO_MEMORY(err);
}

http_client *http_open(const char *endpoint, const char *token, error *err)
{
    if (!starts_with(endpoint, "https://") && !starts_with(endpoint, "http://")) {
        error_set(err, HEARTH_INVALID, "HF_ENDPOINT must start with https:// or http://");
        return NULL;
    }
    http_client *client = calloc(1, sizeof *client);
    if (client)
        client->curl = curl_easy_init();
    bool ok = (client && client->curl) || FAIL_NO_MEMORY(err);
    if (!ok || (token && !authorize(client, token, err))) {
        http_close(client);
        return NULL;
    }
    client->endpoint = endpoint;
    configure(client);
    return client;
}

void http_close(http_client *client)
{
    if (!client)
        return;
    curl_easy_cleanup(client->curl);
    curl_slist_free_all(client->authorization);
    free(client);
}

static bool is_below_endpoint(const http_client *client, const char *address)
{
    return starts_with(address, client->endpoint) && address[strlen(client->endpoint)] == '/';
}

static bool explain(const http_client *client, CURLcode result, error *err)
{
    long status = status_of(client);
    if (status == 401 || status == 403)
        return FAIL(err, HEARTH_IO, "the hub refused (HTTP %ld): the model does not exist, or is private or gated %s",
                    status, client->authorization ? "and this token has no access" : "and needs HF_TOKEN");
    client->get->not_found = status == 404;
    if (status == 404)
        return FAIL(err, HEARTH_IO, "the hub has no such model or file (HTTP 404)");
    client->get->worth_retrying = status < 300 || status == 429 || status >= 500;
    if (status >= 300 || result == CURLE_OK)
        return FAIL(err, HEARTH_IO, "the hub answered HTTP %ld", status);
    return FAIL(err, HEARTH_IO, "%s", *client->detail ? client->detail : curl_easy_strerror(result));
}

/* One request. A redirect puts its target in `address` and sets `*moved`. */
static bool request(http_client *client, bytes *address, bool *moved, error *err)
{
    if (address->failed)
        return FAIL_NO_MEMORY(err);
    CURL *curl = client->curl;
    curl_easy_setopt(curl, CURLOPT_URL, address->data);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, is_below_endpoint(client, address->data) ? client->authorization : NULL);
    client->get->next_query[0] = 0;
    CURLcode result = curl_easy_perform(curl);
    if (client->stopped)
        return false;

    long status = status_of(client);
    const char *target = NULL;
    curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &target);
    *moved = status / 100 == 3 && target;
    if (!*moved)
        return (result == CURLE_OK && (status == 200 || status == 206)) || explain(client, result, err);
    if (!starts_with(target, "https://") && !(starts_with(target, "http://") && starts_with(address->data, "http://")))
        return FAIL(err, HEARTH_IO, "the hub redirected to an address that is not HTTPS");
    bytes_truncate(address, 0);
    bytes_append_text(address, target);
    return true;
}

/* Redirects are followed here, since older versions of libcurl pass a token on to another port or scheme. */
bool http_run(http_client *client, http_get *get, error *err)
{
    client->get = get;
    client->err = err;
    client->skipped_bytes = 0;
    client->stopped = get->worth_retrying = false;
    char range[32];
    snprintf(range, sizeof range, "%lld-", (long long)get->from_byte);
    curl_easy_setopt(client->curl, CURLOPT_RANGE, get->from_byte ? range : NULL);

    bytes address = {0};
    bytes_format(&address, "%s%s", client->endpoint, get->path);
    bool ok = true, moved = true;
    for (int hops = 0; ok && moved; hops++)
        ok = hops <= REDIRECT_LIMIT ? request(client, &address, &moved, err)
                                    : FAIL(err, HEARTH_IO, "the hub redirected more than %d times", REDIRECT_LIMIT);
    bytes_free(&address);
    return ok;
}
