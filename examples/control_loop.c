/* A robot's control loop: observe, ask the policy for a chunk, carry out its first half, and look again.
 * The robot here is simulated: its joints go where they are told, and its cameras see a bar that follows the first one.
 *
 *     build/control_loop POLICY "pick up the cup" [ROUNDS] */
#include <hearth.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { WIDTH = 320, HEIGHT = 240, MOST_CAMERAS = 16, MOST_JOINTS = 256 };

static float joints[MOST_JOINTS];
static unsigned char frame[HEIGHT][WIDTH][3];

static hearth_view capture(void)
{
    int bar = (int)((tanhf(joints[0]) + 1) / 2 * WIDTH);
    for (int y = 0; y < HEIGHT; y++)
        for (int x = 0; x < WIDTH; x++)
            frame[y][x][0] = abs(x - bar) < 10 ? 255 : 0;
    return (hearth_view){.data = frame, .length = sizeof frame, .width = WIDTH, .height = HEIGHT};
}

static void move(const float *action, int size)
{
    for (int i = 0; i < size && i < MOST_JOINTS; i++)
        joints[i] = action[i];
}

static bool control(hearth_model *model, const char *instruction, long rounds, hearth_error *err)
{
    const hearth_policy_info *policy = hearth_describe(model)->policy;
    if (!policy || policy->camera_count > MOST_CAMERAS || policy->state_size > MOST_JOINTS) {
        snprintf(err->message, sizeof err->message, "the model is not a policy for this robot");
        return false;
    }
    for (long round = 0; round < rounds; round++) {
        hearth_view views[MOST_CAMERAS];
        for (int camera = 0; camera < policy->camera_count; camera++)
            views[camera] = capture();
        hearth_observation now = {.size = sizeof now,
                                  .views = views,
                                  .view_count = policy->camera_count,
                                  .instruction = instruction,
                                  .state = joints,
                                  .state_count = policy->state_size,
                                  .seed = (uint32_t)round};
        hearth_actions *chunk = hearth_act(model, &now, err);
        if (!chunk)
            return false;
        for (size_t i = 0; i < (size_t)(chunk->count + 1) / 2; i++)
            move(chunk->values + i * (size_t)chunk->action_size, chunk->action_size);
        printf("round %ld: %.1f ms, and the first joint is at %.6f\n", round,
               (double)(chunk->prepare_us + chunk->run_us) / 1e3, joints[0]);
        hearth_free(chunk);
    }
    return true;
}

int main(int argc, char **argv)
{
    if (argc < 3 || argc > 4) {
        fputs("usage: control_loop POLICY INSTRUCTION [ROUNDS]\n", stderr);
        return 2;
    }
    hearth_error err;
    hearth_model *model = hearth_open(&(hearth_options){.size = sizeof(hearth_options), .path = argv[1]}, &err);
    bool ok = model && control(model, argv[2], argc == 4 ? strtol(argv[3], NULL, 10) : 5, &err);
    if (!ok)
        fprintf(stderr, "%s\n", err.message);
    hearth_close(model);
    return !ok;
}
