/* hearth_act: one observation becomes the three batches of one run. */
#include "engine/policy.h"

#include "base/random.h"
#include "engine/sized.h"
#include "media/letterbox.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define TWO_PI 6.283185307179586

static bool check_observation(const policy *p, const hearth_observation *o, error *err)
{
    if (o->view_count < 0 || o->view_count > p->info.camera_count)
        return FAIL(err, HEARTH_INVALID, "there are %d views, but the policy has %d cameras", o->view_count,
                    p->info.camera_count);
    bool sees = false;
    for (int i = 0; o->views && i < o->view_count; i++)
        sees |= o->views[i].data != NULL;
    if (!sees)
        return FAIL(err, HEARTH_INVALID, "the policy needs the view of at least one camera");
    if (!o->instruction)
        return FAIL(err, HEARTH_INVALID, "the policy needs an instruction");
    for (int i = 0; o->noise && i < p->info.chunk_length * p->info.noise_size; i++)
        if (!isfinite(o->noise[i]))
            return FAIL(err, HEARTH_INVALID, "value %d of the noise is not a finite number", i);
    if (o->state_count && !o->state)
        return FAIL(err, HEARTH_INVALID, "`state_count` is set, but `state` is not");
    return robot_check_state(&p->network->robot, o->state, o->state_count, err);
}

static bool read_view(policy *p, const hearth_view *view, float *patches, error *err)
{
    image own = {0}, given = {view->width, view->height, (uint8_t *)view->data};
    bool is_file = !view->width && !view->height;
    if (is_file && !image_decode(&own, view->data, view->length, err))
        return false;
    if (!is_file && (view->width < 1 || view->height < 1 || MAX(view->width, view->height) > IMAGE_LONGEST_SIDE ||
                     (int64_t)view->width * view->height > IMAGE_MOST_PIXELS))
        return FAIL(err, HEARTH_INVALID, "a view of %d by %d pixels is empty or too large", view->width, view->height);
    if (!is_file && view->length != 3 * (size_t)view->width * (size_t)view->height)
        return FAIL(err, HEARTH_INVALID, "%zu bytes are not %d by %d pixels of RGB", view->length, view->width,
                    view->height);
    bool ok = image_letterbox(is_file ? &own : &given, p->info.image_side, p->network->robot.antialias, p->pixels, err);
    if (ok)
        siglip_patches(&p->network->tower, p->pixels, patches);
    image_free(&own);
    return ok;
}

/* An absent camera is left out, which is the same as masking it: positions count only the rows that are there. */
static bool add_views(policy *p, const hearth_observation *o, batch *vision, span *spans, error *err)
{
    int count = policy_view_rows(p);
    row *rows = p->rows[PI05_VISION];
    for (int camera = 0; camera < o->view_count; camera++) {
        if (!o->views[camera].data)
            continue;
        float *patches = p->patches + (size_t)vision->row_count * (size_t)p->network->tower.input_width;
        if (!read_view(p, &o->views[camera], patches, err)) {
            error_prefix(err, "camera %.100s", p->info.cameras[camera]);
            return false;
        }
        int sequence = vision->span_count++;
        spans[sequence] = (span){.first = vision->row_count, .count = count};
        for (int i = 0; i < count; i++)
            rows[vision->row_count++] = (row){i, sequence, i, i, .ahead = count - 1 - i};
    }
    return true;
}

static bool add_tokens(const hearth_model *m, key_text text, bytes *tokens, error *err)
{
    int32_t *more;
    size_t count;
    if (!tokenizer_encode(m->words, text, (encode_options){0}, &more, &count, err))
        return false;
    bytes_append(tokens, more, count * sizeof *more);
    free(more);
    return !tokens->failed || FAIL_NO_MEMORY(err);
}

/* The training code cuts a long prompt short, and the state with it. No robot should act on that. */
static bool write_tokens(const hearth_model *m, const hearth_observation *o, bytes *tokens, error *err)
{
    const robot *r = &m->policy->network->robot;
    bytes text = {0};
    robot_write_prompt(r, o->instruction, o->state, o->state_count, &text);
    bytes_append(tokens, &m->policy->begin_token, sizeof(int32_t));
    bool ok = (!text.failed || FAIL_NO_MEMORY(err)) &&
              add_tokens(m, (key_text){text.length ? text.data : "", text.length}, tokens, err) &&
              (r->state_in_prompt || add_tokens(m, (key_text){"\n", 1}, tokens, err));
    bytes_free(&text);
    size_t count = tokens->length / sizeof(int32_t);
    return ok && (count <= (size_t)r->text_length ||
                  FAIL(err, HEARTH_TOO_LONG, "the instruction%s %zu tokens, but the policy reads only %d",
                       r->state_in_prompt ? " and the state take" : " takes", count, r->text_length));
}

/* Rows of sequence 0 that all see each other. */
static void lay_out(row *rows, int first, int count)
{
    for (int i = 0; i < count; i++)
        rows[i] = (row){.index = first + i, .position = first + i, .ahead = count - 1 - i};
}

