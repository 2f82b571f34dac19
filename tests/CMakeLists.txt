# tests/FOLDER/test_NAME.c becomes the test FOLDER_NAME, linked with src/FOLDER and that folder's other C files.
# A NAME that ends in _posix or _win32 is for those systems alone.
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

file(GLOB tests CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */test_*.c)
if(WIN32)
    list(FILTER tests EXCLUDE REGEX "_posix\\.c$")
else()
    list(FILTER tests EXCLUDE REGEX "_win32\\.c$")
endif()
foreach(test ${tests})
    string(REGEX MATCH "^(.*)/test_(.*)\\.c$" matched ${test})
    set(folder ${CMAKE_MATCH_1})
    set(name ${folder}_${CMAKE_MATCH_2})
    file(GLOB helpers CONFIGURE_DEPENDS ${folder}/*.c)
    list(FILTER helpers EXCLUDE REGEX "/test_[^/]*$")
    add_executable(test_${name} ${test} ${helpers})
    set_target_properties(test_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
    target_include_directories(test_${name} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
    target_compile_definitions(test_${name} PRIVATE TESTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}")
    target_link_libraries(test_${name} PRIVATE hearth_${folder} PkgConfig::CMOCKA)
    add_test(NAME ${name} COMMAND test_${name})
endforeach()

if(NOT WIN32) # the linker drops the parts of the tuner that need a device
    set(shader ${PROJECT_SOURCE_DIR}/src/backend/shader)
    pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash>=0.8)
    foreach(test test_backend_tuner_posix test_backend_tuning_file_posix)
        target_sources(${test} PRIVATE ${shader}/store.c ${shader}/tuner.c)
        target_compile_options(${test} PRIVATE -ffunction-sections)
        target_link_libraries(${test} PRIVATE PkgConfig::XXHASH -Wl,--gc-sections)
    endforeach()
endif()

add_executable(render_templates templates/render.c)
set_target_properties(render_templates PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(render_templates PRIVATE hearth_text)

add_executable(read_image media/driver/main.c)
set_target_properties(read_image PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(read_image PRIVATE hearth_media)

add_executable(run_grammars grammar/driver/main.c grammar/toy.c)
set_target_properties(run_grammars PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(run_grammars PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(run_grammars PRIVATE hearth_grammar)

# Beside the program, to find the same GPU modules.
add_executable(mtp_logits oracle/driver/mtp_logits.c)
set_target_properties(mtp_logits PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(mtp_logits PRIVATE hearth_engine)

add_executable(image_logits oracle/driver/image_logits.c)
set_target_properties(image_logits PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(image_logits PRIVATE hearth_engine)

add_executable(routing experts/driver/main.c experts/driver/record.c experts/replay.c)
set_target_properties(routing PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(routing PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(routing PRIVATE hearth_experts hearth_model hearth_text)

add_library(three_gpus MODULE engine/driver/three_gpus.c)
set_target_properties(three_gpus PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(three_gpus PRIVATE hearth_reference)

if(CMAKE_SYSTEM_NAME STREQUAL Linux)
    add_subdirectory(fuzz)
    add_subdirectory(faults)
endif()

if(HEARTH_GPU_EMULATOR)
    add_subdirectory(gpu)
endif()
