#include "backend/cpu/cpu.h"

#include "backend/cpu/program.h"
#include "base/machine.h"
#include "base/thread.h"

#include <stdlib.h>
#include <string.h>

typedef struct variant {
    const char *name;
    machine_instructions needs;
    void (*fill)(kernels *k);
    void (*improve)(kernels *k); /* may be NULL */
} variant;

/* The best comes first. */
static const variant variants[] = {
#if defined(__x86_64__)
    {"avx512vnni", MACHINE_AVX512_VNNI, kernels_avx512, install_blocks_avx512vnni},
    {"avx512", MACHINE_AVX512, kernels_avx512},
    {"avxvnni", MACHINE_AVX_VNNI, kernels_avx2, install_blocks_avxvnni},
    {"avx2", MACHINE_AVX2, kernels_avx2},
#elif defined(__aarch64__)
    {"neon", MACHINE_NEON_DOT, kernels_neon},
#endif
    {"plain", MACHINE_PLAIN, kernels_plain},
};

/* Among those that this machine can run; NULL past the last. */
static const variant *usable_variant(int index)
{
    for (size_t i = 0; i < COUNT_OF(variants); i++)
        if (machine_runs(variants[i].needs) && index-- == 0)
            return &variants[i];
    return NULL;
}

static const char *name_variant(int device, int index)
{
    (void)device;
    const variant *v = usable_variant(index);
    return v ? v->name : NULL;
}

static const variant *find_variant(const char *name)
{
    const variant *v = usable_variant(0);
    for (int i = 1; v && name && strcmp(v->name, name) != 0; i++)
        v = usable_variant(i);
    return v;
}

static device_info describe(const machine_resources *machine)
{
    device_info info = {.name = "CPU", .total_bytes = machine->total_bytes, .free_bytes = machine->available_bytes};
    machine_cpu_name(info.description, sizeof info.description);
    return info;
}

static int list_devices(device_info *devices, int capacity, error *why)
{
    (void)why;
    machine_resources machine = machine_survey("");
    if (capacity > 0)
        devices[0] = describe(&machine);
    return capacity > 0;
}

/* ---- Bandwidth: a float product, whose arithmetic is slight, over more memory than caches hold ---- */

enum { PROBE_INPUTS = 1024, PROBE_TASK_BYTES = PANEL * PROBE_INPUTS * 4, PROBE_BYTES = 512 << 20, PROBE_PASSES = 3 };

typedef struct probe {
    const kernels *kernels;
    uint8_t *memory;
} probe;

static void fill_probe(void *context, int task, int worker)
{
    (void)worker;
    const probe *p = context;
    memset(p->memory + (size_t)task * PROBE_TASK_BYTES, 0x3c, PROBE_TASK_BYTES);
}

static void read_probe(void *context, int task, int worker)
{
    (void)worker;
    const probe *p = context;
    const uint8_t *lines = p->memory + (size_t)task * PROBE_TASK_BYTES;
    float sums[TILE_ROWS][PANEL];
    p->kernels->multiply_floats(&(product){.type = QUANT_F32,
                                           .lines = lines,
                                           .end = lines + PROBE_TASK_BYTES,
                                           .line_bytes = PROBE_INPUTS * sizeof(float),
                                           .inputs = PROBE_INPUTS,
                                           .outputs = PANEL,
                                           .in = (const void *[]){p->memory},
                                           .rows = 1,
                                           .sums = sums});
}

static bool read_bandwidth(backend *b, double *bytes_per_second, error *err)
{
    const cpu_device *cpu = (cpu_device *)b;
    int tasks = (int)MAX(1, MIN(PROBE_BYTES, machine_survey("").available_bytes / 2) / PROBE_TASK_BYTES);
    size_t bytes = (size_t)tasks * PROBE_TASK_BYTES;
    probe p = {&cpu->kernels, machine_allocate(bytes, PAGES_HUGE)};
    if (!p.memory)
        return FAIL_NO_MEMORY(err);
    monitor_lock(cpu->turn);
    pool_run(cpu->pool, cpu->threads, tasks, fill_probe, &p);
    int64_t best_us = INT64_MAX;
    for (int pass = 0; pass < PROBE_PASSES; pass++) {
        int64_t start_us = clock_us();
        pool_run(cpu->pool, cpu->threads, tasks, read_probe, &p);
        int64_t time_us = clock_us() - start_us;
        best_us = MIN(best_us, time_us);
    }
    monitor_unlock(cpu->turn);
    machine_free(p.memory, bytes);
    *bytes_per_second = (double)bytes * 1e6 / (double)MAX(best_us, 1);
    return true;
}

static void stay_awake(backend *b, int us)
{
    pool_be_patient(((cpu_device *)b)->pool, us);
}

static void close_device(backend *b)
{
    cpu_device *cpu = (cpu_device *)b;
    if (!cpu)
        return;
    pool_close(cpu->pool);
    monitor_close(cpu->turn);
    machine_free(cpu->job_scratch.base, cpu->job_scratch.used_bytes);
    free(cpu);
}

static backend *open_device(const backend_options *options, error *err)
{
    const variant *v = find_variant(options->variant);
    if (!v) {
        error_set(err, HEARTH_INVALID, "this processor cannot run the kernels \"%.40s\"", options->variant);
        return NULL;
    }
    cpu_device *cpu = calloc(1, sizeof *cpu);
    if (!cpu) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    machine_resources machine = machine_survey("");
    cpu->base = (backend){
        .device = describe(&machine),
        .exact_rows = FEW_ROWS,
        .prompt_rows = 512,
        .int8_activations = true,
        .abilities = ALL_ABILITIES,
        .measure = cpu_measure,
        .compile = cpu_compile,
        .run = cpu_run,
        .read_output = cpu_read_output,
        .copy_cache = cpu_copy_cache,
        .discard = cpu_discard,
        .mix_experts = cpu_mix_experts,
        .stay_awake = stay_awake,
        .read_bandwidth = read_bandwidth,
        .close = close_device,
    };
    v->fill(&cpu->kernels);
    if (v->improve)
        v->improve(&cpu->kernels);
    cpu->kernels.one_stream = machine_prefers_one_stream();
    cpu->threads = options->threads > 0 ? options->threads : machine.cores;
    cpu->prompt_threads = options->prompt_threads > 0 ? options->prompt_threads : cpu->threads;
    cpu->turn = monitor_open(err);
    cpu->pool = cpu->turn ? pool_open(MAX(cpu->threads, cpu->prompt_threads), err) : NULL;
    if (!cpu->pool) {
        close_device(&cpu->base);
        return NULL;
    }
    return &cpu->base;
}

const backend_kind cpu_backend_kind = {HEARTH_VERSION, list_devices, name_variant, open_device};
