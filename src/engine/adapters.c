/* The adapters of an open model, and their scales. */
#include "engine/engine.h"

#include <math.h>

bool engine_check_scales(const hearth_model *m, const float *scales, error *err)
{
    for (int i = 0; scales && i < m->adapter_count; i++)
        if (!isfinite(scales[i]))
            return FAIL(err, HEARTH_INVALID, "the scale of adapter %s is not a finite number", m->adapters[i].path);
    return true;
}

static bool open_adapter(hearth_model *m, const hearth_adapter *given, error *err)
{
    int index = m->adapter_count++;
    m->adapter_scales[index] = given->scale;
    if (!given->path)
        return FAIL(err, HEARTH_INVALID, "adapter %d has no path", index);
    return adapter_open(&m->adapters[index], given->path, err) &&
           (m->load != HEARTH_LOAD_ALL || adapter_identify(&m->adapters[index], &m->adapter_identities[index], err));
}

bool engine_open_adapters(hearth_model *m, const hearth_options *o, error *err)
{
    if (o->adapter_count < 0 || o->adapter_count > MAX_ADAPTERS)
        return FAIL(err, HEARTH_INVALID, "the number of adapters is %d, but must be from 0 to %d", o->adapter_count,
                    MAX_ADAPTERS);
    if (!o->adapter_count)
        return true;
    if (!o->adapters)
        return FAIL(err, HEARTH_INVALID, "`adapter_count` is %d, but `adapters` is NULL", o->adapter_count);
    size_t count = (size_t)o->adapter_count;
    m->adapters = arena_alloc(&m->memory, count, sizeof *m->adapters);
    m->adapter_scales = arena_alloc(&m->memory, count, sizeof *m->adapter_scales);
    m->adapter_identities = arena_alloc(&m->memory, count, sizeof *m->adapter_identities);
    if (!m->adapters || !m->adapter_scales || !m->adapter_identities)
        return FAIL_NO_MEMORY(err);
    for (size_t i = 0; i < count; i++)
        if (!open_adapter(m, &o->adapters[i], err))
            return false;
    return engine_check_scales(m, m->adapter_scales, err);
}

void engine_close_adapters(hearth_model *m)
{
    for (int i = 0; i < m->adapter_count; i++)
        adapter_close(&m->adapters[i]);
}
