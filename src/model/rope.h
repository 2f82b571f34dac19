/* RoPE's frequencies. Every kind of scaling is worked out here, once, so that kernels only read a table. */
#pragma once

#include "model/loader.h"

/* What a family fixes. The file's keys and the caller's rope_options decide the rest. */
typedef struct rope_style {
    int size;         /* values turned, unless the file says otherwise; attention_load makes 0 a whole head */
    bool adjacent;    /* as in `rope` */
    bool smooth_ramp; /* YaRN's ramp starts and ends between two pairs, not on them */
    float damping;    /* YaRN's magnitude is divided by 1 + damping * ln(factor) */
    float base;       /* for rope_load, in place of the file's and the caller's */
} rope_style;

/* Call once, before the layers. Lengthens the model's trained_context if the caller asked for scaling. */
rope rope_load(loader *l, const rope_style *style);

/* Turns a whole head, with no scaling and whatever the file says. */
rope rope_make_plain(loader *l, int size, float base);

/* For window layers that have a base of their own. Their distances stay short, so they are never scaled. */
rope rope_load_windowed(loader *l, int size);

/* For attend_step, where the pairs take turns among an image's time, line and column, as far as the file's sections
 * go. In text all three are the position. */
const weight *rope_load_axes(loader *l, const rope *r);

/* For a model without RoPE: says so, if the caller has set any of its options. */
void rope_report_unused(loader *l);

/* For layers that take the usual base but no scaling, where the others have a base of their own. */
rope rope_load_unscaled(loader *l, const rope_style *style);

/* ln(factor) under YaRN, else 0. */
float rope_yarn_log(loader *l);
