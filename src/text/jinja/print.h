/* Values as text, byte for byte as Python writes them. What returns nothing appends to the run's text. */
#pragma once

#include "text/jinja/builtins.h"

void value_print(jinja_run *r, value v);      /* str() */
void value_print_repr(jinja_run *r, value v); /* repr() */

/* str() as a value; a string is itself. */
value value_to_string(jinja_run *r, value v);

/* With HTML's special characters escaped, unless it is `safe` already. */
value value_escape(jinja_run *r, value v);

typedef struct json_style {
    bool only_ascii, sort_keys, on_lines;
    span indent, after_item, after_key;
} json_style;

void value_print_json(jinja_run *r, value v, const json_style *style); /* json.dumps() */

value value_format_percent(jinja_run *r, span format, value operand);          /* format % operand */
value value_format_braces(jinja_run *r, span format, const call_arguments *a); /* format.format(...) */
