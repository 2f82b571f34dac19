/* Arithmetic along one row, and the variant's table. */
#include "backend/cpu/kernels/simd.h"

static float dot(const float *a, const float *b, int count)
{
    vfloat sums[4] = {0};
    int i = 0;
    for (; i + 4 * LANES <= count; i += 4 * LANES)
        UNROLLED_FOR (int v = 0; v < 4; v++)
            sums[v] = fmadd(load(a + i + v * LANES), load(b + i + v * LANES), sums[v]);
    vfloat sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    for (; i < count; i += LANES)
        sum = fmadd(load_some(a + i, count - i), load_some(b + i, count - i), sum);
    return sum_lanes(sum);
}

static float add_up(const float *values, int count)
{
    vfloat sum = {0};
    for (int i = 0; i < count; i += LANES)
        sum += load_some(values + i, count - i);
    return sum_lanes(sum);
}

/* out = f(a, b, parameter), lane by lane. */
INLINE void map(vfloat (*f)(vfloat, vfloat, vfloat), float *out, const float *a, const float *b, float parameter,
                int count)
{
    int i = 0;
    for (; i + LANES <= count; i += LANES)
        store(out + i, f(load(a + i), load(b + i), splat(parameter)));
    if (i < count)
        store_some(out + i, f(load_some(a + i, count - i), load_some(b + i, count - i), splat(parameter)), count - i);
}

#define LANEWISE(name, formula)                                                                                        \
    INLINE vfloat name(vfloat a, __attribute__((unused)) vfloat b, __attribute__((unused)) vfloat parameter)           \
    {                                                                                                                  \
        return formula;                                                                                                \
    }

INLINE vfloat times_sigmoid(vfloat factor, vfloat x)
{
    return factor / (1 + exponential(-x));
}

/* The quotient loses its digits near zero, where three terms of the series do better. */
INLINE vfloat hyperbolic_tangent(vfloat x)
{
    vfloat square = x * x, series = x * fmadd(square, fmadd(square, splat(2.0f / 15), splat(-1.0f / 3)), splat(1));
    return choose(square < 0.02f, series, 1 - 2 / (1 + exponential(x + x)));
}

INLINE vfloat clamped_glu(vfloat gate, vfloat up)
{
    gate = smaller(splat(7), gate);
    return times_sigmoid(gate, 1.702f * gate) * (smaller(splat(7), larger(splat(-7), up)) + 1);
}

INLINE vfloat capped_glu(vfloat gate, vfloat up)
{
    gate = smaller(splat(10), gate);
    return times_sigmoid(gate, gate) * smaller(splat(10), larger(splat(-10), up));
}

INLINE vfloat gelu(vfloat x)
{
    return times_sigmoid(x, 1.59576912f * x * fmadd(0.044715f * x, x, splat(1)));
}

LANEWISE(shifted, a + parameter)
LANEWISE(at_least, choose(a < parameter, parameter, a))
LANEWISE(at_most, choose(a > parameter, parameter, a))
LANEWISE(gelu_alone, gelu(a))
LANEWISE(scaled, (a * parameter))
LANEWISE(scaled_with_gain, (a * parameter * b))
LANEWISE(with_scaled_added, fmadd(b, parameter, a))
LANEWISE(silu_gated, times_sigmoid(a, a) * b)
LANEWISE(gelu_gated, gelu(a) * b)
LANEWISE(clamp_gated, clamped_glu(a, b))
LANEWISE(cap_gated, capped_glu(a, b))
LANEWISE(sigmoid_gated, times_sigmoid(a, b))
LANEWISE(capped, hyperbolic_tangent(a / parameter) * parameter)
LANEWISE(shifted_exponential, exponential(a - parameter))

static void scale(float *out, const float *in, float factor, const float *gain, int count)
{
    if (gain)
        map(scaled_with_gain, out, in, gain, factor, count);
    else
        map(scaled, out, in, in, factor, count);
}

static void add_scaled(float *out, const float *base, const float *in, float factor, int count)
{
    map(with_scaled_added, out, base, in, factor, count);
}

static void apply_glu(glu kind, float *out, const float *gate, const float *up, int count)
{
    if (kind == GLU_SILU)
        map(silu_gated, out, gate, up, 0, count);
    else if (kind == GLU_GELU)
        map(gelu_gated, out, gate, up, 0, count);
    else if (kind == GLU_CLAMPED)
        map(clamp_gated, out, gate, up, 0, count);
    else
        map(cap_gated, out, gate, up, 0, count);
}

static void apply_gate(float *values, const float *gate, int count)
{
    map(sigmoid_gated, values, values, gate, 0, count);
}

static void apply_silu(float *values, int count)
{
    apply_gate(values, values, count);
}