/* Box and Muller's transform. */
static void draw_noise(uint64_t stream, float *noise, int count)
{
    for (int i = 0; i < count; i++) {
        double radius = sqrt(-2 * log(1 - random_unit(&stream)));
        noise[i] = (float)(radius * cos(TWO_PI * random_unit(&stream)));
    }
}

static void add_to_profile(policy *p, hearth_actions *out)
{
    double *sums[PI05_PHASES] = {&out->vision_us, &out->prefix_us, &out->denoise_us};
    for (int phase = 0; phase < PI05_PHASES; phase++) {
        step_range steps = plan_phase_steps(p->network->network.plan, phase, false);
        for (int i = steps.first; i < steps.end; i++) {
            *sums[phase] += p->last_step_us[i];
            p->step_us[i] += p->last_step_us[i];
            p->last_step_us[i] = 0;
        }
    }
}

static bool read_actions(const policy *p, const hearth_observation *o, const float *output, float *values, error *err)
{
    size_t size = (size_t)p->info.action_size, count = (size_t)p->info.chunk_length;
    for (size_t i = 0; i < count; i++)
        robot_read_action(&p->network->robot, output + i * (size_t)p->info.noise_size, o->state, values + i * size);
    for (size_t i = 0; i < count * size; i++)
        if (!isfinite(values[i]))
            return FAIL(err, HEARTH_DEVICE, "an action is not a finite number, so the policy or the device is faulty");
    return true;
}

static bool act(hearth_model *m, const hearth_observation *o, const bytes *tokens, hearth_actions *out, error *err)
{
    policy *p = m->policy;
    int64_t start_us = clock_us();
    batch work[PI05_PHASES];
    span spans[PI05_PHASES][POLICY_MOST_CAMERAS];
    for (int phase = 0; phase < PI05_PHASES; phase++)
        work[phase] = (batch){.rows = p->rows[phase],
                              .spans = spans[phase],
                              .span_count = phase != PI05_VISION,
                              .pages = {p->pages},
                              .inputs = {p->patches, o->noise ? o->noise : p->noise},
                              .next = phase + 1 < PI05_PHASES ? &work[phase + 1] : NULL,
                              .step_us = o->profile ? p->last_step_us : NULL};
    if (!add_views(p, o, &work[PI05_VISION], spans[PI05_VISION], err))
        return false;

    int given = work[PI05_VISION].row_count, prefix = given + (int)(tokens->length / sizeof(int32_t));
    row *rows = p->rows[PI05_PREFIX];
    lay_out(rows, 0, prefix);
    for (int i = 0; i < prefix; i++) {
        rows[i].given = i < given;
        rows[i].token = i < given ? 0 : ((const int32_t *)(const void *)tokens->data)[i - given];
    }
    spans[PI05_PREFIX][0] = (span){.count = work[PI05_PREFIX].row_count = prefix};
    lay_out(p->rows[PI05_DENOISE], prefix, p->info.chunk_length);
    spans[PI05_DENOISE][0] = (span){.count = work[PI05_DENOISE].row_count = p->info.chunk_length};
    if (!o->noise)
        draw_noise(out->seed, p->noise, p->info.chunk_length * p->info.noise_size);

    int64_t ready_us = clock_us();
    results done;
    if (!m->device->run(p->compiled, work, &done, err))
        return false;
    out->prefix_tokens = prefix;
    out->prepare_us += ready_us - start_us;
    out->run_us = clock_us() - ready_us;
    if (o->profile)
        add_to_profile(p, out);
    return read_actions(p, o, done.outputs[0], (float *)(out + 1), err);
}

hearth_actions *hearth_act(hearth_model *m, const hearth_observation *observation, hearth_error *err)
{
    int64_t start_us = clock_us();
    hearth_observation o = {0};
    policy *p = m->policy;
    if (m->load != HEARTH_LOAD_ALL || !p) {
        error_set(err, HEARTH_UNSUPPORTED,
                  m->load == HEARTH_LOAD_ALL ? "the model is not a robot policy"
                                             : "the model was opened without its weights");
        return NULL;
    }
    if (!sized_copy(&o, sizeof o, observation, err) || !check_observation(p, &o, err) ||
        !request_choose_seed(&o.seed, err))
        return NULL;
    bytes tokens = {0};
    hearth_actions *out =
        malloc(sizeof *out + (size_t)p->info.chunk_length * (size_t)p->info.action_size * sizeof(float));
    bool ok = (out || FAIL_NO_MEMORY(err)) && write_tokens(m, &o, &tokens, err);
    if (ok) {
        *out = (hearth_actions){.values = (const float *)(out + 1),
                                .count = p->info.chunk_length,
                                .action_size = p->info.action_size,
                                .seed = o.seed,
                                .prepare_us = clock_us() - start_us};
        monitor_lock(p->lock);
        ok = act(m, &o, &tokens, out, err);
        monitor_unlock(p->lock);
    }
    bytes_free(&tokens);
    if (ok)
        return out;
    free(out);
    return NULL;
}
