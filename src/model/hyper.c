#include "model/hyper.h"

enum { MAX_ROUNDS = 1000 };

hyper_streams hyper_begin(loader *l, value x)
{
    hyper_streams s = {.count = load_count(l, "hyper_connection.count", MAX_STREAMS)};
    s.rounds = load_count(l, "hyper_connection.sinkhorn_iterations", MAX_ROUNDS);
    s.mix.epsilon = load_number(l, "hyper_connection.epsilon", 0);
    s.all = plan_spread(l->plan, &(spread_step){.update = x, .streams = s.count});
    return s;
}

static value hyper_stream(loader *l, const hyper_streams *s, int index)
{
    int width = s->all.width / s->count;
    return plan_slice(l->plan, s->all, index * width, width);
}

/* With all three runs of logits, or only those for `merge`. */
static stream_mix load_mix(loader *l, const hyper_streams *s, value in, const char *site, bool whole)
{
    int width = whole ? s->count * (s->count + 2) : s->count;
    project_step project = {
        .in = in, .norm = {l->epsilon}, .w = {load_matrix(l, loader_name("%s_fn.weight", site).text, in.width, width)}};
    stream_mix mix = {.logits = plan_project(l->plan, &project), .epsilon = s->mix.epsilon};
    mix.scales = load_floats(l, loader_name("%s_scale.weight", site).text, whole ? 3 : 1, 1);
    mix.biases = load_floats(l, loader_name("%s_base.weight", site).text, width, 1);
    return mix;
}

value hyper_enter(loader *l, hyper_streams *s, const char *site)
{
    s->mix = load_mix(l, s, s->all, site, true);
    return plan_merge(l->plan, &(merge_step){.in = s->all, .streams = s->count, .mix = s->mix});
}

void hyper_leave(loader *l, hyper_streams *s, value update)
{
    spread_step args = {.update = update, .streams = s->count, .mix = s->mix, .rounds = s->rounds};
    for (int i = 0; i < s->count; i++)
        args.in[i] = hyper_stream(l, s, i);
    s->all = plan_spread(l->plan, &args);
}

value hyper_end(loader *l, const hyper_streams *s, const char *site)
{
    merge_step args = {.in = plan_gather(l->plan, s->all), .streams = s->count};
    args.mix = load_mix(l, s, args.in, site, false);
    return plan_merge(l->plan, &args);
}
