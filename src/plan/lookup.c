#include "plan/lookup.h"

const void *lookup_find(const lookup_step *l, int j, uint64_t hash)
{
    const weight *w = l->table;
    int line = l->firsts[j] + (int)(hash % (uint64_t)l->counts[j]);
    if (!w->shards)
        return weight_line(w, 0, line);
    return (const char *)w->shards[line / w->shard_lines] + (size_t)(line % w->shard_lines) * weight_line_bytes(w);
}

void lookup_decode(const lookup_step *l, int j, const void *line, float *out)
{
    const weight *w = l->table;
    const float *bias = l->bias ? weight_line(l->bias, 0, j) : NULL;
    quant_describe(w->type)->decode(line, out, (size_t)w->inputs);
    for (int i = 0; w->scales && i < w->inputs; i++)
        out[i] *= w->scales[0];
    for (int i = 0; bias && i < w->inputs; i++)
        out[i] += bias[i];
}
