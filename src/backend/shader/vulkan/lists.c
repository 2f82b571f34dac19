/* Command lists. Each has pools of its own, so that different threads may use different lists. */
#include "backend/shader/vulkan/api.h"

#include <stdlib.h>
#include <string.h>

enum {
    SETS_PER_POOL = 64,
    SPIN_US = 30000,         /* a thread that sleeps on a fence wakes too late for a decode step */
    MOST_WAIT_SECONDS = 120, /* for one list. Not every driver resets a GPU that hangs */
    STAGES = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT,
    WRITES = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT,
    ACCESSES = WRITES | VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT,
};

struct command_list {
    device *owner;
    queue_kind queue;
    VkCommandPool pool;
    VkCommandBuffer commands;
    VkFence fence;
    VkQueryPool stamps;
    bytes set_pools; /* of VkDescriptorPool */
    VkDescriptorPool set_pool;
    int sets_left, spares_used;
    bool has_copies, is_running;
};

static bool is_well(const command_list *list)
{
    return list && !list->owner->core.failed;
}

static bool check(const command_list *list, VkResult result)
{
    return device_check(list->owner, result, "recording commands");
}

static void barrier(command_list *list, VkFlags from, VkFlags written, VkFlags to, VkFlags accesses)
{
    bool only_copies = list->queue == QUEUE_COPIES;
    VkFlags stages = only_copies ? ~(VkFlags)VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT : ~0u;
    VkFlags kinds = only_copies ? ~(VkFlags)(VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT) : ~0u;
    VkMemoryBarrier memory = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, written & kinds, accesses & kinds};
    vkCmdPipelineBarrier(list->commands, from & stages, to & stages, 0, 1, &memory, 0, NULL, 0, NULL);
    list->spares_used = 0;
}

static bool begin(command_list *list)
{
    VkCommandBufferBeginInfo info = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    if (!check(list, vkBeginCommandBuffer(list->commands, &info)))
        return false;
    barrier(list, STAGES, WRITES, STAGES, ACCESSES);
    return true;
}

static bool create(command_list *list, uint32_t stamps)
{
    const device *d = list->owner;
    VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                    .queueFamilyIndex = d->adapter->families[list->queue]};
    VkFenceCreateInfo fence = {VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
    if (!check(list, vkCreateCommandPool(d->handle, &pool, NULL, &list->pool)) ||
        !check(list, vkCreateFence(d->handle, &fence, NULL, &list->fence)))
        return false;
    VkCommandBufferAllocateInfo commands = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, NULL, list->pool,
                                            VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
    if (!check(list, vkAllocateCommandBuffers(d->handle, &commands, &list->commands)) || !begin(list))
        return false;
    if (!stamps || !d->adapter->stamp_bits)
        return true;
    VkQueryPoolCreateInfo queries = {VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO, .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                     .queryCount = stamps};
    if (!check(list, vkCreateQueryPool(d->handle, &queries, NULL, &list->stamps)))
        return false;
    vkCmdResetQueryPool(list->commands, list->stamps, 0, stamps);
    return true;
}

command_list *list_open(device *d, queue_kind queue, int stamps)
{
    command_list *list = d->core.failed ? NULL : calloc(1, sizeof *list);
    if (!list) {
        device_check(d, VK_ERROR_OUT_OF_HOST_MEMORY, "recording commands");
        return NULL;
    }
    list->owner = d;
    list->queue = queue;
    if (create(list, (uint32_t)stamps))
        return list;
    list_close(list);
    return NULL;
}

void list_restart(command_list *list)
{
    list_wait(list);
    if (is_well(list) && check(list, vkResetCommandPool(list->owner->handle, list->pool, 0)))
        begin(list);
}

static void destroy(const command_list *list)
{
    VkDevice handle = list->owner->handle;
    vkDestroyCommandPool(handle, list->pool, NULL);
    vkDestroyFence(handle, list->fence, NULL);
    vkDestroyQueryPool(handle, list->stamps, NULL);
    const VkDescriptorPool *pools = (const void *)list->set_pools.data;
    for (size_t i = 0; i < list->set_pools.length / sizeof(VkDescriptorPool); i++)
        vkDestroyDescriptorPool(handle, pools[i], NULL);
}

void list_close(command_list *list)
{
    if (!list)
        return;
    list_wait(list);
    if (!list->owner->is_stuck)
        destroy(list);
    bytes_free(&list->set_pools);
    free(list);
}

static bool take_set(command_list *list, VkDescriptorSet *set)
{
    const device *d = list->owner;
    if (!list->sets_left) {
        VkDescriptorPoolSize size = {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, SETS_PER_POOL * (SLOTS + MOST_BANKS)};
        VkDescriptorPoolCreateInfo info = {VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO, .maxSets = SETS_PER_POOL,
                                           .poolSizeCount = 1, .pPoolSizes = &size};
        if (!check(list, vkCreateDescriptorPool(d->handle, &info, NULL, &list->set_pool)))
            return false;
        bytes_append(&list->set_pools, &list->set_pool, sizeof(VkDescriptorPool));
        if (list->set_pools.failed) {
            vkDestroyDescriptorPool(d->handle, list->set_pool, NULL);
            return check(list, VK_ERROR_OUT_OF_HOST_MEMORY);
        }
        list->sets_left = SETS_PER_POOL;
    }
    list->sets_left--;
    VkDescriptorSetAllocateInfo info = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, NULL, list->set_pool, 1,
                                        &d->set_layout};
    return check(list, vkAllocateDescriptorSets(d->handle, &info, set));
}

