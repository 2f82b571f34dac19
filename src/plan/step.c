/* What each kind of step reads. */
#include "plan/plan.h"

#include <stdio.h>
#include <string.h>

const char *step_name(step_kind kind)
{
    static const char *const names[STEP_KIND_COUNT] = {
        [STEP_EMBED] = "embed",
        [STEP_PROJECT] = "project",
        [STEP_COMBINE] = "combine",
        [STEP_GATHER] = "gather",
        [STEP_ROUTE] = "route",
        [STEP_EXPERTS] = "experts",
        [STEP_ATTEND] = "attend",
        [STEP_DELTA] = "delta",
        [STEP_SHORT_CONV] = "short_conv",
        [STEP_JOIN] = "join",
        [STEP_MERGE] = "merge",
        [STEP_SPREAD] = "spread",
        [STEP_LOOKUP] = "lookup",
        [STEP_INJECT] = "inject",
        [STEP_COMPRESS] = "compress",
        [STEP_SELECT] = "select",
        [STEP_SPARSE_ATTEND] = "sparse_attend",
        [STEP_ADJUST] = "adjust",
    };
    return names[kind];
}

static step_parts attention_slots(const sparse_attend_step *sparse)
{
    const attend_step *a = &sparse->attend;
    return (step_parts){
        .values = {a->q, a->k, a->v, sparse->chosen},
        .weights = {a->q_norm.gain, a->k_norm.gain, a->v_norm.gain, a->rope.frequencies, a->sinks, a->rope_axes},
        .caches = {a->cache, sparse->summary}};
}

/* With gaps for whatever is off. */
static step_parts list_slots(const step *s)
{
    switch (s->kind) {
    case STEP_EMBED:
        return (step_parts){.values = {s->embed.given}, .weights = {s->embed.table}};
    case STEP_PROJECT: {
        const project_step *p = &s->project;
        step_parts parts = {.values = {p->in, p->up, p->add}, .weights = {p->norm.gain}};
        for (int i = 0; i < MAX_MATRICES; i++) {
            parts.weights[1 + i] = p->w[i];
            parts.weights[1 + MAX_MATRICES + i] = p->bias[i];
        }
        return parts;
    }
    case STEP_COMBINE: {
        const combine_step *c = &s->combine;
        return (step_parts){.values = {c->a, c->b}, .weights = {c->a_norm.gain, c->b_norm.gain}};
    }
    case STEP_ADJUST:
        return (step_parts){.values = {s->adjust.in, s->adjust.add}, .weights = {s->adjust.gain, s->adjust.bias}};
    case STEP_GATHER:
        return (step_parts){.values = {s->gather.in}};
    case STEP_ROUTE: {
        const route_step *r = &s->route;
        return (step_parts){
            .values = {r->in},
            .weights = {r->norm.gain, r->router, r->bias, r->choice_bias, r->expert_scale, r->by_token}};
    }
    case STEP_EXPERTS: {
        const experts_step *e = &s->experts;
        return (step_parts){.values = {e->in, e->routes, e->add},
                            .weights = {e->norm.gain, e->routed.gate, e->routed.up, e->routed.down, e->routed.gate_bias,
                                        e->routed.up_bias, e->routed.down_bias, e->shared.gate, e->shared.up,
                                        e->shared.down, e->shared_gate}};
    }
    case STEP_ATTEND:
        return attention_slots(&(sparse_attend_step){s->attend});
    case STEP_SPARSE_ATTEND:
        return attention_slots(&s->sparse_attend);
    case STEP_DELTA: {
        const delta_step *d = &s->delta;
        return (step_parts){.values = {d->qkv, d->gate, d->alpha, d->beta},
                            .weights = {d->taps, d->decay, d->alpha_bias, d->norm.gain},
                            .caches = {d->ring, d->state}};
    }
    case STEP_SHORT_CONV: {
        const short_conv_step *c = &s->short_conv;
        return (step_parts){.values = {c->in}, .weights = {c->taps}, .caches = {c->ring}};
    }
    case STEP_JOIN: {
        const join_step *j = &s->join;
        return (step_parts){.values = {j->in, j->state},
                            .weights = {j->norm.gain, j->state_norms[0].gain, j->state_norms[1].gain},
                            .caches = {j->ring}};
    }
    case STEP_MERGE: {
        const merge_step *m = &s->merge;
        return (step_parts){.values = {m->in, m->mix.logits}, .weights = {m->mix.scales, m->mix.biases, m->gates}};
    }
    case STEP_SPREAD: {
        const spread_step *p = &s->spread;
        step_parts parts = {.values = {p->update, p->mix.logits},
                            .weights = {p->mix.scales, p->mix.biases, p->norm.gain}};
        for (int i = 0; i < MAX_STREAMS; i++)
            parts.values[2 + i] = p->in[i];
        return parts;
    }
    case STEP_LOOKUP:
        return (step_parts){.weights = {s->lookup.table, s->lookup.bias}, .caches = {s->lookup.ring}};
    case STEP_INJECT: {
        const inject_step *j = &s->inject;
        return (step_parts){.values = {j->in, j->keys, j->update},
                            .weights = {j->in_norm.gain, j->key_norm.gain, j->update_norm.gain, j->taps},
                            .caches = {j->ring}};
    }
    case STEP_COMPRESS: {
        const compress_step *c = &s->compress;
        return (step_parts){.values = {c->in, c->gate},
                            .weights = {c->in_norm.gain, c->in_bias, c->gate_bias, c->norm.gain, c->rope.frequencies},
                            .caches = {c->ring, c->cache}};
    }
    case STEP_SELECT: {
        const select_step *c = &s->select;
        return (step_parts){
            .values = {c->q, c->shares}, .weights = {c->q_norm.gain, c->rope.frequencies}, .caches = {c->cache}};
    }
    case STEP_KIND_COUNT:
        break;
    }
    return (step_parts){0};
}

