#include "cli/commands.h"

#include "base/common.h"
#include "cli/console.h"

#include <stdio.h>

bool run_devices(settings *s, error *err)
{
    hearth_device devices[64];
    int count = hearth_devices(devices, COUNT_OF(devices));
    if (s->format == FORMAT_JSON) {
        json_t *list = json_array();
        for (const hearth_device *d = devices; d < devices + count; d++) {
            json_t *item =
                json_pack("{ss ss sb sI sI}", "name", d->name, "description", d->description, "is_gpu", d->is_gpu,
                          "total_bytes", (json_int_t)d->total_bytes, "free_bytes", (json_int_t)d->free_bytes);
            if (json_array_append_new(list, item)) {
                json_decref(list);
                list = NULL;
            }
        }
        return console_print_json(list, err);
    }
    for (const hearth_device *d = devices; d < devices + count; d++) {
        printf("%-10s %s", d->name, d->description);
        if (d->total_bytes)
            printf(" (%s, %s free)", describe_bytes((double)d->total_bytes).text,
                   describe_bytes((double)d->free_bytes).text);
        putchar('\n');
    }
    return true;
}
