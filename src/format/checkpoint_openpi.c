/* openpi's converter saves the weights, a few sizes, and statistics for each robot. The rest is in its source code, so
 * config.json may be given two more fields: discrete_state_input and delta_action_mask. */
#include "base/file.h"
#include "base/shared_file.h"
#include "format/checkpoint_pi05.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define STATISTICS "norm_stats.json"

enum { DEEPEST_ASSET = 2 }; /* assets/OWNER/NAME */

typedef struct search {
    const char *folder;
    int depth;
    bytes *found; /* the last folder with statistics */
    int *count;
} search;

static bool visit(const char *name, void *context)
{
    const search *s = context;
    if (strcmp(name, STATISTICS) == 0) {
        bytes_truncate(s->found, 0);
        bytes_append_text(s->found, s->folder);
        ++*s->count;
    } else if (s->depth < DEEPEST_ASSET) {
        char *path = file_join(s->folder, name, NULL);
        if (path && file_is_folder(path))
            shared_file_list(path, visit, &(search){path, s->depth + 1, s->found, s->count});
        free(path);
    }
    return true;
}

/* Those beside the weights, or else the only ones among the assets. */
static json_t *read_statistics(checkpoint *c, const char *folder)
{
    bytes found = {0};
    int count = 0;
    char *assets = file_join(folder, "assets", NULL);
    shared_file_list(folder, visit, &(search){folder, DEEPEST_ASSET, &found, &count});
    if (!count && assets)
        shared_file_list(assets, visit, &(search){assets, 0, &found, &count});
    if (!assets || found.failed)
        checkpoint_fail(c, HEARTH_NO_MEMORY, "out of memory");
    else if (count != 1)
        checkpoint_fail(c, HEARTH_INVALID, "assets has the statistics of %d robots; put your robot's %s here", count,
                        STATISTICS);
    json_t *statistics = c->failed ? NULL : checkpoint_read_json(found.data, STATISTICS, c->err);
    c->failed = !statistics;
    bytes_free(&found);
    free(assets);
    return statistics;
}

static bool is_float(const json_t *number)
{
    return json_is_number(number) && fabs(json_number_value(number)) <= FLT_MAX / 4;
}

static int add_scaling(checkpoint *c, const json_t *statistics, const char *field, const char *part, int padded)
{
    const json_t *own = config_field(config_field(statistics, "norm_stats"), field);
    const json_t *lows = config_field(own, "q01"), *highs = config_field(own, "q99");
    robot_scaling s = {.size = (int)MIN(json_array_size(lows), (size_t)padded), .shift = 1};
    bool is_whole = s.size && json_array_size(lows) == (size_t)s.size && json_array_size(highs) == (size_t)s.size;
    for (size_t i = 0; is_whole && i < (size_t)s.size; i++) {
        const json_t *low = json_array_get(lows, i), *high = json_array_get(highs, i);
        is_whole = is_float(low) && is_float(high);
        s.base[i] = is_whole ? (float)json_number_value(low) : 0;
        s.unit[i] = is_whole ? (float)((json_number_value(high) - json_number_value(low) + 1e-6) / 2) : 0;
    }
    if (!is_whole)
        checkpoint_fail(c, HEARTH_INVALID, "%s: %s needs q01 and q99, each with 1 to %d numbers", STATISTICS, field,
                        padded);
    checkpoint_set_scaling(c, part, &s);
    return s.size;
}

static void add_relative_actions(checkpoint *c, int size)
{
    const json_t *mask = config_field(c->config, "delta_action_mask");
    int32_t relative[MOST_ROBOT_VALUES] = {0};
    bool fits = json_is_array(mask) && json_array_size(mask) <= (size_t)size;
    for (size_t i = 0; fits && i < json_array_size(mask); i++) {
        fits = json_is_boolean(json_array_get(mask, i));
        relative[i] = json_is_true(json_array_get(mask, i));
    }
    if (fits)
        checkpoint_set_counts(c, POLICY_RELATIVE_KEY, relative, size);
    else if (mask)
        checkpoint_fail(c, HEARTH_INVALID, "config.json: delta_action_mask is not a list of up to %d booleans", size);
}

void checkpoint_add_openpi(checkpoint *c, const char *folder, int padded)
{
    static const char *const cameras[] = {"base_0_rgb", "left_wrist_0_rgb", "right_wrist_0_rgb"};
    if (!json_is_boolean(config_field(c->config, "discrete_state_input")))
        checkpoint_fail(c, HEARTH_INVALID,
                        "config.json does not say whether the prompt holds the state: add \"discrete_state_input\": "
                        "true, or false if the policy was trained as pi05_libero is");
    checkpoint_set_flag(c, POLICY_STATE_IN_PROMPT_KEY, config_flag(c, "discrete_state_input"));
    checkpoint_set_count(c, POLICY_CHUNK_KEY, config_count(c, "action_horizon"));
    checkpoint_set_count(c, POLICY_STEPS_KEY, 10);
    checkpoint_set_count(c, POLICY_TEXT_KEY, config_count_in(c, c->config, "max_token_len", 200));
    checkpoint_set_periods(c, 4e-3, 4);
    checkpoint_set_flag(c, POLICY_ANTIALIAS_KEY, true);
    checkpoint_set_cameras(c, cameras, (int)COUNT_OF(cameras));

    json_t *statistics = read_statistics(c, folder);
    int state_size = add_scaling(c, statistics, "state", "state", padded);
    int action_size = add_scaling(c, statistics, "actions", "action", padded);
    checkpoint_set_count(c, "state" POLICY_SIZE_KEY, state_size);
    checkpoint_set_count(c, "action" POLICY_SIZE_KEY, action_size);
    /* Statistics of the padded state do not tell how many values the robot has. */
    checkpoint_set_count(c, POLICY_LEAST_STATE_KEY, state_size < padded ? state_size : 1);
    add_relative_actions(c, action_size);
    json_decref(statistics);
}
