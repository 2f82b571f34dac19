/* Reals as text with a decimal point, whatever locale the program that holds the library has set. */
#pragma once

#include "text/jinja/run.h"

/* False unless strtod would take all of `text`. */
bool jinja_read_real(jinja_run *r, const char *text, double *real);
/* Appends printf's conversion 'f', 'e' or 'g', with a precision of up to 100. */
void jinja_write_real(jinja_run *r, char conversion, int precision, double real);
