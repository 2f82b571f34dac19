/* Loads Vulkan, finds the devices that can run the shaders and what each offers, and turns those features on. */
#include "backend/shader/vulkan/api.h"

#include "base/module.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEFINE_CALL(name) PFN_##name name;
VULKAN_CALLS(DEFINE_CALL)
DEFINE_CALL(vkGetMemoryHostPointerPropertiesEXT)

/* VK_KHR_cooperative_matrix, which is newer than the headers of some distributions. */
#define MATRIX_EXTENSION "VK_KHR_cooperative_matrix"
enum { MATRIX_FEATURES_TYPE = 1000506000, MATRIX_SHAPE_TYPE = 1000506001, OF_F16 = 0, OF_F32 = 1, IN_SUBGROUP = 3 };

typedef struct matrix_features {
    VkStructureType type;
    void *next;
    VkBool32 matrices, robust_access;
} matrix_features;

typedef struct matrix_shape {
    VkStructureType type;
    void *next;
    uint32_t m, n, k, a, b, c, result, saturates, scope;
} matrix_shape;

typedef VkResult(VKAPI_PTR *list_matrix_shapes)(VkPhysicalDevice, uint32_t *, matrix_shape *);

/* Found once, and kept for the rest of the process. */
static struct {
    VkInstance instance;
    list_matrix_shapes list_shapes;
    adapter adapters[MOST_ADAPTERS];
    int count;
} found;

static bool load(error *err)
{
    const void *symbol = module_load(VULKAN_LOADER, "vkGetInstanceProcAddr", err);
    if (!symbol) {
        error_prefix(err, "no Vulkan loader is installed");
        return false;
    }
    PFN_vkGetInstanceProcAddr find = NULL;
    memcpy(&find, &symbol, sizeof find);
    VkApplicationInfo application = {VK_STRUCTURE_TYPE_APPLICATION_INFO, .pApplicationName = "Hearth",
                                     .apiVersion = VK_API_VERSION_1_2};
    VkInstanceCreateInfo info = {VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
    VkResult result = ((PFN_vkCreateInstance)find(NULL, "vkCreateInstance"))(&info, NULL, &found.instance);
    if (!vulkan_check(result, "starting Vulkan", err))
        return false;
    bool complete = true;
#define FIND_CALL(name) complete &= (name = (PFN_##name)find(found.instance, #name)) != NULL;
    VULKAN_CALLS(FIND_CALL)
    vkGetMemoryHostPointerPropertiesEXT =
        (PFN_vkGetMemoryHostPointerPropertiesEXT)find(found.instance, "vkGetMemoryHostPointerPropertiesEXT");
    found.list_shapes = (list_matrix_shapes)find(found.instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
    return complete || FAIL(err, HEARTH_DEVICE, "the Vulkan loader is older than version 1.2");
}

static bool has_extension(VkPhysicalDevice handle, const char *name)
{
    uint32_t count = 0;
    vkEnumerateDeviceExtensionProperties(handle, NULL, &count, NULL);
    VkExtensionProperties *all = calloc(count + 1, sizeof *all);
    bool has = false;
    if (all && vkEnumerateDeviceExtensionProperties(handle, NULL, &count, all) >= 0)
        for (uint32_t i = 0; i < count; i++)
            has |= strcmp(all[i].extensionName, name) == 0;
    free(all);
    return has;
}

/* Puts a structure second in a chain. */
static void chain(void *head, void *link)
{
    void *next = NULL;
    size_t at = offsetof(VkBaseOutStructure, pNext);
    memcpy(&next, (char *)head + at, sizeof next);
    memcpy((char *)link + at, &next, sizeof next);
    memcpy((char *)head + at, &link, sizeof link);
}

static VkPhysicalDeviceProperties ask_properties(const adapter *a, void *more)
{
    VkPhysicalDeviceProperties2 all = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, more};
    vkGetPhysicalDeviceProperties2(a->handle, &all);
    return all.properties;
}

static VkPhysicalDeviceFeatures ask_features(const adapter *a, void *more)
{
    VkPhysicalDeviceFeatures2 all = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, more};
    vkGetPhysicalDeviceFeatures2(a->handle, &all);
    return all.features;
}

