/* Decimal numbers in options, whatever locale the program around the library has set. */
#pragma once

/* Reads a number such as -1.5e3 after any blanks, and sets `end` past it. That is `text` if there is none, or if it has
 * over 64 digits. */
double real_read(const char *text, const char **end);
