#include "model/robot.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { MOST_TEXT = 4096, HALF_OF_THE_BINS = 128 };

static const source_key *key_of(loader *l, const char *part, const char *ending)
{
    return load_key(l, loader_name("%s%s", part, ending).text);
}

static const float *load_numbers(loader *l, const source_key *key, int count, float fallback)
{
    float *numbers = loader_alloc(l, (size_t)count, sizeof *numbers);
    for (int i = 0; numbers && i < count; i++) {
        double number = fallback;
        if (key && (key->count != (size_t)count || !key_number(key, (size_t)i, &number) || !(fabs(number) <= FLT_MAX)))
            plan_fail(l->plan, HEARTH_INVALID, "key %s is not %d finite numbers", key->name, count);
        else
            numbers[i] = (float)number;
    }
    return numbers;
}

static robot_values load_values(loader *l, const char *part, int size)
{
    const float *shift = load_numbers(l, key_of(l, part, POLICY_SHIFT_KEY), 1, 0);
    return (robot_values){.size = size,
                          .base = load_numbers(l, key_of(l, part, POLICY_BASE_KEY), size, 0),
                          .unit = load_numbers(l, key_of(l, part, POLICY_UNIT_KEY), size, 1),
                          .shift = shift ? *shift : 0};
}

static void load_cameras(loader *l, robot *r)
{
    const source_key *key = load_key(l, POLICY_CAMERAS_KEY);
    key_text name;
    while (r->camera_count < POLICY_MOST_CAMERAS && key_string(key, (size_t)r->camera_count, &name))
        r->cameras[r->camera_count++] = name.data;
    if (!r->camera_count || key->count > POLICY_MOST_CAMERAS)
        plan_fail(l->plan, HEARTH_INVALID, "key %s.%s must name from 1 to %d cameras", POLICY_ARCHITECTURE,
                  POLICY_CAMERAS_KEY, POLICY_MOST_CAMERAS);
}

static void load_relative(loader *l, robot *r)
{
    const int64_t *marks =
        load_key(l, POLICY_RELATIVE_KEY) ? load_list(l, POLICY_RELATIVE_KEY, r->action.size, 1) : NULL;
    bool *is_relative = loader_alloc(l, (size_t)r->action.size, sizeof *is_relative);
    for (int i = 0; marks && is_relative && i < r->action.size; i++) {
        is_relative[i] = marks[i];
        if (marks[i])
            r->least_state_size = MAX(r->least_state_size, i + 1);
    }
    if (r->least_state_size > r->state.size)
        plan_fail(l->plan, HEARTH_INVALID, "actions are relative to %d values of a state that has %d",
                  r->least_state_size, r->state.size);
    r->is_relative = is_relative;
}

void robot_load(loader *l, int padded, robot *r)
{
    *r = (robot){.antialias = load_flag(l, POLICY_ANTIALIAS_KEY, false),
                 .text_length = load_count(l, POLICY_TEXT_KEY, MOST_TEXT),
                 .state_in_prompt = load_flag(l, POLICY_STATE_IN_PROMPT_KEY, true),
                 .prompt_state_size = load_flag(l, POLICY_PAD_STATE_KEY, false) ? padded : 0,
                 .state = load_values(l, "state", load_count(l, "state" POLICY_SIZE_KEY, padded)),
                 .action = load_values(l, "action", load_count(l, "action" POLICY_SIZE_KEY, padded))};
    r->least_state_size = r->state_in_prompt ? load_count(l, POLICY_LEAST_STATE_KEY, r->state.size) : 0;
    load_cameras(l, r);
    load_relative(l, r);
}

bool robot_check_state(const robot *r, const float *state, int count, error *err)
{
    if (count != r->state.size && r->least_state_size == r->state.size)
        return FAIL(err, HEARTH_INVALID, "the state has %d values, but the policy takes %d", count, r->state.size);
    if (count < r->least_state_size || count > r->state.size)
        return FAIL(err, HEARTH_INVALID, "the state has %d values, but the policy takes from %d to %d", count,
                    r->least_state_size, r->state.size);
    for (int i = 0; i < count; i++)
        if (!isfinite(state[i]))
            return FAIL(err, HEARTH_INVALID, "value %d of the state is not a finite number", i);
    return true;
}

/* 256 bins cover -1 to 1. What is above goes to the last, and what is below gets -1. */
static int bin_of(float number)
{
    return (int)fmax(-1, fmin(floor((double)number * HALF_OF_THE_BINS) + HALF_OF_THE_BINS, 2 * HALF_OF_THE_BINS - 1));
}

static void write_instruction(const char *instruction, bytes *text)
{
    static const char blanks[] = " \t\n\v\f\r";
    instruction += strspn(instruction, blanks);
    size_t length = strlen(instruction), start = text->length;
    while (length && strchr(blanks, instruction[length - 1]))
        length--;
    bytes_append(text, instruction, length);
    for (size_t at = start; at < text->length; at++)
        if (text->data[at] == '_' || text->data[at] == '\n')
            text->data[at] = ' ';
}

void robot_write_prompt(const robot *r, const char *instruction, const float *state, int count, bytes *text)
{
    bytes_append_text(text, r->state_in_prompt ? "Task: " : "");
    write_instruction(instruction, text);
    if (!r->state_in_prompt)
        return;
    bytes_append_text(text, ", State:");
    const robot_values *s = &r->state;
    for (int i = 0; i < MAX(count, r->prompt_state_size); i++)
        bytes_format(text, " %d", bin_of(i < count ? (state[i] - s->base[i]) / s->unit[i] - s->shift : 0));
    bytes_append_text(text, ";\nAction: ");
}

void robot_read_action(const robot *r, const float *output, const float *state, float *action)
{
    const robot_values *a = &r->action;
    for (int i = 0; i < a->size; i++)
        action[i] = (output[i] + a->shift) * a->unit[i] + a->base[i] + (r->is_relative[i] ? state[i] : 0);
}
