#include "backend/cpu/heads.h"

#include "backend/cpu/steps.h"

#include <math.h>
#include <string.h>

/* The angle is cut to one turn while it is still a double. */
static turns turns_on(const rope *r, const float *axes, const row *at, float *room, int size)
{
    const double full_turn = 6.283185307179586;
    turns out = {room, room + size};
    int pairs = r->frequencies ? r->frequencies->inputs : 0;
    for (int m = 0; m < pairs; m++) {
        double angle = (double)row_position(at, axes ? (int)axes[m] : 0) * floats_of(r->frequencies)[m];
        float within = (float)(angle - full_turn * rint(angle * (1 / full_turn)));
        int first = r->adjacent ? 2 * m : m, second = first + (r->adjacent ? 1 : pairs);
        out.cosines[first] = out.cosines[second] = r->magnitude * cosf(within);
        out.sines[second] = r->magnitude * sinf(within);
        out.sines[first] = -out.sines[second];
    }
    return out;
}

turns find_turns(const rope *r, int position, float *room, int size)
{
    return turns_on(r, NULL, &(row){.position = position}, room, size);
}

turns find_row_turns(const attend_step *a, const row *at, float *room, int size)
{
    return turns_on(&a->rope, floats_of(a->rope_axes), at, room, size);
}

void norm_head(const kernels *k, float *out, const float *in, int size, norm n, float scale)
{
    int normed = n.gain ? n.gain->inputs : size;
    k->scale(out, in, scale * norm_factor(k, n, in, normed), floats_of(n.gain), normed);
    k->scale(out + normed, in + normed, scale, NULL, size - normed);
    memset(out + size, 0, (size_t)(ROUND_UP(size, GRAIN) - size) * sizeof *out);
}
