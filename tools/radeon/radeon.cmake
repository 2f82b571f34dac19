# The Vulkan module's own sources, as a program that makes pipelines and runs nothing. Needs their lists.
set(idle_sources ${shared_sources} ${sources})
list(FILTER idle_sources EXCLUDE REGEX "/(lists|upload)\\.c$")
add_executable(make_pipelines EXCLUDE_FROM_ALL ${CMAKE_CURRENT_LIST_DIR}/make_pipelines.c ${CMAKE_CURRENT_LIST_DIR}/idle.c
    ${idle_sources} ${table})
target_include_directories(make_pipelines SYSTEM PRIVATE ${HEARTH_VULKAN_HEADERS})
target_compile_definitions(make_pipelines PRIVATE $<TARGET_PROPERTY:hearth-vulkan,COMPILE_DEFINITIONS>)
target_link_libraries(make_pipelines PRIVATE hearth_model $<TARGET_PROPERTY:hearth_shader,LINK_LIBRARIES>)
set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/idle.c PROPERTIES COMPILE_OPTIONS -Wno-unused-parameter)
target_link_options(make_pipelines PRIVATE LINKER:--wrap=device_expect_pipeline)
