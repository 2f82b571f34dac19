/* All pipelines have one layout, and the driver's cache of them is kept on disk. */
#include "backend/shader/vulkan/api.h"

#include "backend/shader/store.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NVIDIA = 0x10de };

bool pipelines_open(device *d, error *err)
{
    VkDescriptorSetLayoutBinding bindings[SLOTS + 1];
    for (uint32_t i = 0; i <= SLOTS; i++)
        bindings[i] = (VkDescriptorSetLayoutBinding){i, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, i < SLOTS ? 1 : MOST_BANKS,
                                                     VK_SHADER_STAGE_COMPUTE_BIT};
    VkDescriptorSetLayoutCreateInfo set = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                                           .bindingCount = SLOTS + 1, .pBindings = bindings};
    VkPushConstantRange args = {VK_SHADER_STAGE_COMPUTE_BIT, 0, MOST_ARGS_BYTES};
    VkPipelineLayoutCreateInfo layout = {VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO, .setLayoutCount = 1,
                                         .pSetLayouts = &d->set_layout, .pushConstantRangeCount = 1,
                                         .pPushConstantRanges = &args};
    bytes stored = store_read(d->adapter->traits.identity, "pipelines");
    VkPipelineCacheCreateInfo made = {VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO, .initialDataSize = stored.length,
                                      .pInitialData = stored.data};
    const char *doing = "preparing for pipelines";
    bool done = vulkan_check(vkCreateDescriptorSetLayout(d->handle, &set, NULL, &d->set_layout), doing, err) &&
                vulkan_check(vkCreatePipelineLayout(d->handle, &layout, NULL, &d->layout), doing, err) &&
                vulkan_check(vkCreatePipelineCache(d->handle, &made, NULL, &d->cache), doing, err);
    d->stored_bytes = stored.length;
    bytes_free(&stored);
    return done;
}

void device_store_pipelines(device *d)
{
    size_t byte_count = 0;
    if (d->core.failed || d->core.is_shared || d->stored_count == d->core.begun_count ||
        vkGetPipelineCacheData(d->handle, d->cache, &byte_count, NULL) != VK_SUCCESS)
        return;
    d->stored_count = d->core.begun_count;
    void *data = byte_count != d->stored_bytes ? malloc(byte_count) : NULL;
    if (data && vkGetPipelineCacheData(d->handle, d->cache, &byte_count, data) == VK_SUCCESS)
        store_write(d->adapter->traits.identity, "pipelines", data, d->stored_bytes = byte_count);
    free(data);
}

void pipelines_close(device *d)
{
    device_store_pipelines(d);
    vkDestroyPipelineCache(d->handle, d->cache, NULL);
    vkDestroyPipelineLayout(d->handle, d->layout, NULL);
    vkDestroyDescriptorSetLayout(d->handle, d->set_layout, NULL);
}

/* With NVIDIA's driver, a pipeline that was made while another thread submitted work may hang the GPU. So that one
 * only fills a cache, and is made again from there with the queues locked. */
static VkResult make_between_submissions(const device *d, VkPipelineCache kept, const VkComputePipelineCreateInfo *info,
                                         VkPipeline *handle)
{
    VkPipelineCacheCreateInfo empty = {VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO};
    VkPipelineCache own = VK_NULL_HANDLE;
    VkResult result = kept ? VK_SUCCESS : vkCreatePipelineCache(d->handle, &empty, NULL, &own);
    if (result < 0)
        return result;
    VkPipelineCache through = kept ? kept : own;
    result = vkCreateComputePipelines(d->handle, through, 1, info, NULL, handle);
    if (result >= 0) {
        vkDestroyPipeline(d->handle, *handle, NULL);
        monitor_lock(d->core.lock);
        result = vkCreateComputePipelines(d->handle, through, 1, info, NULL, handle);
        monitor_unlock(d->core.lock);
    }
    vkDestroyPipelineCache(d->handle, own, NULL);
    return result;
}

static VkResult compile(const device *d, const pipeline_key *key, VkPipeline *handle)
{
    VkShaderModuleCreateInfo code = {VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, .codeSize = key->build->code_bytes,
                                     .pCode = key->build->code};
    VkShaderModule module = VK_NULL_HANDLE;
    VkResult result = vkCreateShaderModule(d->handle, &code, NULL, &module);
    if (result < 0)
        return result;

    int values[MOST_CONSTANTS + 3] = {
        [MOST_CONSTANTS] = key->threads, key->threads, key->build->features & FEATURE_SUBGROUPS ? key->subgroup : 1};
    memcpy(values, key->constants, sizeof key->constants);
    VkSpecializationMapEntry entries[COUNT_OF(values)];
    for (uint32_t i = 0; i < COUNT_OF(values); i++)
        entries[i] = (VkSpecializationMapEntry){i < MOST_CONSTANTS ? i : i - MOST_CONSTANTS + FIRST_FIXED_CONSTANT,
                                                i * (uint32_t)sizeof(int), sizeof(int)};
    VkSpecializationInfo constants = {COUNT_OF(values), entries, sizeof values, values};
    VkPipelineShaderStageRequiredSubgroupSizeCreateInfo size = {
        VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO, NULL, (uint32_t)key->subgroup};
    bool has_subgroups = key->subgroup > 1;
    VkComputePipelineCreateInfo info = {
        VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  has_subgroups && d->adapter->sizes_subgroups ? &size : NULL,
                  has_subgroups ? VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT : 0,
                  VK_SHADER_STAGE_COMPUTE_BIT, module, "main", &constants},
        .layout = d->layout,
    };
    VkPipelineCache kept = d->core.is_shared ? VK_NULL_HANDLE : d->cache;
    result = d->adapter->properties.vendorID == NVIDIA
                 ? make_between_submissions(d, kept, &info, handle)
                 : vkCreateComputePipelines(d->handle, kept, 1, &info, NULL, handle);
    vkDestroyShaderModule(d->handle, module, NULL);
    return result;
}

void *pipeline_make(device *d, const pipeline_key *key)
{
    VkPipeline handle = VK_NULL_HANDLE;
    char doing[96];
    snprintf(doing, sizeof doing, "compiling the shader %s", key->shader->name);
    device_check(d, compile(d, key, &handle), doing);
    return handle;
}

void pipeline_destroy(device *d, void *handle)
{
    if (!d->is_stuck)
        vkDestroyPipeline(d->handle, handle, NULL);
}
