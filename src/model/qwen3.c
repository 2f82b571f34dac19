/* Qwen3, dense or with experts: a plain decoder that norms each head's query and key. */
#include "model/families.h"

void qwen3_build(loader *l)
{
    attention a = attention_load(l, (rope_style){0});
    a.head_norms = true;
    layers_plain_decoder(l, &a);
}
