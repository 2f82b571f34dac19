/* Watches a stream of bytes for any of several texts, at a cost for each byte that does not depend on their length. */
#pragma once

#include "base/error.h"

enum { MAX_STOPS = 1024 };

typedef struct stops stops;

/* Copies the texts. Empty ones never match. */
stops *stops_open(const char *const *texts, int count, error *err);
void stops_close(stops *s);

/* Takes the next bytes. If that completes any of the texts, returns the one that begins first, and ends the stream. */
const char *stops_feed(stops *s, const char *data, size_t length);

/* How many bytes of the stream are known to come before any of the texts. */
size_t stops_clear_bytes(const stops *s);
