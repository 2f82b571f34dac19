#include "model/tower_families.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TOWER_ROWS = 1 << 16 };

typedef struct tower_family {
    const char *projector_type;
    const char *architecture; /* how that of the text model starts */
    value (*build)(loader *l, const tower_options *options, tower *t);
} tower_family;

static const tower_family families[] = {
    {"gemma3", "gemma3", gemma3_tower_build},
    {"gemma4v", "gemma4", gemma4_tower_build},
    {"gemma4uv", "gemma4", gemma4_unified_tower_build},
    {"qwen3vl_merger", "qwen35", qwen35_tower_build},
};

/* ---- Opening ---- */

static const tower_family *find_family(loader *l, const model *text)
{
    /* A file that also has a sound encoder names the two types apart. */
    const char *type = load_text(l, "vision.projector_type", load_text(l, "projector_type", NULL));
    if (!type) {
        plan_fail(l->plan, HEARTH_INVALID, "it is no projector for images: key clip.projector_type is missing");
        return NULL;
    }
    for (const tower_family *f = families; f < families + COUNT_OF(families); f++) {
        if (strcmp(f->projector_type, type) != 0)
            continue;
        if (strncmp(text->architecture, f->architecture, strlen(f->architecture)) != 0)
            plan_fail(l->plan, HEARTH_INVALID, "it is the projector of a %s model, and this model is a %s",
                      f->architecture, text->architecture);
        return f;
    }
    plan_fail(l->plan, HEARTH_UNSUPPORTED,
              "unknown projector type '%.40s'; Hearth runs those of Gemma 3, Gemma 4 and Qwen3.5", type);
    return NULL;
}

static void read_channels(loader *l, tower *t)
{
    for (size_t i = 0; i < PATCH_CHANNELS; i++) {
        double mean = NAN, deviation = NAN;
        key_number(load_key(l, "vision.image_mean"), i, &mean);
        key_number(load_key(l, "vision.image_std"), i, &deviation);
        if (!(fabs(mean) <= 1e3 && deviation >= 1e-3)) {
            plan_fail(l->plan, HEARTH_INVALID,
                      "keys clip.vision.image_mean and image_std need three numbers each, the second positive ones");
            return;
        }
        t->scales[i] = (float)(1 / (255 * deviation));
        t->offsets[i] = (float)(-mean / deviation);
    }
}

patch_stack tower_read_stack(loader *l, tower *t)
{
    t->patch = load_count(l, "vision.patch_size", MAX_PATCH_SIDE);
    return (patch_stack){l, load_count(l, "vision.embedding_length", MAX_WIDTH),
                         .epsilon = load_number(l, "vision.attention.layer_norm_epsilon", 1e-6f), .layer = -1};
}

static bool build(tower *t, source *file, const tower_options *options, error *err)
{
    model *m = &t->network;
    m->architecture = "clip";
    loader l = {.file = file,
                .options = &(model_options){.shapes_only = options->shapes_only},
                .model = m,
                .plan = plan_begin(&m->memory, err),
                .is_tower = true};
    if (!l.plan)
        return false;
    loader_begin_plain(&l);
    const tower_family *f = find_family(&l, options->text);
    read_channels(&l, t);
    value out = plan_failed(l.plan) ? (value){0} : f->build(&l, options, t);
    if (out.width != options->text->width)
        plan_fail(l.plan, HEARTH_INVALID,
                  "it gives %d values for a token, and the model takes %d: it is for another size", out.width,
                  options->text->width);
    if ((int64_t)t->most_tokens * t->group * t->group > MAX_TOWER_ROWS)
        plan_fail(l.plan, HEARTH_UNSUPPORTED, "an image of %d tokens would have more than %d patches", t->most_tokens,
                  MAX_TOWER_ROWS);
    plan_output(l.plan, out);
    loader_finish(&l);
    m->width = out.width;
    m->plan = plan_finish(l.plan);
    return m->plan != NULL;
}

tower *tower_open(source *file, const tower_options *options, error *err)
{
    tower *t = calloc(1, sizeof *t);
    if (t ? build(t, file, options, err) : FAIL_NO_MEMORY(err))
        return t;
    tower_close(t);
    return NULL;
}

void tower_close(tower *t)
{
    if (!t)
        return;
    arena_free(&t->network.memory);
    free(t);
}

/* ---- From an image to rows ---- */

bool tower_resize(const tower *t, const image *in, image *out, token_grid *grid, error *err)
{
    *grid = t->fit(t, in->width, in->height);
    /* The rules round, and keep a token along the shorter side, so they may overshoot. */
    while ((int64_t)grid->columns * grid->lines > t->most_tokens)
        --*(grid->columns > grid->lines ? &grid->columns : &grid->lines);
    int side = t->patch * t->group;
    return image_resize(out, in, &(resize_args){grid->columns * side, grid->lines * side, t->filter}, err);
}

void tower_add_place(const tower *t, int line, float share, float *sum, float *room)
{
    quant_describe(t->places->type)->decode(weight_line(t->places, 0, line), room, (size_t)t->places->inputs);
    for (int i = 0; i < t->places->inputs; i++)
        sum[i] += share * room[i];
}

static void copy_patch(const tower *t, const image *resized, int column, int line, float *to)
{
    size_t side = (size_t)t->patch;
    for (size_t y = 0; y < side; y++) {
        const uint8_t *from = resized->rgb + PATCH_CHANNELS * (((size_t)line * side + y) * (size_t)resized->width +
                                                               (size_t)column * side);
        for (size_t x = 0; x < side; x++)
            for (size_t channel = 0; channel < PATCH_CHANNELS; channel++)
                to[(channel * side + y) * side + x] = (float)*from++ * t->scales[channel] + t->offsets[channel];
    }
}

/* The patches of a token are neighbours among the rows, so that a gather can pool them. */
bool tower_lay_out(const tower *t, const image *resized, row *rows, int32_t *wanted, float *const *inputs, error *err)
{
    const plan *p = t->network.plan;
    token_grid patches = {resized->width / t->patch, resized->height / t->patch};
    int count = patches.columns * patches.lines, each = tower_rows(t, 1), columns = patches.columns / t->group;
    for (int i = 0; i < p->input_count; i++)
        memset(inputs[i], 0, (size_t)count * (size_t)p->inputs[i].width * sizeof(float));
    float *room = malloc((t->add_place ? (size_t)t->places->inputs : 1) * sizeof *room);
    if (!room)
        return FAIL_NO_MEMORY(err);
    for (int i = 0; i < count; i++) {
        int token = i / each, within = i % each;
        int column = token % columns * t->group + within % t->group,
            line = token / columns * t->group + within / t->group;
        rows[i] = (row){.token = line * patches.columns + column, .index = i, .ahead = count - 1 - i};
        rows[i].shifts[!t->columns_first] = column;
        rows[i].shifts[t->columns_first] = line;
        wanted[token] = i;
        copy_patch(t, resized, column, line, inputs[0] + (size_t)i * (size_t)p->inputs[0].width);
        if (t->add_place)
            t->add_place(t, patches, column, line, inputs[1] + (size_t)i * (size_t)p->inputs[1].width, room);
    }
    free(room);
    return true;
}
