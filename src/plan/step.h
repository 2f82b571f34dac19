/* The steps that models are written in. A zero field means "off": no weight, no value, a scale of 1.
 * backend/reference/ runs each in plain C and is the specification.
 *
 * Matrices and embedding tables have any type. Every other weight (norms, biases, taps, sinks) is F32.
 * A trellis type is not for tables, routers or grouped matrices. Both matrices of a GLU, and all three of an expert
 * set, are of trellis types, which may differ, or none is. */
#pragma once

#include "plan/cache.h"
#include "plan/glu.h"
#include "plan/weight.h"

/* Columns [offset, offset + width) of the floats that one step writes for each row. */
typedef struct value {
    int id; /* 0 for none */
    int offset, width;
} value;

/* x * gain / sqrt(mean(x * x) + epsilon). Off if epsilon is 0. Without a gain it spans its whole operand. */
typedef struct norm {
    float epsilon;
    const weight *gain;
} norm;

/* out = scale * table[token] */
typedef struct embed_step {
    const weight *table;
    float scale;
} embed_step;

enum { MAX_MATRICES = 4 };

/* y = w[i] * norm(in) + bias[i] for each matrix, side by side; then, in this order: GLU, scale, soft cap, add.
 * With a GLU, w[0] gives the gate, and w[1] or else the value `up` gives the other factor.
 *
 * If w[0] has several matrices it is the only weight and every option is off. `in` is cut into as many equal groups,
 * and each gives its matrix times its first `inputs` values, followed by its remaining values unchanged. */
typedef struct project_step {
    value in;
    norm norm; /* a gain has the width of `in` */
    const weight *w[MAX_MATRICES];
    const weight *bias[MAX_MATRICES];
    glu glu;
    value up;
    float scale;
    float soft_cap; /* y = cap * tanh(y / cap) */
    value add;
} project_step;

/* out = scale * (a_norm(a) + b_norm(b)). A gain narrower than its operand norms each run of that width by itself.
 * With `multiply` there are no norms, and out = scale * a * b, or scale * glu(a, b) where `a` is the gate. */
typedef struct combine_step {
    value a, b;
    norm a_norm, b_norm;
    float scale;
    bool multiply;
    glu glu;
} combine_step;

/* Keeps the batch's wanted rows. Steps that use the result run on those rows alone, and keep no cache. */
typedef struct gather_step {
    value in;
} gather_step;

enum { MAX_EXPERTS = 1024, MAX_USED = 16 };

typedef enum route_score { SCORE_SOFTMAX, SCORE_SIGMOID } route_score;

/* logits = logit_scale * router * norm(in) + bias, and s = score(logits). The `used` experts with the largest
 * s + choice_bias are chosen, largest first and equal ones by rising id. With groups, only the `groups_used` best of
 * `groups` equal runs of experts take part; a group is rated by the sum of its two largest s + choice_bias if
 * the score is a sigmoid, else by its largest.
 * Each weight is s, divided by the sum of the chosen s (plus 1e-20) if `renormalize`, times scale * expert_scale[id].
 * The result has `used` ids, as floats, and then their weights. Ids are valid and distinct even for NaN inputs. */
typedef struct route_step {
    value in;
    norm norm;
    const weight *router, *bias, *choice_bias, *expert_scale;
    float logit_scale;
    route_score score;
    int used, groups, groups_used;
    bool renormalize;
    float scale;
} route_step;

/* E(u) = down * glu(gate * u + gate_bias, up * u + up_bias) + down_bias. Line e of a bias belongs to expert e. */
typedef struct expert_set {
    const weight *gate, *up, *down;
    const weight *gate_bias, *up_bias, *down_bias;
} expert_set;

/* With u = norm(in): out = scale * (sum of weight * E(u) in routing order + sigmoid(shared_gate . u) * shared(u)) +
 * add. Kernels find each routed expert through a table of addresses, and read it in the file's layout. */
