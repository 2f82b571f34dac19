/* The angles of RoPE. */

float leading_bits(float x)
{
    return uintBitsToFloat(floatBitsToUint(x) & 0xfffff000u);
}

/* position * frequency, within a half turn of zero. A driver need not fuse an fma, so the large terms are products of
 * 12 bits by 12, which are exact. */
float rope_angle(int position, float frequency)
{
    const float TURN_HIGH = 2607.0 / 16384.0, TURN_LOW = 3.6290748145e-5; /* their sum is 1 / 2 pi */
    precise float head = leading_bits(frequency), large = head * TURN_HIGH, high = leading_bits(large);
    precise float low = (large - high) + ((frequency - head) * TURN_HIGH + frequency * TURN_LOW);
    precise float turns = fract(float(position & ~4095) * high) + fract(float(position & 4095) * high);
    turns += fract(float(position) * low);
    precise float angle = 6.2831853072 * (turns - floor(turns + 0.5));
    return angle;
}