/* Shaders count on full subgroups of a size that they know, and without size control a driver promises neither. */
static void find_subgroups(adapter *a, const VkPhysicalDeviceVulkan11Properties *basic)
{
    const VkFlags needed = VK_SUBGROUP_FEATURE_BASIC_BIT | VK_SUBGROUP_FEATURE_ARITHMETIC_BIT |
                           VK_SUBGROUP_FEATURE_BALLOT_BIT | VK_SUBGROUP_FEATURE_SHUFFLE_BIT;
    if ((basic->subgroupSupportedOperations & needed) != needed ||
        !has_extension(a->handle, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME))
        return;
    VkPhysicalDeviceSubgroupSizeControlFeatures control = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES};
    VkPhysicalDeviceSubgroupSizeControlProperties sizes = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES};
    ask_features(a, &control);
    ask_properties(a, &sizes);
    /* Asking for a size limits the subgroups in a workgroup, so a device with only one size is not asked. */
    a->sizes_subgroups = control.subgroupSizeControl && sizes.minSubgroupSize < sizes.maxSubgroupSize &&
                         sizes.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT;
    int usual = (int)basic->subgroupSize;
    int least = a->sizes_subgroups ? MAX(4, (int)sizes.minSubgroupSize) : usual;
    int most = a->sizes_subgroups ? MIN(64, (int)sizes.maxSubgroupSize) : usual;
    while (least < most && (uint32_t)least * sizes.maxComputeWorkgroupSubgroups < 256)
        least *= 2;
    if (!control.computeFullSubgroups || least < 4 || most > 64 || least > most)
        return;
    a->traits.features |= FEATURE_SUBGROUPS;
    a->traits.subgroup = MAX(least, MIN(usual, most));
    a->traits.least_subgroup = least;
    a->traits.most_subgroup = most;
    if (a->sizes_subgroups)
        a->traits.most_threads = (int)MIN((uint64_t)a->traits.most_threads,
                                          (uint64_t)a->traits.subgroup * sizes.maxComputeWorkgroupSubgroups);
}

/* Drivers emulate the instruction where the chip lacks it, and floats are then faster. */
static void find_dot(adapter *a)
{
    if (!has_extension(a->handle, VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME))
        return;
    VkPhysicalDeviceShaderIntegerDotProductFeatures dot = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES};
    VkPhysicalDeviceShaderIntegerDotProductProperties speed = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES};
    ask_features(a, &dot);
    ask_properties(a, &speed);
    if (dot.shaderIntegerDotProduct && (speed.integerDotProduct4x8BitPackedSignedAccelerated || a->traits.is_software))
        a->traits.features |= FEATURE_DOT;
}

/* Takes the largest shape with no side above 16. */
static void find_matrices(adapter *a)
{
    if (!found.list_shapes || !has_extension(a->handle, MATRIX_EXTENSION))
        return;
    matrix_features offered = {(VkStructureType)MATRIX_FEATURES_TYPE};
    ask_features(a, &offered);
    matrix_shape shapes[64];
    uint32_t count = COUNT_OF(shapes);
    for (uint32_t i = 0; i < count; i++)
        shapes[i] = (matrix_shape){(VkStructureType)MATRIX_SHAPE_TYPE};
    if (!offered.matrices || found.list_shapes(a->handle, &count, shapes) < 0)
        return;
    device_traits *t = &a->traits;
    for (const matrix_shape *s = shapes; s < shapes + count; s++) {
        if (s->a != OF_F16 || s->b != OF_F16 || s->c != OF_F32 || s->result != OF_F32 || s->scope != IN_SUBGROUP ||
            MAX(s->m, MAX(s->n, s->k)) > 16 || (int)(s->m * s->n * s->k) <= t->matrix_m * t->matrix_n * t->matrix_k)
            continue;
        t->matrix_m = (int)s->m, t->matrix_n = (int)s->n, t->matrix_k = (int)s->k;
        t->features |= FEATURE_MATRIX;
    }
}

