/* A program whose routed experts come from an expert_source. The device never waits for the host: a run is cut after
 * each router, and between the two segments the host reads the routes, copies the experts that are absent into
 * *guest* slots or leaves them to the CPU, and writes the layer's table. */
#pragma once

#include "backend/shader/program.h"

/* For the slots of a program, with banks left for its guests. */
size_t tiers_most_bytes(const device_traits *traits);

/* After the layers are listed. Gives each the same banks. */
bool tiers_lay_out(program *p, error *err);
bool tiers_attach(program *p, progress report, error *err);
void tiers_detach(program *p); /* also after a failure */

/* Around the dispatches of an experts step. */
void tiers_record_question(dispatcher *d, const step *s);
void tiers_record_cpu_sum(dispatcher *d, const step *s);

/* Submits a run's segments, does the host's part between them, and waits. */
bool tiers_play(program *p, const segment *segments, size_t count, const run_shape *shape, error *err);
