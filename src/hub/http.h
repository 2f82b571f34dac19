/* GET requests to one hub, over libcurl. Private to src/hub. One thread at a time. */
#pragma once

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>

typedef struct http_client http_client;

/* Borrows both texts. `token` may be NULL, and is only ever sent to addresses below `endpoint`. */
http_client *http_open(const char *endpoint, const char *token, error *err);
void http_close(http_client *client);

typedef struct http_get {
    const char *path;            /* below the endpoint, and already escaped */
    int64_t from_byte, end_byte; /* a wish: `partial` says whether it was met. An end of 0 is the file's */
    /* Takes the body of a successful reply. Returning false stops the request with that error. */
    bool (*receive)(struct http_get *get, const char *data, size_t length, error *err);
    void *context;

    bool partial;          /* set before `receive` is called */
    bool worth_retrying;   /* the network or the server failed, not the request */
    long status;           /* HTTP's, or 0 if no server answered */
    int64_t wait_seconds;  /* that the server asked for before the next try, or -1 */
    char next_query[2048]; /* "?..." for the next page of a listing, or empty */
} http_get;

bool http_run(http_client *client, http_get *get, error *err);

/* Waits for the next try after `failures` in a row, the last of them for the reason `why`. False if there is none. */
bool http_pause(const http_get *get, int failures, const error *why);