/* The main one has no graphics if there is such, so that the desktop does not wait behind a prompt. A family that
 * can do nothing but copy has an engine of its own. */
static bool find_queues(adapter *a)
{
    VkQueueFamilyProperties families[16];
    uint32_t count = COUNT_OF(families);
    vkGetPhysicalDeviceQueueFamilyProperties(a->handle, &count, families);
    bool has_one = false;
    for (uint32_t i = 0; i < count; i++) {
        VkQueueFlags flags = families[i].queueFlags;
        if (!(flags & VK_QUEUE_COMPUTE_BIT) || (has_one && flags & VK_QUEUE_GRAPHICS_BIT))
            continue;
        has_one = true;
        a->families[QUEUE_MAIN] = a->families[QUEUE_COPIES] = i;
        a->stamp_bits = families[i].timestampValidBits;
    }
    for (uint32_t i = 0; i < count; i++)
        if ((families[i].queueFlags & ~(VkFlags)VK_QUEUE_SPARSE_BINDING_BIT) == VK_QUEUE_TRANSFER_BIT)
            a->families[QUEUE_COPIES] = i;
    return has_one;
}

static bool examine(adapter *a, error *why)
{
    a->properties = ask_properties(a, NULL);
    const VkPhysicalDeviceLimits *limits = &a->properties.limits;
    if (a->properties.apiVersion < VK_API_VERSION_1_2)
        return FAIL(why, HEARTH_DEVICE, "the driver of %.100s is older than Vulkan 1.2", a->properties.deviceName);
    VkPhysicalDeviceVulkan11Properties basic = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES};
    VkPhysicalDeviceVulkan11Features first = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES};
    VkPhysicalDeviceVulkan12Features second = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES, &first};
    ask_properties(a, &basic);
    if (!ask_features(a, &second).shaderStorageBufferArrayDynamicIndexing || !find_queues(a) ||
        limits->maxPerStageDescriptorStorageBuffers < SLOTS + MOST_BANKS ||
        MIN(limits->maxComputeWorkGroupInvocations, limits->maxComputeWorkGroupSize[0]) < 256)
        return FAIL(why, HEARTH_DEVICE, "%.100s cannot index %d buffers in workgroups of 256", a->properties.deviceName,
                    SLOTS + MOST_BANKS);

    size_t most_buffer_bytes = (size_t)MIN(basic.maxMemoryAllocationSize, (1u << 31) - (1u << 16));
    a->traits = (device_traits){
        .subgroup = 1,
        .least_subgroup = 1,
        .most_subgroup = 1,
        .most_threads = (int)MIN(limits->maxComputeWorkGroupInvocations, limits->maxComputeWorkGroupSize[0]),
        .shared_bytes = (int)limits->maxComputeSharedMemorySize,
        .most_buffer_bytes = most_buffer_bytes,
        .most_range_bytes = MIN(limits->maxStorageBufferRange, most_buffer_bytes) / RANGE_ALIGNMENT * RANGE_ALIGNMENT,
        .has_clock = a->stamp_bits != 0,
        .is_software = a->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU,
    };
    a->has_budget = has_extension(a->handle, VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
    if (has_extension(a->handle, VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME)) {
        VkPhysicalDeviceExternalMemoryHostPropertiesEXT host = {
            VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_EXTERNAL_MEMORY_HOST_PROPERTIES_EXT};
        ask_properties(a, &host);
        a->traits.import_alignment = host.minImportedHostPointerAlignment;
    }
    find_subgroups(a, &basic);
    find_dot(a);
    if (second.shaderFloat16 && first.storageBuffer16BitAccess)
        a->traits.features |= FEATURE_HALF;
    if (a->traits.features & FEATURE_HALF && a->traits.features & FEATURE_SUBGROUPS &&
        second.vulkanMemoryModelDeviceScope)
        find_matrices(a);
    a->traits.features &= BUILT_FEATURES;
    snprintf(a->traits.identity, sizeof a->traits.identity, "vulkan-%04x-%04x-%08x", a->properties.vendorID,
             a->properties.deviceID, a->properties.driverVersion);
    return true;
}

