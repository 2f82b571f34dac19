#include "hub/http.h"

#include "base/bytes.h"
#include "base/common.h"
#include "base/environment.h"
#include "base/log.h"
#include "base/thread.h"

#include <curl/curl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { REDIRECT_LIMIT = 10, CONNECT_SECONDS = 15, STALL_SECONDS = 30, SKIPPED_BYTES_LIMIT = 1 << 20 };

/* The hub counts requests in windows of five minutes. */
enum { TRY_LIMIT = 6, FIRST_PAUSE_US = 500000, WAIT_SECONDS_LIMIT = 600 };

/* What the headers of one reply say. */
typedef struct reply_notes {
    bool is_gated, lost_next_page;
    char message[200];
    int64_t retry_seconds, window_seconds; /* or -1 */
} reply_notes;

struct http_client {
    CURL *curl;
    const char *endpoint;
    struct curl_slist *authorization; /* or NULL */
    char detail[CURL_ERROR_SIZE];

    http_get *get; /* the request in flight */
    error *err;
    size_t skipped_bytes; /* the bodies of redirects and refusals */
    bool stopped;         /* by `receive` */
    reply_notes notes;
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

/* Of `<URL>; rel="next"` only the query is kept, since a mirror may pass on the original's address. */
static void read_link(http_client *client, char *value)
{
    char *end = strstr(value, "rel=\"next\"");
    if (!end && !(end = strstr(value, "rel=next")))
        return;
    *end = 0;
    const char *address = strrchr(value, '<'), *query = address ? address + strcspn(address, "?>") : "";
    size_t length = strcspn(query, ">"), room = sizeof client->get->next_query;
    client->notes.lost_next_page = !length || length >= room;
    snprintf(client->get->next_query, room, "%.*s", (int)length, query);
}

/* -1 unless the text starts with a number. */
static int64_t read_count(const char *text)
{
    return text && *text >= '0' && *text <= '9' ? (int64_t)MIN(strtoull(text, NULL, 10), INT32_MAX) : -1;
}

/* Of a header such as `"api";r=0;t=55`. */
static int64_t read_parameter(const char *value, const char *name)
{
    for (const char *at = value; (at = strchr(at, ';'));) {
        at += 1 + strspn(at + 1, " ");
        if (starts_with(at, name))
            return read_count(at + strlen(name));
    }
    return -1;
}

/* Seconds, or a date. */
static int64_t read_retry_after(const char *value)
{
    time_t date = read_count(value) < 0 ? curl_getdate(value, NULL) : -1;
    return date < 0 ? read_count(value) : MAX(0, date - time(NULL));
}

static void read_header(http_client *client, const char *name, char *value)
{
    reply_notes *notes = &client->notes;
    if (curl_strequal(name, "Link"))
        read_link(client, value);
    else if (curl_strequal(name, "X-Error-Code"))
        notes->is_gated = strcmp(value, "GatedRepo") == 0;
    else if (curl_strequal(name, "X-Error-Message"))
        snprintf(notes->message, sizeof notes->message, "; it says: %s", value);
    else if (curl_strequal(name, "Retry-After"))
        notes->retry_seconds = read_retry_after(value);
    else if (curl_strequal(name, "RateLimit") && read_parameter(value, "r=") == 0)
        notes->window_seconds = read_parameter(value, "t=");
}

static size_t on_header(const char *data, size_t one, size_t length, void *context)
{
    (void)one;
    bytes line = {0};
    bytes_append(&line, data, length);
    bool ok = !line.failed;
    char *value = ok && line.data ? strchr(line.data, ':') : NULL;
    if (value) {
        *value++ = 0;
        value[strcspn(value, "\r\n")] = 0;
        read_header(context, line.data, value + strspn(value, " \t"));
    }
    bytes_free(&line);
    return ok ? length : 0;
}

static bool read_stall_seconds(long *seconds, error *err)
{
    const char *text = environment_get("HF_HUB_DOWNLOAD_TIMEOUT");
    char *end = NULL;
    *seconds = text && *text ? strtol(text, &end, 10) : STALL_SECONDS;
    if ((end && *end) || *seconds < 1 || *seconds > INT32_MAX)
        return FAIL(err, HEARTH_INVALID, "HF_HUB_DOWNLOAD_TIMEOUT must be a whole number of seconds, from 1");
    return true;
}

static void configure(http_client *client, long stall_seconds)
{
    CURL *curl = client->curl;
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "hearth/" HEARTH_VERSION);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    /* Only Schannel asks whether a certificate is revoked, and would refuse one that it cannot ask about. */
    curl_easy_setopt(curl, CURLOPT_SSL_OPTIONS, (long)CURLSSLOPT_REVOKE_BEST_EFFORT);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, client->detail);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, stall_seconds);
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
    long stall_seconds;
    if (!read_stall_seconds(&stall_seconds, err))
        return NULL;
    http_client *client = calloc(1, sizeof *client);
    if (client)
        client->curl = curl_easy_init();
    bool ok = (client && client->curl) || FAIL_NO_MEMORY(err);
    if (!ok || (token && !authorize(client, token, err))) {
        http_close(client);
        return NULL;
    }
    client->endpoint = endpoint;
    configure(client, stall_seconds);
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

