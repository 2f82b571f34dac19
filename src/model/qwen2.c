/* Qwen2 and Qwen2.5: a plain decoder with biases on queries, keys and values. */
#include "model/families.h"

void qwen2_build(loader *l)
{
    attention a = attention_load(l, (rope_style){0});
    layers_plain_decoder(l, &a);
}
