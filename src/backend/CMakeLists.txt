add_subdirectory(reference)
add_subdirectory(cpu)
if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/gpu/CMakeLists.txt)
    add_subdirectory(gpu)
endif()

hearth_module(backend hearth_reference hearth_cpu)
file(GLOB selftest_sources CONFIGURE_DEPENDS selftest/*.c)
target_sources(hearth_backend PRIVATE ${selftest_sources})
