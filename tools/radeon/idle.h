/* A driver without a card can compile, but has no memory and cannot run. idle.c stands in for vulkan/lists.c and
 * upload.c, and names each new pipeline on stderr, after whatever the driver says of it there. */
#pragma once

/* From now on buffers take the host's memory, nearly all of which is never touched. */
void idle_begin(void);
