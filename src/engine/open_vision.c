/* The options about images: which encoder a model gets, and where it runs. Also the calls of hearth.h on an image. */
#include "base/file.h"
#include "base/log.h"
#include "engine/engine.h"
#include "format/checkpoint_tower.h"

static tower *open_tower(const hearth_model *m, const hearth_options *o, bool shapes_only, error *err)
{
    return tower_open(m->vision.file,
                      &(tower_options){m->network, o->image_least_tokens, o->image_most_tokens, shapes_only}, err);
}

static bool check_devices(const hearth_model *m, const plan *p, error *err)
{
    for (int i = 0; i < m->devices.count; i++)
        if (!backend_accepts(m->devices.each[i], p, err))
            return false;
    return !m->host || backend_accepts(m->host, p, err);
}

/* Changes the model only if all goes well. */
static bool add_tower(hearth_model *m, const hearth_options *o, model_options *shapes, error *err)
{
    vision_parts *v = &m->vision;
    v->file = file_is_folder(v->path) ? checkpoint_open_tower(v->path, err) : source_open(v->path, err);
    if (!v->file || !(v->network = open_tower(m, o, true, err)))
        return false;
    v->wish.device = m->host && (o->vision_on_cpu || o->gpu_layers < 0) ? m->host : m->device;
    if (!encoder_measure(v->network, v->wish.device, &v->wish.need, err))
        return false;

    model_options seeing = *shapes;
    seeing.takes_images = true;
    model *network = model_open(m->file, &seeing, err);
    if (!network || !check_devices(m, network->plan, err)) {
        model_close(network);
        return false;
    }
    model_close(m->network);
    m->network = network;
    *shapes = seeing;
    v->least_rows = v->network->sees_ahead ? v->network->most_tokens + MAX(o->sequences, 1) : 0;
    return true;
}

static void report_idle_options(const hearth_model *m, const hearth_options *o)
{
    const vision_parts *v = &m->vision;
    if (!v->network && (o->image_least_tokens || o->image_most_tokens))
        log_line(LOG_NOTICE, "limits on an image's tokens have no effect: the model has no image encoder");
    if (!v->network && o->vision_on_cpu)
        log_line(LOG_NOTICE, "--no-mmproj-offload has no effect: the model has no image encoder");
    if (o->batch_rows && o->batch_rows < v->least_rows)
        log_line(LOG_NOTICE, "a step may have %d rows, not %d, since this model reads an image all at once",
                 v->least_rows, o->batch_rows);
}

bool engine_plan_vision(hearth_model *m, const hearth_options *o, model_options *shapes, error *err)
{
    vision_parts *v = &m->vision;
    bool is_asked = o->vision_path && !o->no_vision;
    if (o->image_most_tokens && o->image_least_tokens > o->image_most_tokens)
        return FAIL(err, HEARTH_INVALID, "an image cannot have at least %d tokens and at most %d",
                    o->image_least_tokens, o->image_most_tokens);
    if (is_asked && o->embeddings)
        return FAIL(err, HEARTH_UNSUPPORTED, "embeddings of images are not supported; leave out --mmproj");
    bool has_own = !o->no_vision && !o->embeddings && o->path && checkpoint_has_tower(o->path);
    v->path = is_asked ? o->vision_path : has_own ? o->path : NULL;
    error why;
    if (v->path && !add_tower(m, o, shapes, &why)) {
        if (is_asked || why.status == HEARTH_NO_MEMORY)
            return FAIL(err, why.status, "the image encoder %s: %s", v->path, why.message);
        log_line(LOG_NOTICE, "the checkpoint's image encoder is left out: %s", why.message);
        engine_close_vision(m);
    }
    report_idle_options(m, o);
    return true;
}

bool engine_start_vision(hearth_model *m, const hearth_options *o, error *err)
{
    vision_parts *v = &m->vision;
    if (!v->network)
        return true;
    tower_close(v->network);
    if ((v->network = open_tower(m, o, false, err))) {
        v->terms = (picture_terms){engine_identify_tower(v->file, v->path, v->network), v->network->most_tokens};
        v->shelf = picture_shelf_open(v->network, v->terms.encoder, err);
        v->steps = v->shelf ? encoder_open(v->network, v->wish.device, err) : NULL;
    }
    if (!v->steps)
        error_prefix(err, "the image encoder %s", v->path);
    v->path = NULL;
    return v->steps != NULL;
}

void engine_close_vision(hearth_model *m)
{
    picture_shelf_close(m->vision.shelf);
    encoder_close(m->vision.steps);
    tower_close(m->vision.network);
    source_close(m->vision.file);
    m->vision = (vision_parts){0};
}

const hearth_image *hearth_image_open(const hearth_model *m, const void *file, size_t length, hearth_error *err)
{
    if (!engine_can_run(m, err))
        return NULL;
    if (!m->vision.steps) {
        error_set(err, HEARTH_UNSUPPORTED,
                  "image input is not supported: this model reads only text. If it can see, give its projector with "
                  "--mmproj");
        return NULL;
    }
    const picture *p = picture_shelf_take(m->vision.shelf, file ? file : "", file ? length : 0, err);
    return p ? &p->shown : NULL;
}

void hearth_image_close(const hearth_image *opened)
{
    picture_drop((const picture *)opened);
}