static bool explain_refusal(const http_client *client, error *err)
{
    const char *cause = client->authorization
                            ? "the token is not valid, or the model does not exist, or the token has no access to it"
                            : "the model does not exist, or is private or gated and needs HF_TOKEN";
    if (client->notes.is_gated)
        cause = client->authorization ? "the model is gated: accept its terms on the hub, with this token's account"
                                      : "the model is gated: accept its terms on the hub and set HF_TOKEN";
    return FAIL(err, HEARTH_IO, "the hub refused (HTTP %ld): %s%s", client->get->status, cause, client->notes.message);
}

static bool explain(const http_client *client, CURLcode result, error *err)
{
    http_get *get = client->get;
    const reply_notes *notes = &client->notes;
    long status = get->status;
    if (status == 401 || status == 403)
        return explain_refusal(client, err);
    if (status == 404)
        return FAIL(err, HEARTH_IO, "the hub has no such model or file (HTTP 404)");
    bool is_untrusted = result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE;
    get->worth_retrying = (status < 300 && !is_untrusted) || status == 408 || status == 429 || status >= 500;
    if (status < 300 && result != CURLE_OK)
        return FAIL(err, HEARTH_IO, "%s", *client->detail ? client->detail : curl_easy_strerror(result));

    /* The window's rest is in whole seconds, so one more is surely past it. */
    get->wait_seconds = status == 429 && notes->window_seconds >= 0 ? notes->window_seconds + 1 : notes->retry_seconds;
    char wait[64] = "";
    if (get->wait_seconds > 0)
        snprintf(wait, sizeof wait, " and asks for a wait of %lld s", (long long)get->wait_seconds);
    return FAIL(err, HEARTH_IO, "the hub answered HTTP %ld%s%s%s", status, status == 429 ? " (too many requests)" : "",
                wait, notes->message);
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
    client->notes = (reply_notes){.retry_seconds = -1, .window_seconds = -1};
    CURLcode result = curl_easy_perform(curl);
    if (client->stopped)
        return false;
    if (client->notes.lost_next_page)
        return FAIL(err, HEARTH_IO, "the address of the list's next page has no query, or one that is too long");

    long status = client->get->status = status_of(client);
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
    get->wait_seconds = -1;
    char range[48];
    int used = snprintf(range, sizeof range, "%lld-", (long long)get->from_byte);
    if (get->end_byte)
        snprintf(range + used, sizeof range - (size_t)used, "%lld", (long long)get->end_byte - 1);
    curl_easy_setopt(client->curl, CURLOPT_RANGE, get->from_byte || get->end_byte ? range : NULL);

    bytes address = {0};
    bytes_format(&address, "%s%s", client->endpoint, get->path);
    bool ok = true, moved = true;
    for (int hops = 0; ok && moved; hops++)
        ok = hops <= REDIRECT_LIMIT ? request(client, &address, &moved, err)
                                    : FAIL(err, HEARTH_IO, "the hub redirected more than %d times", REDIRECT_LIMIT);
    bytes_free(&address);
    return ok;
}

static void pause_us(int64_t duration_us)
{
    monitor *alarm = monitor_open(NULL);
    if (!alarm)
        return;
    monitor_lock(alarm);
    for (int64_t end_us = clock_us() + duration_us, left_us; (left_us = end_us - clock_us()) > 0;)
        monitor_wait(alarm, left_us);
    monitor_unlock(alarm);
    monitor_close(alarm);
}

bool http_pause(const http_get *get, int failures, const error *why)
{
    if (failures >= TRY_LIMIT || get->wait_seconds > WAIT_SECONDS_LIMIT)
        return false;
    log_line(LOG_NOTICE, "trying again: %s", why->message);
    pause_us(get->wait_seconds >= 0 ? get->wait_seconds * 1000000 : (int64_t)FIRST_PAUSE_US << (failures - 1));
    return true;
}