step_parts step_list_parts(const step *s)
{
    step_parts slots = list_slots(s);
    step_parts parts = {0};
    for (int i = 0; i < MAX_STEP_PARTS; i++) {
        if (slots.values[i].id)
            parts.values[parts.value_count++] = slots.values[i];
        if (slots.weights[i])
            parts.weights[parts.weight_count++] = slots.weights[i];
    }
    for (size_t i = 0; i < COUNT_OF(slots.caches); i++)
        if (slots.caches[i])
            parts.caches[parts.cache_count++] = slots.caches[i];
    return parts;
}

static size_t bytes_read(const step *s, const weight *w)
{
    if (s->kind == STEP_EMBED || (s->kind == STEP_ROUTE && w == s->route.by_token))
        return weight_line_bytes(w);
    if (s->kind == STEP_LOOKUP && w == s->lookup.table)
        return weight_line_bytes(w) * (size_t)(s->out.width / w->inputs);
    if (s->kind != STEP_EXPERTS)
        return weight_bytes(w);
    const expert_set *set = &s->experts.routed;
    bool routed = w == set->gate || w == set->up || w == set->down || w == set->gate_bias || w == set->up_bias ||
                  w == set->down_bias;
    size_t used = (size_t)s->experts.routes.width / 2;
    return routed ? weight_bytes(w) / (size_t)set->gate->matrices * used : weight_bytes(w);
}

size_t step_weight_bytes(const step *s)
{
    step_parts parts = step_list_parts(s);
    size_t total = 0;
    for (int i = 0; i < parts.weight_count; i++)
        total += bytes_read(s, parts.weights[i]);
    return total;
}

static unsigned glu_ability(glu kind)
{
    return kind == GLU_CAPPED ? ABILITY_CAPPED_GLU : 0;
}

unsigned step_abilities(const step *s)
{
    switch (s->kind) {
    case STEP_PROJECT:
        return glu_ability(s->project.glu);
    case STEP_COMBINE:
        return glu_ability(s->combine.glu);
    case STEP_EXPERTS:
        return glu_ability(s->experts.glu);
    case STEP_ROUTE:
        return s->route.by_token || s->route.score == SCORE_ROOT_SOFTPLUS ? ABILITY_HASH_ROUTES : 0;
    case STEP_DELTA: {
        const delta_step *d = &s->delta;
        return d->sigmoid_gate || d->decay_floor != 0 || d->alpha.width != d->state->heads ? ABILITY_KDA : 0;
    }
    case STEP_MERGE:
    case STEP_SPREAD:
    case STEP_INJECT:
        return ABILITY_STREAMS;
    case STEP_LOOKUP:
        return ABILITY_LOOKUP;
    case STEP_COMPRESS:
    case STEP_SELECT:
    case STEP_SPARSE_ATTEND:
        return ABILITY_SPARSE;
    case STEP_EMBED:
        return s->embed.given.id ? ABILITY_IMAGES : 0;
    case STEP_GATHER:
        return s->gather.pooled ? ABILITY_IMAGES : 0;
    case STEP_ATTEND:
        return s->attend.sees_ahead || s->attend.rope_axes || s->attend.cache->rewritten ? ABILITY_IMAGES : 0;
    case STEP_ADJUST:
        return ABILITY_IMAGES;
    default:
        return 0;
    }
}

void name_abilities(unsigned abilities, char names[ABILITY_NAMES_BYTES])
{
    static const char *const by_bit[] = {
        "the capped GLU", "hashed or softplus routing", "KDA's gates", "residual streams",
        "n-gram tables",  "sparse attention",           "images"};
    _Static_assert((1 << COUNT_OF(by_bit)) - 1 == ALL_ABILITIES, "each has a name");
    *names = 0;
    for (size_t bit = 0; bit < COUNT_OF(by_bit); bit++) {
        size_t length = strlen(names);
        if (abilities >> bit & 1)
            snprintf(names + length, ABILITY_NAMES_BYTES - length, "%s%s", length ? ", " : "", by_bit[bit]);
    }
}
