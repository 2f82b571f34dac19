/* Qwen's gated delta net. */
#pragma once

#include "model/layers.h"

/* Projects the normed `x`, and returns the step that would mix it. */
delta_step delta_net_prepare(loader *l, value x, norm input_norm);

/* Whether this layer has one. The others attend. */
bool delta_net_is_here(loader *l);
