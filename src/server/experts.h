/* What the server tells of experts in tiers: the map at /experts, lines for /metrics, and one for the log. */
#pragma once

#include "server/exchange.h"

/* Nothing if the model has no tiers or is not loaded. */
void experts_write_metrics(const service *s, bytes *out);

/* What the tiers of a held model have done since then, for all requests together. Nothing without tiers. */
void experts_log(const service *s, const hearth_expert_counts *since);