typedef struct experts_step {
    value in;
    norm norm;
    value routes;
    expert_set routed;
    expert_set shared;         /* optional, with its own types and width, and no biases */
    const weight *shared_gate; /* a vector; without it the shared expert has a weight of 1 */
    glu glu;
    float scale;
    value add;
} experts_step;

/* With n frequencies, turns n pairs among values [offset, offset + 2n) of a head: pair m by position * frequencies[m],
 * the product taken exactly. (a, b) becomes magnitude * (a cos - b sin, a sin + b cos). */
typedef struct rope {
    const weight *frequencies;
    int offset;
    bool adjacent; /* pair m is (2m, 2m + 1), not (m, m + n) */
    float magnitude;
} rope;

/* For every row and cache head, stores rope(k_norm(k)) and v_norm(v) in the row's cell. Then, for every query head,
 * out = softmax(scale * rope(q_norm(q)) . keys) * values over the visible cells, as the cache's types hold them.
 * Query head h reads cache head h / (heads / cache heads). Norms act on each head; a gain narrower than a head
 * norms that many leading values and leaves the rest. Without `k`, an earlier step has filled the cache.
 * Without `q` and `heads` the step only stores, and its result is not written. */
typedef struct attend_step {
    value q, k, v; /* no `v` if the cache has value_in_key */
    int heads;
    bool gated; /* each head of `q` is followed by value_size more values, whose sigmoid multiplies its output */
    norm q_norm, k_norm, v_norm;
    rope rope;
    float scale;
    const weight *sinks; /* for each head, a score that joins the softmax and has no value */
    const cache *cache;
} attend_step;

/* The gated delta rule. `qkv` holds key_heads queries, as many keys, and a value for each head of the state.
 *   c = silu(causal convolution of qkv); the last tap meets the newest row
 *   k = c_k / sqrt(|c_k|^2 + 1e-6);  q = c_q / sqrt(|c_q|^2 + 1e-6) / sqrt(key_size);  head j uses key j % key_heads
 *   S *= exp(decay[j] * softplus(alpha[j] + alpha_bias[j]));  d = sigmoid(beta[j]) * (c_v - S'k);  S += k d'
 *   out = norm(S'q) * silu(gate), the norm for each head */
typedef struct delta_step {
    value qkv, gate, alpha, beta;
    int key_heads;
    const weight *taps; /* a line for each channel */
    const weight *decay, *alpha_bias;
    norm norm;
    const cache *ring, *state;
} delta_step;

/* `in` is three equal runs b, c, z. out = c * (causal convolution of b * z); the last tap meets the newest row. */
typedef struct short_conv_step {
    value in;
    const weight *taps; /* a line for each channel */
    const cache *ring;
} short_conv_step;

/* The input of an MTP block. Keeps state_norms[1](state_norms[0](state)) in a ring of two taps, as the row's line.
 * out = norm(in), followed by the line of the index before the row's, which is zeros at index 0.
 * Without `state` nothing is kept, and each span has one row. */
typedef struct join_step {
    value in, state; /* of one width */
    norm norm, state_norms[2];
    const cache *ring;
} join_step;

typedef enum step_kind {
    STEP_EMBED,
    STEP_PROJECT,
    STEP_COMBINE,
    STEP_GATHER,
    STEP_ROUTE,
    STEP_EXPERTS,
    STEP_ATTEND,
    STEP_DELTA,
    STEP_SHORT_CONV,
    STEP_JOIN,
    STEP_KIND_COUNT,
} step_kind;

/* The builder has checked every shape, and replaced each zero scale and magnitude by 1. */
typedef struct step {
    step_kind kind;
    int layer;        /* -1 before the first layer, the layer count after the last */
    bool wanted_only; /* `out` has the wanted rows, not all; the step is skipped when there are none */
    value out;        /* a whole value, which no other step of the same run writes */
    union {
        embed_step embed;
        project_step project;
        combine_step combine;
        gather_step gather;
        route_step route;
        experts_step experts;
        attend_step attend;
        delta_step delta;
        short_conv_step short_conv;
        join_step join;
    };
} step;