static VkDescriptorBufferInfo describe(command_list *list, range r)
{
    if (r.bytes)
        return (VkDescriptorBufferInfo){r.buffer->handle, r.at, r.bytes};
    size_t spare = (size_t)(list->spares_used++ % SPARE_RANGES);
    return (VkDescriptorBufferInfo){list->owner->spare->handle, spare * RANGE_ALIGNMENT, RANGE_ALIGNMENT};
}

void list_dispatch(command_list *list, const device_dispatch *what)
{
    VkDescriptorSet set = VK_NULL_HANDLE;
    VkPipeline pipeline = is_well(list) ? pipeline_for(list->owner, &what->pipeline) : VK_NULL_HANDLE;
    if (!pipeline || !take_set(list, &set))
        return;
    const device *d = list->owner;
    VkDescriptorBufferInfo ranges[SLOTS + MOST_BANKS];
    VkWriteDescriptorSet writes[SLOTS + 1];
    for (int i = 0; i < SLOTS + MOST_BANKS; i++)
        ranges[i] = describe(list, i < SLOTS ? what->slots[i] : what->banks[i - SLOTS]);
    for (uint32_t i = 0; i <= SLOTS; i++)
        writes[i] = (VkWriteDescriptorSet){VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                           .dstSet = set,
                                           .dstBinding = i,
                                           .descriptorCount = i < SLOTS ? 1 : MOST_BANKS,
                                           .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                                           .pBufferInfo = ranges + i};
    vkUpdateDescriptorSets(d->handle, SLOTS + 1, writes, 0, NULL);
    vkCmdBindPipeline(list->commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
    vkCmdBindDescriptorSets(list->commands, VK_PIPELINE_BIND_POINT_COMPUTE, d->layout, 0, 1, &set, 0, NULL);
    vkCmdPushConstants(list->commands, d->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, (uint32_t)what->args_bytes,
                       what->args);
    vkCmdDispatch(list->commands, (uint32_t)what->grid[0], (uint32_t)what->grid[1], (uint32_t)what->grid[2]);
}

void list_copy(command_list *list, range to, range from)
{
    if (!is_well(list))
        return;
    vkCmdCopyBuffer(list->commands, from.buffer->handle, to.buffer->handle, 1,
                    &(VkBufferCopy){from.at, to.at, from.bytes});
    list->has_copies = true;
}

void list_clear(command_list *list, range what)
{
    if (!is_well(list))
        return;
    vkCmdFillBuffer(list->commands, what.buffer->handle, what.at, what.bytes, 0);
    list->has_copies = true;
}

void list_barrier(command_list *list)
{
    if (is_well(list) && list->has_copies)
        barrier(list, STAGES, WRITES, STAGES, ACCESSES);
    else if (is_well(list))
        barrier(list, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_ACCESS_SHADER_WRITE_BIT,
                VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_SHADER_READ_BIT);
}

void list_stamp(command_list *list, int index)
{
    if (is_well(list) && list->stamps)
        vkCmdWriteTimestamp(list->commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, list->stamps, (uint32_t)index);
}

void list_end(command_list *list)
{
    if (!is_well(list))
        return;
    barrier(list, STAGES, WRITES, VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT);
    check(list, vkEndCommandBuffer(list->commands));
}

void list_submit(command_list *list)
{
    if (!is_well(list))
        return;
    device *d = list->owner;
    VkSubmitInfo info = {VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &list->commands};
    monitor_lock(d->core.lock);
    VkResult result = vkQueueSubmit(d->queues[list->queue], 1, &info, list->fence);
    monitor_unlock(d->core.lock);
    list->is_running = device_check(d, result, "submitting work");
}

void list_wait(command_list *list)
{
    if (!list || !list->is_running || list->owner->is_stuck)
        return;
    device *d = list->owner;
    bool is_software = d->adapter->traits.is_software;
    int64_t sleep_at_us = is_software ? 0 : clock_us() + SPIN_US;
    while (clock_us() < sleep_at_us && vkGetFenceStatus(d->handle, list->fence) == VK_NOT_READY)
        thread_give_way();
    uint64_t most_ns = is_software ? UINT64_MAX : MOST_WAIT_SECONDS * UINT64_C(1000000000);
    VkResult result = vkWaitForFences(d->handle, 1, &list->fence, VK_TRUE, most_ns);
    if (result == VK_TIMEOUT) {
        error why;
        error_set(&why, HEARTH_DEVICE, "the GPU hangs: it has not finished a step in %d s. Start the program again",
                  MOST_WAIT_SECONDS);
        device_fail(d, &why);
        d->is_stuck = true;
    } else if (device_check(d, result, "running the model")) {
        device_check(d, vkResetFences(d->handle, 1, &list->fence), "running the model");
    }
    list->is_running = false;
}

bool list_read_stamp(command_list *list, int index, double *us)
{
    uint64_t ticks[2] = {0};
    if (!is_well(list) || !list->stamps ||
        vkGetQueryPoolResults(list->owner->handle, list->stamps, (uint32_t)index, 2, sizeof ticks, ticks, sizeof *ticks,
                              VK_QUERY_RESULT_64_BIT) != VK_SUCCESS)
        return false;
    const adapter *a = list->owner->adapter;
    uint64_t between = (ticks[1] - ticks[0]) & UINT64_MAX >> (64 - a->stamp_bits);
    *us = (double)between * a->properties.limits.timestampPeriod / 1000;
    return true;
}
