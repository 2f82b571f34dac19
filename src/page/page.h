/* The chat page: the files of web/, built into the program. Any thread may call. */
#pragma once

#include <stddef.h>

typedef struct page_file {
    const char *name;
    const char *content_type;
    const unsigned char *bytes;
    size_t size;
} page_file;

/* The file at a URL's path, which has no query: "/" is the page, and "/chat.js" and the like are its parts.
 * NULL if there is none. A file lasts as long as the program and holds no secret, so it needs no key. */
const page_file *page_find(const char *path);

/* The Content-Security-Policy to send with every file: no inline script or style, no HTML made from strings, nothing
 * from or to another site, and no frame around the page. */
extern const char page_policy[];
