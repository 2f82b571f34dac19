/* The options about devices: which ones a model may use, and whether it is split among them. */
#include "backend/devices.h"
#include "base/log.h"
#include "base/real.h"
#include "engine/engine.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NAME_BYTES = 48 };

static const char SEPARATORS[] = ",/"; /* llama-bench has the second */

typedef struct name_list {
    char each[MAX_OWN_SHARES][NAME_BYTES];
    int count;
} name_list;

static bool read_names(const char *text, name_list *names, error *err)
{
    for (const char *rest = text;; rest++) {
        size_t length = strcspn(rest, SEPARATORS);
        if (!length)
            return FAIL(err, HEARTH_INVALID, "a name is missing in the list of devices \"%.80s\"", text);
        if (names->count == MAX_OWN_SHARES)
            return FAIL(err, HEARTH_UNSUPPORTED, "one process uses %d devices at most", MAX_OWN_SHARES);
        snprintf(names->each[names->count++], NAME_BYTES, "%.*s", (int)MIN(length, NAME_BYTES - 1), rest);
        if (!*(rest += length))
            return true;
    }
}

static bool read_proportions(const char *text, proportions *asked, error *err)
{
    double sum = 0;
    for (const char *rest = text; text; rest++) {
        const char *end;
        double number = real_read(rest, &end);
        if (end == rest || !strchr(SEPARATORS, *end) || !(number == 0 || (number >= 1e-6 && number <= 1e12)) ||
            asked->count == MAX_SHARES)
            return FAIL(err, HEARTH_INVALID, "-ts: \"%.80s\" is not a list of up to %d proportions, such as 3,1", text,
                        MAX_SHARES);
        sum += asked->each[asked->count++] = number;
        if (!*(rest = end))
            break;
    }
    if (sum == 0) /* as llama.cpp, which then splits by memory */
        asked->count = 0;
    return true;
}

static void list_peers(const backend *best, name_list *names)
{
    device_info peers[MAX_DEVICES];
    int count = devices_list_peers(&best->device, peers);
    for (names->count = 0; names->count < MIN(count, MAX_OWN_SHARES); names->count++)
        snprintf(names->each[names->count], NAME_BYTES, "%.15s", peers[names->count].name);
}

/* The one that is open already, if any, is among the names or else is closed. */
static bool open_all(hearth_model *m, const hearth_options *o, const name_list *names, error *err)
{
    device_parts *d = &m->devices;
    backend *open = d->count ? d->each[0] : NULL;
    bool ok = true;
    d->count = 0;
    for (int i = 0; ok && i < names->count; i++) {
        backend *b = open && strcmp(open->device.name, names->each[i]) == 0
                         ? open
                         : devices_open(names->each[i], o->threads, o->prompt_threads, err);
        open = b == open ? NULL : open;
        if ((ok = b != NULL))
            d->each[d->count++] = b;
        if (b && b->device.is_gpu && o->gpu_mib)
            b->device.free_bytes = MIN(b->device.free_bytes, (size_t)o->gpu_mib << 20);
    }
    if (open)
        open->close(open);
    return ok;
}

static bool open_host(hearth_model *m, const hearth_options *o, error *err)
{
    bool has_gpu = false, needs_host = false;
    for (int i = 0; i < m->devices.count; i++) {
        const device_info *device = &m->devices.each[i]->device;
        has_gpu |= device->is_gpu;
        needs_host |= strcmp(device->name, "CPU") != 0 && (device->is_gpu || o->gpu_layers);
    }
    if (o->gpu_mib && !has_gpu)
        log_line(LOG_NOTICE, "--gpu-mib has no effect: no layer is on a GPU");
    return !needs_host || (m->host = devices_open("CPU", o->threads, o->prompt_threads, err));
}

/* With no layer on a GPU, none is opened: that alone would take time and video memory. */
static bool name_defaults(hearth_model *m, const hearth_options *o, bool lists_peers, name_list *names, error *err)
{
    backend *best = devices_open(o->gpu_layers < 0 ? "CPU" : NULL, o->threads, o->prompt_threads, err);
    if (!best)
        return false;
    m->devices.each[m->devices.count++] = best;
    snprintf(names->each[names->count++], NAME_BYTES, "%s", best->device.name);
    if (lists_peers && best->device.is_gpu)
        list_peers(best, names);
    return true;
}

bool engine_open_devices(hearth_model *m, const hearth_options *o, error *err)
{
    device_parts *d = &m->devices;
    const char *mode = o->split_mode ? o->split_mode : "";
    bool named = o->device && *o->device, stays = strcmp(mode, "none") == 0;
    if (*mode && !stays && strcmp(mode, "layer") != 0)
        return FAIL(err, HEARTH_UNSUPPORTED, "the split mode \"%.40s\" is neither layer nor none", mode);
    if (!read_proportions(o->device_shares, &d->asked, err))
        return false;
    bool splits = !stays && (named || *mode || o->device_shares || o->cluster);
    name_list names = {0};
    if (named ? !read_names(o->device, &names, err) : !name_defaults(m, o, splits || o->main_device, &names, err))
        return false;
    int main_device = o->main_device;
    if (main_device && !named && !d->each[0]->device.is_gpu) {
        log_line(LOG_NOTICE, "-mg has no effect: no layer is on a GPU");
        main_device = 0;
    }
    if (main_device >= names.count)
        return FAIL(err, HEARTH_INVALID, "-mg: there is no device %d, and the last is %d, %s", main_device,
                    names.count - 1, names.each[names.count - 1]);
    if (!splits) {
        memmove(names.each[0], names.each[main_device], NAME_BYTES);
        names.count = 1;
        main_device = 0;
    }
    if (o->device_shares && names.count == 1 && !o->cluster)
        log_line(LOG_NOTICE, "-ts has no effect: the model has one device");
    if (main_device && !o->draft_path)
        log_line(LOG_NOTICE, "-mg has no effect: the model is split, and there is no draft model; see -sm none");
    if (!open_all(m, o, &names, err))
        return false;
    m->device = d->each[main_device];
    d->may_spread = !splits && !stays && m->device->device.is_gpu;
    return open_host(m, o, err);
}

bool engine_open_more_devices(hearth_model *m, const hearth_options *o, error *err)
{
    name_list names;
    list_peers(m->device, &names);
    return open_all(m, o, &names, err);
}

void engine_close_devices(hearth_model *m)
{
    if (m->host)
        m->host->close(m->host);
    for (int i = 0; i < m->devices.count; i++)
        m->devices.each[i]->close(m->devices.each[i]);
}
