/* POST /v1/actions: a robot policy's chunk of actions for one observation. */
#include "base/common.h"
#include "server/api/fields.h"
#include "server/api/image_data.h"
#include "server/api/routes.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* LeRobot's names of features will do too. */
static int find_camera(const hearth_policy_info *policy, const char *name, error *err)
{
    static const char feature[] = "observation.images.";
    const char *own = strncmp(name, feature, strlen(feature)) == 0 ? name + strlen(feature) : name;
    for (int i = 0; i < policy->camera_count; i++)
        if (strcmp(own, policy->cameras[i]) == 0)
            return i;
    bytes known = {0};
    for (int i = 0; i < policy->camera_count; i++)
        bytes_format(&known, "%s%s", i ? ", " : "", policy->cameras[i]);
    error_set(err, HEARTH_INVALID, "the policy has no camera '%.100s', only %s", name,
              known.failed ? "others" : known.data);
    bytes_free(&known);
    return -1;
}

/* A file, or an object with raw pixels. */
static bool read_view(exchange *x, json_t *item, hearth_view *view, error *err)
{
    if (json_is_object(item)) {
        if (!field_int(item, "width", 1, &view->width, err) || !field_int(item, "height", 1, &view->height, err))
            return false;
        if (!view->width || !view->height)
            return FAIL(err, HEARTH_INVALID, "raw pixels need 'width' and 'height'");
        if (!field_required(item, "rgb", JSON_STRING, &item, err))
            return false;
    }
    if (!json_is_string(item))
        return FAIL(err, HEARTH_INVALID, "a view must be a data URL, base64, or an object with raw pixels");
    bytes data = {0};
    bool ok = image_data_read(item, false, &data, err);
    view->length = data.length;
    view->data = ok ? arena_text(&x->memory, data.length ? data.data : "", data.length) : NULL;
    bytes_free(&data);
    return ok && (view->data || FAIL_NO_MEMORY(err));
}

static bool read_views(exchange *x, hearth_observation *o, error *err)
{
    const hearth_policy_info *policy = x->service->info->policy;
    json_t *images;
    if (!field_required(x->request, "images", JSON_OBJECT, &images, err))
        return false;
    hearth_view *views = arena_alloc(&x->memory, (size_t)policy->camera_count, sizeof *views);
    if (!views)
        return FAIL_NO_MEMORY(err);
    o->views = views;
    o->view_count = policy->camera_count;
    for (void *at = json_object_iter(images); at; at = json_object_iter_next(images, at)) {
        int camera = find_camera(policy, json_object_iter_key(at), err);
        if (camera < 0)
            return false;
        if (views[camera].data)
            return FAIL(err, HEARTH_INVALID, "camera %s has two views", policy->cameras[camera]);
        json_t *item = json_object_iter_value(at);
        if (!json_is_null(item) && !read_view(x, item, &views[camera], err)) {
            error_prefix(err, "camera %.100s", policy->cameras[camera]);
            return false;
        }
    }
    return true;
}

static bool read_numbers(const json_t *list, const char *name, float *numbers, error *err)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        if (!json_is_number(item) || !(fabs(json_number_value(item)) <= FLT_MAX))
            return FAIL(err, HEARTH_INVALID, "'%s' must hold finite numbers", name);
        numbers[i] = (float)json_number_value(item);
    }
    return true;
}

static bool read_state(exchange *x, hearth_observation *o, error *err)
{
    json_t *list = NULL;
    if (!field_of_type(x->request, "state", JSON_ARRAY, &list, err))
        return false;
    float *state = arena_alloc(&x->memory, json_array_size(list) + 1, sizeof *state);
    o->state = state;
    o->state_count = (int)json_array_size(list);
    return state ? read_numbers(list, "state", state, err) : FAIL_NO_MEMORY(err);
}

static bool read_noise(exchange *x, hearth_observation *o, error *err)
{
    const hearth_policy_info *policy = x->service->info->policy;
    size_t count = (size_t)policy->chunk_length, size = (size_t)policy->noise_size;
    const json_t *seed = field_get(x->request, "seed"), *lines = field_get(x->request, "noise");
    double number = seed ? json_number_value(seed) : -1;
    if (seed && (!value_is_whole(seed) || number < -1 || number > UINT32_MAX))
        return FAIL(err, HEARTH_INVALID, "'seed' must be a whole number from -1 to %u", UINT32_MAX);
    o->seed = number < 0 ? HEARTH_RANDOM_SEED : (uint32_t)number;
    if (!lines)
        return true;
    if (seed)
        return FAIL(err, HEARTH_INVALID, "give only one of 'seed' and 'noise'");
    float *noise = arena_alloc(&x->memory, count, size * sizeof *noise);
    o->noise = noise;
    for (size_t i = 0; noise && i < count; i++) {
        if (json_array_size(lines) != count || json_array_size(json_array_get(lines, i)) != size)
            return FAIL(err, HEARTH_INVALID, "'noise' must be %zu arrays of %zu numbers", count, size);
        if (!read_numbers(json_array_get(lines, i), "noise", noise + i * size, err))
            return false;
    }
    return noise || FAIL_NO_MEMORY(err);
}

/* A misspelt field would move a robot in a way that nobody asked for. */
static bool check_fields(const json_t *request, error *err)
{
    static const char *const known[] = {"model", "images", "instruction", "state", "seed", "noise"};
    json_t *fields = (json_t *)request;
    for (void *at = json_object_iter(fields); at; at = json_object_iter_next(fields, at)) {
        size_t i = 0;
        while (i < COUNT_OF(known) && strcmp(json_object_iter_key(at), known[i]) != 0)
            i++;
        if (i == COUNT_OF(known))
            return FAIL(err, HEARTH_INVALID, "'%.100s' is none of images, instruction, state, seed, noise and model",
                        json_object_iter_key(at));
    }
    return true;
}

static void write_reply(const hearth_actions *chunk, bool has_seed, bytes *out)
{
    const float *value = chunk->values;
    for (int i = 0; i < chunk->count; i++) {
        bytes_append_text(out, i ? "],[" : "{\"actions\":[[");
        for (int j = 0; j < chunk->action_size; j++)
            bytes_format(out, j ? ",%.9g" : "%.9g", *value++);
    }
    bytes_append_text(out, "]],");
    if (has_seed)
        bytes_format(out, "\"seed\":%u,", chunk->seed);
    bytes_format(out, "\"prefix_tokens\":%d,\"timings\":{\"prepare_ms\":%.3f,\"run_ms\":%.3f}}", chunk->prefix_tokens,
                 (double)chunk->prepare_us / 1e3, (double)chunk->run_us / 1e3);
}

bool route_actions(exchange *x, error *err)
{
    if (!x->service->info->policy)
        return FAIL(err, HEARTH_UNSUPPORTED, "%s is not a robot policy, so it gives no actions", x->service->name);
    hearth_observation o = {.size = sizeof o};
    if (!check_fields(x->request, err) || !field_text(x->request, "instruction", &o.instruction, err) ||
        !read_views(x, &o, err) || !read_state(x, &o, err) || !read_noise(x, &o, err))
        return false;
    hearth_actions *chunk = hearth_act(x->service->model, &o, err);
    if (!chunk)
        return false;
    write_reply(chunk, !o.noise, &x->reply);
    hearth_free(chunk);
    return !x->reply.failed || FAIL_NO_MEMORY(err);
}
