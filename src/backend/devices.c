#include "backend/devices.h"

#include "backend/cpu/cpu.h"
#include "backend/first_use.h"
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
    bool is_unproven;            /* a module that has never run on its hardware: see first_use.h */
} family;

/* The default is the first real device in this order. So the unproven come after Vulkan. */
static const family families[] = {
    {
        .prefix = "CUDA",
        .module = "libhearth-cuda" MODULE_SUFFIX,
        .build_option = "HEARTH_CUDA",
        .hardware = "an NVIDIA GPU",
        .driver_paths = {"/dev/nvidiactl", "/proc/driver/nvidia/gpus", "/usr/lib/wsl/lib/libcuda.so.1"},
    },
    {
        .prefix = "Vulkan",
        .module = "libhearth-vulkan" MODULE_SUFFIX,
        .build_option = "HEARTH_VULKAN",
        .hardware = "a Radeon",
        .driver_paths = {"/sys/module/amdgpu/drivers"},
    },
#ifdef _WIN32
    {.prefix = "DirectX",
     .module = "libhearth-d3d12" MODULE_SUFFIX,
     .build_option = "HEARTH_D3D12",
     .is_unproven = true},
#else
    {.prefix = "ROCm", .module = "libhearth-hip" MODULE_SUFFIX, .build_option = "HEARTH_HIP", .is_unproven = true},
#endif
    {.prefix = "CPU", .kind = &cpu_backend_kind},
    {.prefix = "reference", .kind = &reference_backend_kind},
};
_Static_assert((COUNT_OF(families) - 2) * MAX_OF_A_KIND + 2 <= MAX_DEVICES, "every device can be listed");

/* What a family has on this machine. */
typedef struct survey {
    const family *family;
    const backend_kind *kind;
    char module_path[MAX_PATH_BYTES + 64];
    device_info devices[MAX_OF_A_KIND + 1];
    int count;
    bool has_more; /* than are counted */
    error why;     /* there are none */
} survey;

static const backend_kind *load_kind(survey *found)
{
    const family *f = found->family;
    char folder[MAX_PATH_BYTES], *path = found->module_path;
    error *why = &found->why;
    if (!module_folder(folder, sizeof folder, why))
        return NULL;
    snprintf(path, sizeof found->module_path, "%s/%s", folder, f->module);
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
    *found = (survey){f};
    found->kind = f->kind ? f->kind : load_kind(found);
    if (found->kind)
        found->count = found->kind->list(found->devices, (int)COUNT_OF(found->devices), &found->why);
    found->has_more = found->count > MAX_OF_A_KIND;
    found->count -= found->has_more;
}

/* False for a device that is full, or held by another process. It keeps its number, and has no memory. */
static bool read_memory(survey *found, int index)
{
    return !found->kind->read_memory || found->kind->read_memory(index, found->devices + index, &found->why);
}

/* Whether any can be used. */
static bool read_all_memory(survey *found)
{
    bool any = false;
    for (int i = 0; i < found->count; i++)
        any |= read_memory(found, i);
    return any;
}

static void notice_unused_hardware(const family *f, const survey *found)
{
    bool present = false;
    for (size_t i = 0; i < COUNT_OF(f->driver_paths) && f->driver_paths[i]; i++)
        present |= file_exists(f->driver_paths[i]);
    if (present && (!found->count || found->devices[0].is_software))
        log_line(LOG_NOTICE, "there is %s, but Hearth cannot use it with %s: %s", f->hardware, f->prefix,
                 found->count ? "its driver is not installed, or may not be used by this user" : found->why.message);
}

static bool is_same_card(const device_info *a, const device_info *b)
{
    return (a->pci && a->pci == b->pci) || (a->luid && a->luid == b->luid);
}

void devices_mark_repeats(device_info *devices, int count)
{
    for (device_info *d = devices; d < devices + count; d++) {
        const device_info *first = devices;
        while (first < d && !is_same_card(first, d))
            first++;
        if (first == d)
            continue;
        char description[sizeof d->description];
        snprintf(description, sizeof description, "%.88s, the same card as %.15s", d->description, first->name);
        memcpy(d->description, description, sizeof description);
        d->total_bytes = d->free_bytes = 0;
    }
}

