/* The little that the shader backend needs from a graphics API. vulkan/ and d3d12/ implement it. There are no
 * pointers to device memory: a place is a buffer and an offset.
 *
 * A device keeps its first failure and does nothing after it; device_is_well reports it. */
#pragma once

#include "plan/backend.h"

enum {
    SLOTS = 12,                 /* ranges that one dispatch binds by number */
    MOST_BANKS = 16,            /* ranges in its one indexed array */
    MOST_CONSTANTS = 16,        /* specialization constants */
    FIRST_FIXED_CONSTANT = 100, /* of those that shaders/common.glsl declares */
    MOST_ARGS_BYTES = 128,      /* push constants */
    RANGE_ALIGNMENT = 256,
    MOST_GRID_SIDE = 65535,
};

/* What a device may lack. shaders/common.glsl says what each allows. */
typedef enum shader_feature {
    FEATURE_SUBGROUPS = 1,
    FEATURE_DOT = 2,
    FEATURE_HALF = 4,
    FEATURE_MATRIX = 8, /* only together with subgroups and half */
} shader_feature;

typedef struct device_traits {
    unsigned features;
    int subgroup, least_subgroup, most_subgroup; /* the usual size, and those that can be asked for; else all 1 */
    int matrix_m, matrix_n, matrix_k;            /* f16 by f16 into f32, in subgroups of the usual size */
    int most_threads, shared_bytes;              /* of a workgroup: at least 256 and 16384 */
    size_t most_range_bytes;                     /* below 2^31, so that an int holds any offset */
    size_t most_buffer_bytes;
    size_t import_alignment; /* of host memory that can become a buffer; 0 if none can */
    bool has_clock, is_software;
    bool compiles_slowly; /* seconds for a pipeline, so that tuning would run out of time before it had timed one */
    const char *advice;   /* for the user, on why the device is slower than it could be; or NULL */
    char identity[64];    /* of the chip and its driver, fit for a file name */
} device_traits;

/* One source file of shaders/, as the build embeds it: once for each set of features that it lists. */
typedef struct shader_build {
    unsigned features;
    const uint32_t *code; /* SPIR-V, or the text of HLSL */
    size_t code_bytes;
} shader_build;

typedef struct shader {
    const char *name;
    const shader_build *builds; /* the plainest first */
    int build_count;
} shader;

typedef struct device device;
typedef struct buffer buffer;

/* Part of a buffer, from a multiple of RANGE_ALIGNMENT. With no bytes it means "none". */
typedef struct range {
    buffer *buffer;
    size_t at, bytes;
} range;

int device_list(device_info *devices, int capacity, error *why);
unsigned device_features(int index);

/* `traits` has all the device's features, of which the `allowed` ones are turned on. */
device *device_open(int index, unsigned allowed, device_info *info, device_traits *traits, error *err);
void device_close(device *d); /* accepts NULL */
size_t device_free_bytes(device *d);
size_t device_excess_bytes(device *d); /* in use beyond the budget that the system grants at this moment */

/* Says that a thread on each core will make pipelines, and that these are not worth storing. */
void device_share(device *d);

typedef enum memory_kind {
    MEMORY_DEVICE, /* the host can reach it only where the two share their memory */
    MEMORY_HOST,
} memory_kind;

buffer *buffer_open(device *d, memory_kind kind, size_t byte_count, error *err);
buffer *buffer_import(device *d, void *memory, size_t byte_count, error *err);
void buffer_close(buffer *b);    /* accepts NULL */
uint8_t *buffer_data(buffer *b); /* NULL if the host cannot reach it */

/* A shader with all that its compiler must know. Has no padding, so that it can be compared and hashed as bytes. */
typedef struct pipeline_key {
    const shader *shader;
    const shader_build *build;
    int threads, subgroup; /* a subgroup of 1 leaves the size to the driver */
    int constants[MOST_CONSTANTS];
} pipeline_key;

typedef struct device_dispatch {
    pipeline_key pipeline; /* made on first use, and kept on disk */
    int grid[3];
    range slots[SLOTS], banks[MOST_BANKS];
    const void *args;
    size_t args_bytes;
} device_dispatch;

/* Commands that are recorded once and submitted any number of times, though not while they run. Within a list only a
 * barrier orders them. A list sees all that earlier lists and the host wrote, and the host all that a list wrote.
 *
 * A list that copies does nothing else, has no barrier, and does not both read and write one buffer. */
typedef struct command_list command_list;

/* The second only copies, beside the work of the first if the device can. To order two lists of different queues, wait
 * for one before submitting the other. */
typedef enum queue_kind { QUEUE_MAIN, QUEUE_COPIES, QUEUE_COUNT } queue_kind;

/* NULL if the device has failed; every call accepts that. */
command_list *list_open(device *d, queue_kind queue, int stamps);

void list_restart(command_list *list); /* one without dispatches or stamps: waits, and records anew */
void list_dispatch(command_list *list, const device_dispatch *what);
void list_copy(command_list *list, range to, range from); /* `from.bytes`, at any offsets */
void list_clear(command_list *list, range what);
void list_barrier(command_list *list);
void list_stamp(command_list *list, int index); /* notes when all before it has ended */
void list_end(command_list *list);
void list_submit(command_list *list);
void list_wait(command_list *list);  /* until its last submission has run */
void list_close(command_list *list); /* waits likewise */

/* After a list has run: the time from this stamp to the next. False if the device has no clock. */
bool list_read_stamp(command_list *list, int index, double *us);

bool device_is_well(device *d, error *err);

/* The next pipeline to be made brings this one with it, on another core. */
void device_expect_pipeline(device *d, const pipeline_key *key);

/* Stores the pipelines that are new since the last call. A failure only costs time later. */
void device_store_pipelines(device *d);
