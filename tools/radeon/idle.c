/* Stands in for vulkan/lists.c and upload.c: a driver without a card can compile, but not run. Each new pipeline is
 * named on stderr, after whatever the driver says of it there. */
#include "backend/shader/program.h"
#include "backend/shader/vulkan/api.h"

#include <stdio.h>
#include <stdlib.h>

struct command_list {
    device *owner;
};

bool program_upload(program *p, progress report, error *err)
{
    return true;
}

command_list *list_open(device *d, int stamps)
{
    command_list *list = malloc(sizeof *list);
    if (list)
        list->owner = d;
    else
        device_check(d, VK_ERROR_OUT_OF_HOST_MEMORY, "recording commands");
    return list;
}

void list_close(command_list *list)
{
    free(list);
}

void list_dispatch(command_list *list, const device_dispatch *what)
{
    const pipeline_key *key = &what->pipeline;
    size_t known = list ? list->owner->pipelines.length : 0;
    if (!list || !pipeline_for(list->owner, key) || list->owner->pipelines.length == known)
        return;
    int count = MOST_CONSTANTS;
    while (count && !key->constants[count - 1])
        count--;
    fprintf(stderr, "\npipeline %s %d ", key->shader->name, key->threads);
    for (int i = 0; i < count; i++)
        fprintf(stderr, "%s%d", i ? "," : "", key->constants[i]);
    fputc('\n', stderr);
}

bool list_read_stamp(command_list *list, int index, double *us)
{
    *us = 1;
    return true;
}

/* clang-format off */
void list_restart(command_list *list) {}
void list_copy(command_list *list, range to, range from) {}
void list_clear(command_list *list, range what) {}
void list_barrier(command_list *list) {}
void list_stamp(command_list *list, int index) {}
void list_end(command_list *list) {}
void list_submit(command_list *list) {}
void list_wait(command_list *list) {}
/* clang-format on */
