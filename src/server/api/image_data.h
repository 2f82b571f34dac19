/* The bytes of an image file, from a string in a request. No address is fetched, and no path is read. */
#pragma once

#include "base/bytes.h"

#include <jansson.h>

/* Takes a data URL or, unless `must_be_url`, bare base64. The type that a URL claims does not count: clients often get
 * it wrong. The caller frees `file`, also after a failure. */
bool image_data_read(const json_t *text, bool must_be_url, bytes *file, error *err);
