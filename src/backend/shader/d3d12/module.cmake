# It needs spirv-cross to build, and finds a compiler of HLSL when it runs.
if(NOT WIN32)
    message(FATAL_ERROR "The Direct3D 12 backend builds only for Windows: see docs/d3d12.md")
endif()
find_program(HEARTH_SPIRV_CROSS spirv-cross HINTS $ENV{VULKAN_SDK}/bin REQUIRED)
embed_shaders(table hlsl subgroups dot) # only the shaders for matrices use halves

file(GLOB sources CONFIGURE_DEPENDS d3d12/*.c)
add_library(hearth-d3d12 MODULE ${sources} ${table})
target_link_libraries(hearth-d3d12 PRIVATE hearth_shader d3d12 dxgi)
