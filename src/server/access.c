#include "server/access.h"

#include "base/common.h"

#include <ctype.h>
#include <string.h>

enum { NAME_BYTES = 256 };

static bool same_letters(const char *a, const char *b, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (!a[i] || tolower((unsigned char)a[i]) != tolower((unsigned char)b[i]))
            return false;
    return true;
}

static bool same_name(const char *a, const char *b)
{
    return same_letters(a, b, strlen(b)) && !a[strlen(b)];
}

static bool ends_with(const char *name, const char *ending)
{
    size_t length = strlen(name);
    return length > strlen(ending) && same_name(name + length - strlen(ending), ending);
}

/* "name:port" or "[address]:port" without the port. False if anything else follows the name. */
static bool strip_port(const char *authority, char name[NAME_BYTES])
{
    size_t length = *authority == '[' ? strcspn(authority, "]") : strcspn(authority, ":");
    length += authority[length] == ']';
    const char *rest = authority + length;
    if (*rest == ':')
        rest += 1 + strspn(rest + 1, "0123456789");
    if (*rest || length == 0 || length >= NAME_BYTES)
        return false;
    memcpy(name, authority, length);
    name[length] = 0;
    return true;
}

static bool is_address(const char *name)
{
    return *name == '[' || !name[strspn(name, "0123456789.")];
}

static bool is_loopback_name(const char *name)
{
    return same_name(name, "localhost") || ends_with(name, ".localhost") || !strcmp(name, "[::1]") ||
           (is_address(name) && !strncmp(name, "127.", 4));
}

/* No one on the internet can register these. */
static bool is_lan_name(const char *name)
{
    static const char *const endings[] = {".local", ".lan", ".home", ".home.arpa", ".internal", ".localdomain"};
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (ends_with(name, endings[i]))
            return true;
    return !strchr(name, '.');
}

static bool is_listed(server_texts list, const char *name)
{
    for (int i = 0; i < list.count; i++) {
        const char *item = list.items[i];
        size_t length = strlen(name);
        bool matches = same_letters(item, name, length) && (!item[length] || !strcmp(item + length, "/"));
        if (matches || !strcmp(item, "*"))
            return true;
    }
    return false;
}

bool access_check_host(const server_options *options, bool is_loopback, const caller *c, error *err)
{
    if (options->keys.count || !c->host)
        return true;
    char name[NAME_BYTES];
    if (!strip_port(c->host, name))
        return FAIL(err, HEARTH_INVALID, "the Host header is not a name and a port");
    if (is_address(name) || is_loopback_name(name) || same_name(name, "host.docker.internal") ||
        same_name(name, options->host) || is_listed(options->hosts, name) || (!is_loopback && is_lan_name(name)))
        return true;
    return FAIL(err, HEARTH_INVALID, "Host '%s' is not allowed; start the server with --allow-host or --api-key", name);
}

bool access_check_origin(const server_options *options, const caller *c, error *err)
{
    if (options->keys.count || !c->origin || is_listed(options->origins, c->origin))
        return true;
    const char *authority = strstr(c->origin, "://");
    char name[NAME_BYTES];
    if (authority && strip_port(authority + 3, name) &&
        (is_loopback_name(name) || (c->host && same_name(authority + 3, c->host))))
        return true;
    return FAIL(err, HEARTH_INVALID,
                "Origin '%.200s' is not allowed; start the server with --cors-origins or --api-key", c->origin);
}

bool access_check_site(const server_options *options, const caller *c, error *err)
{
    bool is_foreign =
        c->fetch_site && (same_name(c->fetch_site, "cross-site") || same_name(c->fetch_site, "same-site"));
    return options->keys.count || c->origin || !is_foreign ||
           FAIL(err, HEARTH_INVALID, "a link or an image on another site may not call this route");
}

/* The work depends only on the length of `offered`. */
static bool is_key(const char *offered, const char *key)
{
    size_t length = strlen(offered), key_length = strlen(key);
    volatile size_t difference = length ^ key_length;
    for (size_t i = 0; i < length; i++)
        difference |= (unsigned char)(offered[i] ^ key[i % (key_length + 1)]);
    return difference == 0;
}

bool access_check_key(const server_options *options, const caller *c, error *err)
{
    const char *token = c->authorization;
    if (token && same_letters(token, "bearer ", 7))
        token += 7 + strspn(token + 7, " ");
    bool matches = options->keys.count == 0;
    for (int i = 0; i < options->keys.count; i++) {
        matches |= token && is_key(token, options->keys.items[i]);
        matches |= c->api_key && is_key(c->api_key, options->keys.items[i]);
    }
    return matches || FAIL(err, HEARTH_INVALID, "Invalid API Key");
}
