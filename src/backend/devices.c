#include "backend/devices.h"

#include "backend/cpu/cpu.h"
#include "backend/reference/reference.h"
#include "base/file.h"
#include "base/log.h"
#include "base/module.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

enum { MAX_PATH_BYTES = 4096 };

/* A kind of backend and where to find it. */
typedef struct family {
    const char *prefix;       /* of its devices' names */
    const backend_kind *kind; /* if it is built in */
    const char *module, *build_option;
    const char *hardware;        /* for the notice */
    const char *driver_paths[3]; /* one of these exists if there is such hardware */
} family;

static const family families[] = {
    {
        .prefix = "CUDA",
        .module = "libhearth-cuda.so",
        .build_option = "HEARTH_CUDA",
        .hardware = "an NVIDIA GPU",
        .driver_paths = {"/dev/nvidiactl", "/proc/driver/nvidia/gpus", "/usr/lib/wsl/lib/libcuda.so.1"},
    },
    {
        .prefix = "Vulkan",
        .module = "libhearth-vulkan.so",
        .build_option = "HEARTH_VULKAN",
        .hardware = "a Radeon",
        .driver_paths = {"/sys/module/amdgpu/drivers"},
    },
    {.prefix = "CPU", .kind = &cpu_backend_kind},
    {.prefix = "reference", .kind = &reference_backend_kind},
};

/* What a family has on this machine. */
typedef struct survey {
    const backend_kind *kind;
    device_info devices[MAX_DEVICES / 2];
    int count;
    error why; /* there are none */
} survey;

static const backend_kind *load_kind(const family *f, error *why)
{
    char folder[MAX_PATH_BYTES], path[MAX_PATH_BYTES + 64];
    if (!module_folder(folder, sizeof folder, why))
        return NULL;
    snprintf(path, sizeof path, "%s/%s", folder, f->module);
    if (!file_exists(path)) {
        error_set(why, HEARTH_DEVICE, "the %s backend is not built (no %s): build with -D%s=ON", f->prefix, path,
                  f->build_option);
        return NULL;
    }
    const backend_kind *kind = module_load(path, "hearth_backend_kind", why);
    if (kind && strcmp(kind->version, HEARTH_VERSION) != 0) {
        error_set(why, HEARTH_DEVICE, "%s is from Hearth %s, but this is %s: build both again", path, kind->version,
                  HEARTH_VERSION);
        return NULL;
    }
    return kind;
}

static void survey_family(const family *f, survey *found)
{
    *found = (survey){0};
    found->kind = f->kind ? f->kind : load_kind(f, &found->why);
    if (found->kind)
        found->count = found->kind->list(found->devices, (int)COUNT_OF(found->devices), &found->why);
}

static void notice_unused_hardware(const family *f, const survey *found)
{
    bool present = false;
    for (size_t i = 0; i < COUNT_OF(f->driver_paths) && f->driver_paths[i]; i++)
        present |= file_exists(f->driver_paths[i]);
    if (present && (!found->count || found->devices[0].is_software))
        log_line(LOG_NOTICE, "there is %s, but Hearth cannot use it: %s", f->hardware,
                 found->count ? "its driver is not installed, or may not be used by this user" : found->why.message);
}

int devices_list(device_info devices[MAX_DEVICES])
{
    device_info emulated[MAX_DEVICES];
    int count = 0, emulated_count = 0;
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        survey found;
        survey_family(&families[i], &found);
        notice_unused_hardware(&families[i], &found);
        for (int j = 0; j < found.count && count + emulated_count < MAX_DEVICES; j++)
            *(found.devices[j].is_software ? emulated + emulated_count++ : devices + count++) = found.devices[j];
    }
    memcpy(devices + count, emulated, (size_t)emulated_count * sizeof *emulated);
    return count + emulated_count;
}

static bool starts_with(const char *text, const char *prefix)
{
    for (; *prefix; text++, prefix++)
        if (tolower((unsigned char)*text) != tolower((unsigned char)*prefix))
            return false;
    return true;
}

/* Whether `text` is `word`, alone or before a colon. */
static bool names(const char *text, const char *word)
{
    return starts_with(text, word) && strcspn(text, ":") == strlen(word);
}

/* The kind of the named device, or NULL. */
static const backend_kind *find_device(const char *name, int *index, error *err)
{
    if (names(name, "none"))
        name = "CPU";
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        if (!starts_with(name, families[i].prefix))
            continue;
        survey found;
        survey_family(&families[i], &found);
        for (*index = 0; *index < found.count; ++*index)
            if (names(name, found.devices[*index].name))
                return found.kind;
        if (!found.count)
            error_set(err, HEARTH_DEVICE, "cannot use the device %.40s: %s", name, found.why.message);
        else
            error_set(err, HEARTH_DEVICE, "there is no device %.40s: the last of its kind is %s", name,
                      found.devices[found.count - 1].name);
        return NULL;
    }
    error_set(err, HEARTH_INVALID, "there is no device \"%.40s\": `hearth devices` lists them", name);
    return NULL;
}

const char *devices_variant(const char *name, int index)
{
    int device = 0;
    const backend_kind *kind = find_device(name, &device, NULL);
    return kind ? kind->variant(device, index) : NULL;
}

static bool find_variant(const backend_kind *kind, const char *wanted, backend_options *options, error *err)
{
    char known[256] = "";
    for (int i = 0; (options->variant = kind->variant(options->index, i)); i++) {
        if (starts_with(wanted, options->variant) && strlen(wanted) == strlen(options->variant))
            return true;
        size_t length = strlen(known);
        snprintf(known + length, sizeof known - length, "%s%s", i ? ", " : "", options->variant);
    }
    return FAIL(err, HEARTH_INVALID, "this device cannot run the kernels \"%.40s\": it has %s", wanted,
                *known ? known : "no variants");
}

static backend *open_best(const backend_options *options, error *err)
{
    for (size_t i = 0; !families[i].kind; i++) {
        survey found;
        survey_family(&families[i], &found);
        if (found.count && !found.devices[0].is_software)
            return found.kind->open(options, err);
        notice_unused_hardware(&families[i], &found);
    }
    return cpu_backend_kind.open(options, err);
}

static void notify(const char *line)
{
    log_line(LOG_NOTICE, "%s", line);
}

backend *devices_open(const char *name, int threads, int prompt_threads, error *err)
{
    backend_options options = {.threads = threads, .prompt_threads = prompt_threads, .notify = notify};
    if (!name || !*name)
        return open_best(&options, err);
    if (strchr(name, ',')) {
        error_set(err, HEARTH_UNSUPPORTED, "\"%.80s\" names several devices, but a model runs on one", name);
        return NULL;
    }
    const backend_kind *kind = find_device(name, &options.index, err);
    const char *colon = strchr(name, ':');
    if (!kind || (colon && !find_variant(kind, colon + 1, &options, err)))
        return NULL;
    return kind->open(&options, err);
}