static void apply_gelu(float *values, int count)
{
    map(gelu_alone, values, values, values, 0, count);
}

static void apply_shift(float *out, const float *in, float addend, int count)
{
    map(shifted, out, in, in, addend, count);
}

static void apply_clamp(float *values, float least, float most, int count)
{
    map(at_least, values, values, values, least, count);
    map(at_most, values, values, values, most, count);
}

static void apply_soft_cap(float *values, float cap, int count)
{
    map(capped, values, values, values, cap, count);
}

static void apply_exp(float *values, float shift, int count)
{
    map(shifted_exponential, values, values, values, shift, count);
}

static void to_halves(const float *in, void *out, size_t count)
{
    for (size_t i = 0; i < count; i += LANES)
        store_halves((uint16_t *)out + i, load(in + i));
}

static void turn(float *values, const float *cosines, const float *sines, int pairs, bool adjacent)
{
    for (int i = 0; adjacent && i < 2 * pairs; i += LANES) {
        int count = 2 * pairs - i;
        vfloat x = load_some(values + i, count);
        vfloat other = choose((lane_numbers() & 1) == 0, odd_lanes(x), even_lanes(x));
        store_some(values + i, fmadd(x, load_some(cosines + i, count), other * load_some(sines + i, count)), count);
    }
    for (int i = 0; !adjacent && i < pairs; i += LANES) {
        int count = pairs - i;
        vfloat a = load_some(values + i, count), b = load_some(values + pairs + i, count);
        vfloat cosine = load_some(cosines + i, count), sine = load_some(sines + i, count);
        store_some(values + i, fmadd(a, cosine, b * sine), count);
        store_some(values + pairs + i, fmadd(b, cosine, -a * sine), count);
    }
}

static void convolve(float *out, const float *const *in, const float *taps, size_t tap_stride, int tap_count, int count)
{
    int i = 0;
    for (; i + 2 * LANES <= count; i += 2 * LANES) {
        vfloat sums[2] = {0};
        for (int t = 0; t < tap_count; t++)
            UNROLLED_FOR (int v = 0; v < 2; v++)
                sums[v] =
                    fmadd(load(taps + (size_t)t * tap_stride + i + v * LANES), load(in[t] + i + v * LANES), sums[v]);
        store(out + i, sums[0]);
        store(out + i + LANES, sums[1]);
    }
    for (; i < count; i++) {
        out[i] = 0;
        for (int t = 0; t < tap_count; t++)
            out[i] += taps[(size_t)t * tap_stride + (size_t)i] * in[t][i];
    }
}

static void blend(float *out, const float *const *in, const float *shares, int share_count, int count)
{
    int i = 0;
    for (; i + 4 * LANES <= count; i += 4 * LANES) {
        vfloat sums[4] = {0};
        for (int t = 0; t < share_count; t++)
            UNROLLED_FOR (int v = 0; v < 4; v++)
                sums[v] = fmadd(load(in[t] + i + v * LANES), splat(shares[t]), sums[v]);
        UNROLLED_FOR (int v = 0; v < 4; v++)
            store(out + i + v * LANES, sums[v]);
    }
    for (; i < count; i += LANES) {
        vfloat sum = {0};
        for (int t = 0; t < share_count; t++)
            sum = fmadd(load_some(in[t] + i, count - i), splat(shares[t]), sum);
        store_some(out + i, sum, count - i);
    }
}

static void add_to_pool(const pooling *p, const float *values, const float *scores)
{
    for (int i = 0; i < p->count; i += LANES) {
        vfloat before = load(p->peaks + i), score = load(scores + i), peak = larger(before, score);
        vfloat keep = exponential(before - peak), share = exponential(score - peak);
        store(p->sums + i, fmadd(load(values + i), share, load(p->sums + i) * keep));
        store(p->totals + i, fmadd(load(p->totals + i), keep, share));
        store(p->peaks + i, peak);
    }
}

void IN_VARIANT(kernels)(kernels *k)
{
    *k = (kernels){.dot = dot,
                   .sum = add_up,
                   .scale = scale,
                   .add_scaled = add_scaled,
                   .glu = apply_glu,
                   .gate = apply_gate,
                   .silu = apply_silu,
                   .gelu = apply_gelu,
                   .shift = apply_shift,
                   .clamp = apply_clamp,
                   .soft_cap = apply_soft_cap,
                   .exp = apply_exp,
                   .to_halves = to_halves,
                   .turn = turn,
                   .convolve = convolve,
                   .blend = blend,
                   .pool = add_to_pool};
    IN_VARIANT(install_blocks)(k);
    IN_VARIANT(install_floats)(k);
    IN_VARIANT(install_attention)(k);
    IN_VARIANT(install_rating)(k);
    IN_VARIANT(install_state)(k);
}
