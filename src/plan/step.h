/* The steps that models are written in. A zero field means "off": no weight, no value, a scale of 1.
 * backend/reference/ runs each in plain C and is the specification.
 *
 * Matrices and embedding tables have any type. Every other weight (norms, biases, taps, sinks, ids) is F32.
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

/* out = scale * table[token]; or, for a row that is marked as given, that row of `given` as it is. */
typedef struct embed_step {
    const weight *table;
    float scale;
    value given; /* may be of an earlier phase, which then had such a row */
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

typedef enum curve { CURVE_NONE, CURVE_GELU, CURVE_GELU_ERF } curve; /* the first is in the tanh form */

/* out = clamp(curve(gain * z + bias), least, most) + add. With an epsilon, z = x / sqrt(mean(x * x) + epsilon), where x
 * is `in`, less its mean if `centred`; without, z is `in`. */
typedef struct adjust_step {
    value in;
    float epsilon;
    bool centred;
    const weight *gain, *bias;
    curve curve;
    bool clamps;
    float least, most; /* may be infinite */
    value add;
} adjust_step;

enum { MAX_POOLED = 256 };

/* Keeps the batch's wanted rows. Steps that use the result run on those rows alone, and keep no cache.
 * With `pooled`, each gives that many rows of the batch, which end with it: side by side, or their `mean`. */
typedef struct gather_step {
    value in;
    int pooled;
    bool mean;
} gather_step;

enum { MAX_EXPERTS = 1024, MAX_USED = 16 };

typedef enum route_score { SCORE_SOFTMAX, SCORE_SIGMOID, SCORE_ROOT_SOFTPLUS } route_score;

/* logits = logit_scale * router * norm(in) + bias, and s = score(logits). The `used` experts with the largest
 * s + choice_bias are chosen, largest first and equal ones by rising id. With groups, only the `groups_used` best of
 * `groups` equal runs of experts take part; a group is rated by the sum of its two largest s + choice_bias if
 * the score is a sigmoid, else by its largest.
 * With `by_token`, the row's token decides instead: its line has the `used` ids, which are valid and distinct.
 * Each weight is s, divided by the sum of the chosen s (plus 1e-20) if `renormalize`, times scale * expert_scale[id].
 * The result has `used` ids, as floats, and then their weights. Ids are valid and distinct even for NaN inputs. */
typedef struct route_step {
    value in;
    norm norm;
    const weight *router, *bias, *choice_bias, *expert_scale, *by_token;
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

    /* Not for sparse_attend. */
    bool sees_ahead;         /* as far as each row says; a window still starts from the row's own index */
    const weight *rope_axes; /* for each pair: 0 turns it by the position, 1 or 2 by that and one of the row's shifts */
} attend_step;

/* The gated delta rule. `qkv` holds key_heads queries, as many keys, and a value for each head of the state.
 *   c = silu(causal convolution of qkv); the last tap meets the newest row
 *   k = c_k / sqrt(|c_k|^2 + 1e-6);  q = c_q / sqrt(|c_q|^2 + 1e-6) / sqrt(key_size);  head j uses key j % key_heads
 *   S *= exp(decay[j] * softplus(alpha[j] + alpha_bias[j]));  d = sigmoid(beta[j]) * (c_v - S'k);  S += k d'
 *   out = norm(S'q) * silu(gate), the norm for each head
 * `alpha` and its bias may instead have key_size values for each head, so that each line of S decays by itself. */
typedef struct delta_step {
    value qkv, gate, alpha, beta;
    int key_heads;
    const weight *taps; /* a line for each channel */
    const weight *decay, *alpha_bias;
    float decay_floor; /* negative: the exponent is decay_floor * sigmoid(-decay[j] * (alpha + alpha_bias)) */
    bool sigmoid_gate; /* in place of silu(gate) */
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

enum { MAX_STREAMS = 4 };

/* Hyper-connections keep several residual streams X_i. `merge` gives a block its input, and `spread` takes its output.
 * With n streams, `logits` has n values for `merge`, then n for the update, then n by n among the streams. Each of
 * these three runs is first multiplied by its entry of `scales`, and has its part of `biases` added. */
typedef struct stream_mix {
    value logits;
    const weight *scales, *biases;
    float epsilon;
} stream_mix;

/* `in` is `streams` equal runs X_i.
 *   with `gates`       out = mean of sigmoid(gates * silu(mix.logits))_i * X_i; the rest of `mix` is off
 *   else with `mix`    out = sum of (sigmoid(logit_i) + epsilon) * X_i; it needs only the first run of `mix`
 *   else               out = mean of X_i */
typedef struct merge_step {
    value in;
    int streams;
    stream_mix mix;
    const weight *gates;
} merge_step;

/* Gives the new streams Y_j side by side. With a norm they are followed by norm(Y_j), each normed by itself, with its
 * own part of a gain that spans them all.
 *   without `update`   Y_j = X_j
 *   without `mix`      Y_j = X_j + update, where `in` may be absent
 *   with n logits      Y_j = X_j + 2 sigmoid(logit_j) * update; the rest of `mix` is off
 *   with all of `mix`  Y_j = sum over i of M_ij X_i + 2 sigmoid(logit_j of the second run) * update
 * M_i is the softmax of line i of the third run, plus epsilon. Each column is divided by its sum plus epsilon; then,
 * `rounds` - 1 times, each line is and again each column (Sinkhorn). */
typedef struct spread_step {
    value in[MAX_STREAMS], update;
    int streams;
    stream_mix mix;
    int rounds;
    norm norm;
} spread_step;

enum { MAX_NGRAM = 4, MAX_LOOKUPS = 64 };

/* Hashed n-gram embeddings. The ring keeps tokens, in one channel, and its taps are the longest n. With t_0 the row's
 * token, t_a is that of `a` indices before it; or `boundary`, before index 0 and beyond an earlier boundary (a >= 1).
 * For n from 2, hash_n is the xor of t_a * multipliers[a] over a < n, as unsigned 64-bit numbers. Each n has `heads`
 * of the lookups in turn, and out has, side by side, table[firsts[j] + hash_n % counts[j]] + bias[j].
 * The table is larger than memory and stays in its file, so the step belongs on the CPU, at the start of a plan. */
typedef struct lookup_step {
    const weight *table, *bias; /* the table may have a scale and shards: plan/lookup.h reads it */
    int heads;
    int32_t boundary;
    uint64_t multipliers[MAX_NGRAM];
    const int32_t *firsts, *counts; /* live as long as the plan */
    const cache *ring;
} lookup_step;

/* Adds `update` to each of the streams X_i of `in`, as far as its run K_i of `keys` fits that stream. The norms act
 * on each stream, with gains that span them all.
 *   s = key_norm(K_i) . in_norm(X_i) / sqrt(width);  U_i = sigmoid(sign(s) * sqrt(max(|s|, 1e-6))) * update
 *   out = X + U + silu(causal convolution of update_norm(U))
 * The last tap meets the newest row, and the others are `dilation` rows apart. */
typedef struct inject_step {
    value in, keys, update;
    norm in_norm, key_norm, update_norm;
    const weight *taps; /* a line for each channel */
    int dilation;
    const cache *ring;
} inject_step;

/* Fills a cache that has a stride; its own result is not written. The ring keeps each row's `in` and `gate` as they
 * come. The row that ends a block stores rope(norm(pool)), turned by the position of the block's first row, where
 *   z = in_norm(in - its mean) + in_bias, or `in` itself without that norm
 *   g = gate + gate_bias[index % stride], or 0 without a gate
 *   pool = for each channel, the sum of z * softmax(g) over the block's rows.
 * If `in` is two keys wide, the pool takes the first halves of the block before, if any, and the second of its own.
 * The ring's taps are the rows that a pool takes. */
typedef struct compress_step {
    value in, gate;
    norm in_norm;
    const weight *in_bias, *gate_bias;
    norm norm;
    rope rope;
    const cache *ring, *cache;
} compress_step;

enum { MAX_SELECTED = 2048 };

/* Rates each visible block of a cache with a stride, by the sum over the heads of `q` of
 * shares[h] * max(0, rope(q_norm(q_h)) . key), with shares of 1 if there are none. Keeps the `count` best; of equal
 * ones the later. The result has their numbers as floats, rising, and then -1 for each that is lacking. They are
 * visible and distinct even for NaN inputs. */
typedef struct select_step {
    value q, shares;
    norm q_norm;
    rope rope;
    int count;
    const cache *cache;
} select_step;

/* `attend`, over other cells. `chosen` comes straight from a select step, and the builder sets `stride` to its cache's.
 *   with `summary`       those that `attend` sees, and that cache's: the chosen ones, or else all that are visible
 *   else with `chosen`   those of the chosen blocks of `stride` tokens, and the visible ones after the last whole block
 * No other cell is read. */
typedef struct sparse_attend_step {
    attend_step attend;
    value chosen;
    int stride;
    const cache *summary; /* has a stride, and cells like those of attend.cache but for their type */
    bool turns_back;      /* each head's output is turned by minus the row's position; RoPE's magnitude is 1 */
} sparse_attend_step;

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
    STEP_MERGE,
    STEP_SPREAD,
    STEP_LOOKUP,
    STEP_INJECT,
    STEP_COMPRESS,
    STEP_SELECT,
    STEP_SPARSE_ATTEND,
    STEP_ADJUST,
    STEP_KIND_COUNT,
} step_kind;

/* The builder has checked every shape, replaced each zero scale and magnitude by 1, and made unused clamps infinite. */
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
        merge_step merge;
        spread_step spread;
        lookup_step lookup;
        inject_step inject;
        compress_step compress;
        select_step select;
        sparse_attend_step sparse_attend;
        adjust_step adjust;
    };
} step;
