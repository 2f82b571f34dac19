# The target `zip`: the program, its GPU modules, and the licences of all that is linked into them.
find_path(HEARTH_LICENCES licences NO_DEFAULT_PATH PATHS ${CMAKE_PREFIX_PATH})
set(name hearth-${PROJECT_VERSION}-windows-x64)
set(stage ${PROJECT_BINARY_DIR}/zip/${name})
set(programs)
set(strip_each)
foreach(target hearth hearth-vulkan hearth-d3d12)
    if(TARGET ${target})
        list(APPEND programs ${target})
        list(APPEND strip_each COMMAND ${CMAKE_STRIP} $<TARGET_FILE:${target}> -o ${stage}/$<TARGET_FILE_NAME:${target}>)
    endif()
endforeach()

if(HEARTH_LICENCES)
    add_custom_target(zip DEPENDS ${programs} VERBATIM
        COMMAND ${CMAKE_COMMAND} -E rm -rf ${stage}
        COMMAND ${CMAKE_COMMAND} -E copy_directory ${HEARTH_LICENCES}/licences ${stage}/licences
        COMMAND ${CMAKE_COMMAND} -E copy ${PROJECT_SOURCE_DIR}/LICENSE ${PROJECT_SOURCE_DIR}/README.md ${stage}
        COMMAND ${CMAKE_COMMAND} -E copy_directory ${PROJECT_SOURCE_DIR}/docs ${stage}/docs
        ${strip_each}
        COMMAND ${CMAKE_COMMAND} -E chdir ${stage}/.. ${CMAKE_COMMAND} -E tar cf ../${name}.zip --format=zip ${name})
endif()