static int rank(const adapter *a)
{
    return a->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 0 : a->traits.is_software ? 2 : 1;
}

int adapters_survey(error *why)
{
    VkPhysicalDevice handles[MOST_ADAPTERS];
    uint32_t count = MOST_ADAPTERS;
    if (!load(why) ||
        !vulkan_check(vkEnumeratePhysicalDevices(found.instance, &count, handles), "listing devices", why))
        return 0;
    error_set(why, HEARTH_DEVICE, "no Vulkan driver has a device");
    for (uint32_t i = 0; i < count; i++) {
        adapter a = {handles[i]};
        if (!examine(&a, why))
            continue;
        int at = found.count++;
        for (; at > 0 && rank(found.adapters + at - 1) > rank(&a); at--)
            found.adapters[at] = found.adapters[at - 1];
        found.adapters[at] = a;
    }
    return found.count;
}

const adapter *adapter_at(int index)
{
    return index < adapter_count() ? found.adapters + index : NULL;
}

static void describe_driver(const adapter *a, device_info *info)
{
    VkPhysicalDeviceVulkan11Properties basic = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES};
    VkPhysicalDeviceDriverProperties driver = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES, &basic};
    ask_properties(a, &driver);
    snprintf(info->driver, sizeof info->driver, "%.30s %.60s", driver.driverName, driver.driverInfo);
    unsigned has = a->traits.features;
    snprintf(info->features, sizeof info->features, "subgroups of %d%s%s%s", a->traits.subgroup,
             has & FEATURE_DOT ? ", dot" : "", has & FEATURE_HALF ? ", half" : "",
             has & FEATURE_MATRIX ? ", matrix" : "");
    if (basic.deviceLUIDValid)
        memcpy(&info->luid, basic.deviceLUID, sizeof info->luid);
    if (has_extension(a->handle, VK_EXT_PCI_BUS_INFO_EXTENSION_NAME)) {
        VkPhysicalDevicePCIBusInfoPropertiesEXT bus = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PCI_BUS_INFO_PROPERTIES_EXT};
        ask_properties(a, &bus);
        device_set_pci(info, bus.pciDomain, bus.pciBus, bus.pciDevice);
    }
}

/* `budget` is all zeros if the driver does not tell. */
static VkPhysicalDeviceMemoryProperties read_memory(const adapter *a, VkPhysicalDeviceMemoryBudgetPropertiesEXT *budget)
{
    *budget =
        (VkPhysicalDeviceMemoryBudgetPropertiesEXT){VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
    VkPhysicalDeviceMemoryProperties2 memory = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2,
                                                a->has_budget ? budget : NULL};
    vkGetPhysicalDeviceMemoryProperties2(a->handle, &memory);
    return memory.memoryProperties;
}

size_t adapter_excess_bytes(const adapter *a)
{
    VkPhysicalDeviceMemoryBudgetPropertiesEXT budget;
    VkPhysicalDeviceMemoryProperties memory = read_memory(a, &budget);
    size_t most = 0;
    for (uint32_t i = 0; i < memory.memoryHeapCount; i++)
        if (memory.memoryHeaps[i].flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT && budget.heapUsage[i] > budget.heapBudget[i])
            most = MAX(most, budget.heapUsage[i] - budget.heapBudget[i]);
    return most;
}

