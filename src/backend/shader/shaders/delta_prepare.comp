#version 450
// builds: plain subgroups
/* Before a scan, all that does not depend on the state. A prepared row has its convolved channels, and then the factors
 * of each head, and any decays by line. DELTA_LANES threads take a head of values, and for the first heads also one of
 * queries and keys. Grid: (row, run of heads). */
#include "delta.glsl"

WRITES(4, float, prepared);

void main()
{
    int row_number = GROUP.x, head = (GROUP.y * THREADS + THREAD) / DELTA_LANES, earlier = 0;
    row own = rows[row_number];
    [[unroll]] for (int age = 1; age < TAPS; age++)
        earlier += int(age <= row_number && rows[max(row_number - age, 0)].sequence == own.sequence);
    int keys = args.key_heads * KEY_SIZE, at = row_number * args.prepared_pitch;

    vec3 sums = vec3(0.0);
    [[unroll]] for (int quad = 0; quad < QUADS; quad++) {
        int i = quad * DELTA_LANES + LANE, channel = head * KEY_SIZE + i;
        if (head < args.key_heads && i < KEY_SIZE) {
            float query = convolve(row_number, own, earlier, channel);
            float key = convolve(row_number, own, earlier, keys + channel);
            prepared[at + channel] = query;
            prepared[at + keys + channel] = key;
            sums += vec3(key * key, query * query, key * query);
        }
    }
    for (int i = LANE; head < args.heads && i < VALUE_SIZE; i += DELTA_LANES) {
        int channel = 2 * keys + head * VALUE_SIZE + i;
        prepared[at + channel] = convolve(row_number, own, earlier, channel);
    }
    for (int i = LANE; BY_LINE != 0 && head < args.heads && i < KEY_SIZE; i += DELTA_LANES)
        prepared[at + prepared_decays_at(head) + i] = decay_of(row_number, head, head * KEY_SIZE + i);
    [[unroll]] for (int which = 0; which <= OVERLAP; which++)
        sums[which] = factor_of(which, team_sum(sums[which], DELTA_LANES));
#ifdef FOR_HLSL /* DXC would carry a whole read of the arguments around the loop, which vkd3d refuses */
    int apart = DELTA_LANES * args.key_heads, end = head < args.key_heads ? args.heads : 0;
    for (int user = head + LANE * args.key_heads; user < end; user += apart) {
#else
    for (int user = head + LANE * args.key_heads; head < args.key_heads && user < args.heads; user += DELTA_LANES * args.key_heads) {
#endif
        int factors = at + args.channels + user * DELTA_FACTORS;
        vec2 rates = rates_of(row_number, user);
        [[unroll]] for (int which = 0; which <= OVERLAP; which++)
            prepared[factors + which] = sums[which];
        prepared[factors + DECAY] = rates.x;
        prepared[factors + STRENGTH] = rates.y;
    }
}
