# hearth::hearth, the library that other programs link. It is shared, but static on Windows.
set(hearth_modules)
foreach(module cuda hip vulkan d3d12 openmpi mpich)
    if(TARGET hearth-${module})
        list(APPEND hearth_modules hearth-${module})
    endif()
endforeach()

if(WIN32)
    add_library(hearth_library INTERFACE)
    target_link_libraries(hearth_library INTERFACE $<LINK_ONLY:hearth_engine>)
else()
    set(exports ${CMAKE_CURRENT_LIST_DIR}/exports.map)
    add_library(hearth_library SHARED $<TARGET_OBJECTS:hearth_engine>)
    target_link_libraries(hearth_library PRIVATE hearth_engine)
    # The modules stay loaded and libcurl stays initialized, so the library does too.
    target_link_options(hearth_library PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
    # SOVERSION rises only if a line has to leave tests/compatibility/library.txt.
    set_target_properties(hearth_library PROPERTIES OUTPUT_NAME hearth EXPORT_NAME hearth LINKER_LANGUAGE C
        VERSION ${PROJECT_VERSION} SOVERSION 0 LINK_DEPENDS ${exports})
endif()
target_include_directories(hearth_library INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
add_library(hearth::hearth ALIAS hearth_library)
if(hearth_modules AND NOT PROJECT_IS_TOP_LEVEL)
    add_dependencies(hearth_library ${hearth_modules}) # also under EXCLUDE_FROM_ALL
endif()
