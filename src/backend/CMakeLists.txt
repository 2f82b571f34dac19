add_subdirectory(reference)
add_subdirectory(cpu)
add_subdirectory(gpu)
add_subdirectory(shader)

hearth_module(backend hearth_reference hearth_cpu)
file(GLOB selftest_sources CONFIGURE_DEPENDS selftest/*.c)
target_sources(hearth_backend PRIVATE ${selftest_sources})