int devices_list(device_info devices[MAX_DEVICES])
{
    device_info emulated[MAX_DEVICES];
    int count = 0, emulated_count = 0;
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        survey found;
        survey_family(&families[i], &found);
        if (!read_all_memory(&found))
            found.count = 0;
        notice_unused_hardware(&families[i], &found);
        if (found.has_more)
            log_line(LOG_NOTICE, "Hearth reaches only the first %d of the %s devices", MAX_OF_A_KIND,
                     families[i].prefix);
        for (int j = 0; j < found.count; j++)
            *(found.devices[j].is_software ? emulated + emulated_count++ : devices + count++) = found.devices[j];
    }
    memcpy(devices + count, emulated, (size_t)emulated_count * sizeof *emulated);
    devices_mark_repeats(devices, count);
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

static bool find_device(const char *name, survey *found, int *index, error *err)
{
    if (names(name, "none"))
        name = "CPU";
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        if (!starts_with(name, families[i].prefix))
            continue;
        survey_family(&families[i], found);
        for (*index = 0; *index < found->count; ++*index)
            if (names(name, found->devices[*index].name))
                return true;
        if (!found->count)
            return FAIL(err, HEARTH_DEVICE, "cannot use the device %.40s: %s", name, found->why.message);
        return FAIL(err, HEARTH_DEVICE, "there is no device %.40s: the last of its kind%s is %s", name,
                    found->has_more ? " that Hearth reaches" : "", found->devices[found->count - 1].name);
    }
    return FAIL(err, HEARTH_INVALID, "there is no device \"%.40s\": `hearth devices` lists them", name);
}

int devices_list_peers(const device_info *one, device_info peers[MAX_DEVICES])
{
    survey found;
    int index = 0, count = 0;
    if (!find_device(one->name, &found, &index, NULL)) {
        peers[0] = *one;
        return 1;
    }
    read_all_memory(&found);
    devices_mark_repeats(found.devices, found.count);
    for (const device_info *d = found.devices; d < found.devices + found.count; d++)
        if (d == found.devices + index || (d->total_bytes && !d->is_software && d->shares_ram == one->shares_ram))
            peers[count++] = *d;
    return count;
}

const char *devices_variant(const char *name, int index)
{
    survey found;
    int device = 0;
    return find_device(name, &found, &device, NULL) ? found.kind->variant(device, index) : NULL;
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

/* The first real device that can be used, which is the CPU at the latest. */
static int find_best(survey *found)
{
    for (const family *f = families;; f++) {
        survey_family(f, found);
        for (int i = 0; i < found->count && !found->devices[i].is_software; i++) {
            if (read_memory(found, i))
                return i;
            log_line(LOG_NOTICE, "%s cannot be used: %s", found->devices[i].name, found->why.message);
        }
        notice_unused_hardware(f, found);
    }
}

static void notify(const char *line)
{
    log_line(LOG_NOTICE, "%s", line);
}

/* Fills in the rest of `options`. */
static bool choose(const char *name, survey *found, backend_options *options, error *err)
{
    options->notify = notify;
    if (!name || !*name) {
        options->index = find_best(found);
        return true;
    }
    if (strchr(name, ','))
        return FAIL(err, HEARTH_UNSUPPORTED, "\"%.80s\" names several devices, but only one can be used here", name);
    const char *colon = strchr(name, ':');
    return find_device(name, found, &options->index, err) &&
           (!colon || find_variant(found->kind, colon + 1, options, err));
}

backend *devices_open(const char *name, int threads, int prompt_threads, error *err)
{
    survey found;
    backend_options options = {.threads = threads, .prompt_threads = prompt_threads};
    if (!choose(name, &found, &options, err))
        return NULL;
    first_use use = {found.kind, &options, &found.devices[options.index], found.module_path};
    bool needs_check = found.family->is_unproven && !use.device->is_software;
    return !needs_check || first_use_check(&use, err) ? found.kind->open(&options, err) : NULL;
}

backend *devices_open_unchecked(const char *name, int threads, error *err)
{
    survey found;
    backend_options options = {.threads = threads, .prompt_threads = threads};
    return choose(name, &found, &options, err) ? found.kind->open(&options, err) : NULL;
}
