/* An image encoder with its projector: a plan that turns patches into the embeddings of an image's tokens, and the
 * rules by which an image becomes its rows. */
#pragma once

#include "media/resize.h"
#include "model/model.h"

enum { MAX_IMAGE_TOKENS = 1 << 14 };

typedef struct tower_options {
    const model *text;             /* the model that it serves; read only by tower_open */
    int least_tokens, most_tokens; /* for one image; 0 keeps what the model says */
    bool shapes_only;              /* as in model_options */
} tower_options;

/* An image's tokens lie line by line. */
typedef struct token_grid {
    int columns, lines;
} token_grid;

typedef struct tower tower;

struct tower {
    model network; /* its first input is a patch; a second is what the patch's place adds. Each group is one output */
    const char *opening, *closing; /* the text around an image's tokens */
    int patch;                     /* pixels along a patch */
    int group;                     /* patches along a token */
    int most_tokens;
    resize_filter filter;
    float scales[3], offsets[3]; /* from a channel's byte to its input */
    bool sees_ahead;             /* in the text model, a token sees all of its image */
    bool keeps_grid;             /* in the text model, positions follow the lines and columns */

    /* For the families. */
    token_grid (*fit)(const tower *t, int width, int height);
    void (*add_place)(const tower *t, token_grid patches, int column, int line, float *sum, float *room);
    const weight *places;
    bool columns_first; /* among a row's shifts */
    double least_pixels, most_pixels;
};

/* Borrows `file`, an mmproj file or a view like one, which must outlive the tower. */
tower *tower_open(source *file, const tower_options *options, error *err);
void tower_close(tower *t);

static inline int tower_rows(const tower *t, int tokens)
{
    return tokens * t->group * t->group;
}

/* Resizes an image as the model's own processor would, to `most_tokens` at most. Any thread may call it. */
bool tower_resize(const tower *t, const image *in, image *out, token_grid *grid, error *err);

/* Fills a batch's rows, wanted rows and inputs for a resized image, as one span on sequence 0. */
bool tower_lay_out(const tower *t, const image *resized, row *rows, int32_t *wanted, float *const *inputs, error *err);
