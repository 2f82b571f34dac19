/* Llama, and all that is stored under its name: SmolLM2, Mistral, Mixtral. */
#include "model/families.h"

void llama_build(loader *l)
{
    attention a = attention_load(l, (rope_style){.adjacent = true});
    a.window = attention_window(l);
    layers_plain_decoder(l, &a);
}
