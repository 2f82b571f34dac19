/* What this computer offers this process: instruction sets, cores and memory. Any thread may call. */
#pragma once

#include "base/common.h"

typedef enum machine_instructions {
    MACHINE_PLAIN,
    MACHINE_AVX2,        /* with FMA and F16C */
    MACHINE_AVX_VNNI,    /* with AVX2 */
    MACHINE_AVX512,      /* F, BW, DQ and VL, with AVX2 */
    MACHINE_AVX512_VNNI, /* with AVX512 */
    MACHINE_NEON_DOT,    /* Armv8.2 with dot products */
} machine_instructions;

/* Whether both the processor and the operating system support them. */
bool machine_runs(machine_instructions set);

/* Whether a core reads memory faster as one stream than as several at once. Of those measured, only Zen 5 does. */
bool machine_prefers_one_stream(void);

void machine_cpu_name(char *name, size_t capacity);

/* "Linux 6.1.0 x86_64": nothing that names the host or its user. */
void machine_system_name(char *name, size_t capacity);

/* Makes this thread round results that would be subnormal to zero, since they are very slow on x86.
 * Returns the setting that it had. Does nothing on other processors. */
bool machine_flush_subnormals(bool flush);

typedef struct machine_resources {
    int cores; /* physical ones that the affinity mask allows, and no more than a container's quota; at least 1 */
    size_t total_bytes, available_bytes; /* within a container's limit; page cache counts as available */
    int first_cpu;                       /* that the affinity mask allows; 0 on Windows */
} machine_resources;

/* Linux reads /proc and /sys under the folder `root`, which is "" for this computer. On Windows a container is a job
 * object, and no more is available than may still be committed. */
machine_resources machine_survey(const char *root);

typedef enum machine_pages {
    PAGES_SPARSE,  /* for memory that may stay mostly unused: it is taken a small page at a time, when touched */
    PAGES_GROWING, /* the same, where use grows from a few places: it is taken a huge page at a time */
    PAGES_HUGE,    /* for memory that is used whole: huge pages where the system has them */
} machine_pages;

/* Zeroed memory straight from the system, aligned to a page, or NULL. The size is not 0.
 * Windows counts all of it against the commit limit at once, and gives small pages. */
void *machine_allocate(size_t byte_count, machine_pages pages);

/* Takes the size that was asked for. Accepts NULL. */
void machine_free(void *memory, size_t byte_count);

/* Gives the system the pages that `free` has left between blocks in use, where the C library keeps them. */
void machine_trim_heap(void);
