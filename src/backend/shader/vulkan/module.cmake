# It needs Vulkan's headers to build, and finds the loader when it runs.
find_path(HEARTH_VULKAN_HEADERS vulkan/vulkan_core.h HINTS $ENV{VULKAN_SDK}/include REQUIRED)

set(features)
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/probe.comp "#version 450\n#include \"common.glsl\"\nvoid main() {}\n")
foreach(feature ${all_features})
    string(TOUPPER HAS_${feature} macro)
    execute_process(COMMAND ${glslc} -D${macro} probe.comp -o probe.spv WORKING_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}
        RESULT_VARIABLE failed OUTPUT_QUIET ERROR_QUIET)
    if(failed)
        message(NOTICE "${HEARTH_GLSLC} is too old for the feature \"${feature}\": the faster shaders that need it "
            "are left out. -DHEARTH_GLSLC=PATH names a newer one.")
    else()
        list(APPEND features ${feature})
    endif()
endforeach()
feature_bits(built_features ${features})
embed_shaders(table spirv ${features})

file(GLOB sources CONFIGURE_DEPENDS vulkan/*.c)
add_library(hearth-vulkan MODULE ${sources} ${table})
target_include_directories(hearth-vulkan SYSTEM PRIVATE ${HEARTH_VULKAN_HEADERS})
target_compile_definitions(hearth-vulkan PRIVATE BUILT_FEATURES=${built_features}u
    VULKAN_LOADER="$<IF:$<PLATFORM_ID:Windows>,vulkan-1.dll,libvulkan.so.1>")
target_link_libraries(hearth-vulkan PRIVATE hearth_shader)

if(PROJECT_IS_TOP_LEVEL)
    include(${PROJECT_SOURCE_DIR}/tools/radeon/radeon.cmake)
endif()
