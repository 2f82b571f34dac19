/* Between a robot's own units and a policy's network: the state and the instruction become a prompt, and the network's
 * output becomes actions. It follows the pipeline that the policy was trained with. */
#pragma once

#include "format/policy_keys.h"
#include "model/loader.h"

/* The network sees (x - base) / unit - shift. */
typedef struct robot_values {
    int size;
    const float *base, *unit;
    float shift;
} robot_values;

typedef struct robot {
    const char *cameras[POLICY_MOST_CAMERAS];
    int camera_count;
    bool antialias;  /* views are shrunk as Pillow does, not as PyTorch's plain interpolation does */
    int text_length; /* the most tokens in a prompt */
    bool state_in_prompt;
    int prompt_state_size; /* 0, or the state is padded with zeros to this size */
    robot_values state, action;
    int least_state_size;
    const bool *is_relative; /* for each value of an action: the state's is added */
} robot;

/* The network's actions have `padded` values. */
void robot_load(loader *l, int padded, robot *r);

bool robot_check_state(const robot *r, const float *state, int count, error *err);

/* Appends the prompt's text, which follows BOS. Without the state in it, a newline follows as a text of its own. */
void robot_write_prompt(const robot *r, const char *instruction, const float *state, int count, bytes *text);

/* One action, of `action.size` values. */
void robot_read_action(const robot *r, const float *output, const float *state, float *action);
