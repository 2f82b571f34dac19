/* Between UTF-8 and the UTF-16 of Windows. Results are from malloc; NULL leaves the reason in GetLastError. */
#pragma once

#include <stddef.h>

wchar_t *wide_text(const char *text);

/* An absolute path, in the form that lifts the limit of 260 characters where it is that long. */
wchar_t *wide_path(const char *path);

/* A lone surrogate becomes U+FFFD. */
char *narrow_text(const wchar_t *text);

/* `free` that keeps GetLastError. */
void wide_free(wchar_t *text);
