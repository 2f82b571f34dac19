/* Who may use the server.
 *
 * With keys, the key is the whole guard. Without, any web page that the user visits could call the server, either
 * directly (its Origin gives it away) or by pointing its own name at this machine (then its Host does). */
#pragma once

#include "server/server.h"

/* A request's headers, or NULL. */
typedef struct caller {
    const char *host, *origin, *authorization, *api_key, *fetch_site;
} caller;

bool access_check_host(const server_options *options, bool is_loopback, const caller *c, error *err);

/* Trusts the Host header, so check that first. */
bool access_check_origin(const server_options *options, const caller *c, error *err);

/* A page's image, script or link sends no Origin, but the browser tells that it comes from another site. */
bool access_check_site(const server_options *options, const caller *c, error *err);

/* Takes a time that does not depend on how much of a key is right. */
bool access_check_key(const server_options *options, const caller *c, error *err);
