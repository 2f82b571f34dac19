/* EXL3's code for n-gram tables, in which each line can be read alone. A line is an F16 scale and then a ring of codes,
 * lowest bit first. A value is the scale times mul1 of a state: its own code in the lowest bits, and above that the
 * codes before it. */
#pragma once

#include "quant/quant.h"

enum { TRELLIS_LINE_VALUES = 160 };

/* Type QUANT_EXL3R_M1 + i is entry i. */
extern const quant_info trellis_line_types[QUANT_EXL3_LIMIT - QUANT_EXL3R_M1];
