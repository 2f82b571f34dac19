# The Vulkan and Direct3D 12 modules: the same dispatch code and shaders, each on its own layer.
if(NOT HEARTH_VULKAN AND NOT HEARTH_D3D12)
    return()
endif()
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)
include(shaders.cmake)

file(GLOB shared_sources CONFIGURE_DEPENDS *.c)
add_library(hearth_shader OBJECT ${shared_sources})
target_link_libraries(hearth_shader PUBLIC hearth_plan PkgConfig::XXHASH)

if(HEARTH_VULKAN)
    include(vulkan/module.cmake)
endif()
if(HEARTH_D3D12)
    include(d3d12/module.cmake)
endif()
