/* A pi0.5 policy as LeRobot or openpi saves it. Both name the weights alike, but prepare the inputs in their own ways.
 */
#pragma once

#include "format/checkpoint_parts.h"
#include "format/policy_keys.h"

enum { MOST_ROBOT_VALUES = 256 };

/* Whether config.json is that of a robot policy of any kind. */
bool checkpoint_is_policy(const json_t *config);

/* `c` has its source, its error, config.json and the tensors. */
bool checkpoint_add_pi05(checkpoint *c, const char *folder);

/* The keys that say how the robot's inputs and outputs are prepared. The network's actions have `padded` values. */
void checkpoint_add_lerobot(checkpoint *c, const char *folder, int padded);
void checkpoint_add_openpi(checkpoint *c, const char *folder, int padded);

/* As in policy_keys.h. */
typedef struct robot_scaling {
    int size;
    float base[MOST_ROBOT_VALUES], unit[MOST_ROBOT_VALUES], shift;
} robot_scaling;

void checkpoint_set_scaling(checkpoint *c, const char *part, const robot_scaling *scaling);
void checkpoint_set_periods(checkpoint *c, double least, double most);
void checkpoint_set_cameras(checkpoint *c, const char *const *names, int count);