device_info adapter_describe(const adapter *a)
{
    device_info info = {.is_gpu = true, .shares_ram = rank(a) > 0, .is_software = a->traits.is_software};
    snprintf(info.name, sizeof info.name, "Vulkan%d", (int)(a - found.adapters) % MOST_ADAPTERS);
    snprintf(info.description, sizeof info.description, "%.127s", a->properties.deviceName);
    describe_driver(a, &info);
    VkPhysicalDeviceMemoryBudgetPropertiesEXT budget;
    VkPhysicalDeviceMemoryProperties memory = read_memory(a, &budget);
    for (uint32_t i = 0; i < memory.memoryHeapCount; i++) {
        VkMemoryHeap heap = memory.memoryHeaps[i];
        size_t free_bytes =
            a->has_budget ? budget.heapBudget[i] - MIN(budget.heapUsage[i], budget.heapBudget[i]) : heap.size;
        if (info.shares_ram) {
            info.total_bytes += heap.size;
            info.free_bytes += free_bytes;
        } else if (heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT && heap.size > info.total_bytes) {
            info.total_bytes = heap.size;
            info.free_bytes = free_bytes;
        }
    }
    return info;
}

unsigned device_features(int index)
{
    return adapter_at(index)->traits.features;
}

VkResult adapter_start(const adapter *a, unsigned features, VkDevice *handle)
{
    VkPhysicalDeviceVulkan11Features first = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES,
                                              .storageBuffer16BitAccess = !!(features & FEATURE_HALF)};
    VkPhysicalDeviceVulkan12Features second = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES, &first,
                                               .shaderFloat16 = !!(features & FEATURE_HALF),
                                               .vulkanMemoryModel = !!(features & FEATURE_MATRIX),
                                               .vulkanMemoryModelDeviceScope = !!(features & FEATURE_MATRIX)};
    VkPhysicalDeviceSubgroupSizeControlFeatures control = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES, NULL, a->sizes_subgroups, VK_TRUE};
    VkPhysicalDeviceShaderIntegerDotProductFeatures dot = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES, NULL, VK_TRUE};
    matrix_features matrices = {(VkStructureType)MATRIX_FEATURES_TYPE, NULL, VK_TRUE};
    const struct {
        bool wanted;
        const char *name;
        void *features;
    } extensions[] = {
        {features & FEATURE_SUBGROUPS, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME, &control},
        {features & FEATURE_DOT, VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME, &dot},
        {features & FEATURE_MATRIX, MATRIX_EXTENSION, &matrices},
        {a->has_budget, VK_EXT_MEMORY_BUDGET_EXTENSION_NAME},
        {a->traits.import_alignment != 0, VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME},
    };
    const char *names[COUNT_OF(extensions)];
    uint32_t count = 0;
    for (size_t i = 0; i < COUNT_OF(extensions); i++) {
        if (extensions[i].wanted)
            names[count++] = extensions[i].name;
        if (extensions[i].wanted && extensions[i].features)
            chain(&second, extensions[i].features);
    }
    float priority = 1;
    VkDeviceQueueCreateInfo queues[QUEUE_COUNT];
    for (int i = 0; i < QUEUE_COUNT; i++)
        queues[i] =
            (VkDeviceQueueCreateInfo){VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, .queueFamilyIndex = a->families[i],
                                      .queueCount = 1, .pQueuePriorities = &priority};
    VkPhysicalDeviceFeatures core = {.shaderStorageBufferArrayDynamicIndexing = VK_TRUE};
    VkDeviceCreateInfo info = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                               &second,
                               .queueCreateInfoCount = adapter_family_count(a),
                               .pQueueCreateInfos = queues,
                               .enabledExtensionCount = count,
                               .ppEnabledExtensionNames = names,
                               .pEnabledFeatures = &core};
    return vkCreateDevice(a->handle, &info, NULL, handle);
}
