add_executable(fault_trials trials.c inject.c models.c ../engine/tiny.c ../media/samples.c ../reply/talk.c
    ../support/exact_arena.c ../support/http_client.c)
set_target_properties(fault_trials PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(fault_trials PRIVATE ..)
target_link_libraries(fault_trials PRIVATE hearth_server PkgConfig::CMOCKA)
foreach(call open opendir fstat read pread mmap munmap pthread_create)
    target_link_options(fault_trials PRIVATE LINKER:--wrap=${call})
endforeach()
add_test(NAME faults COMMAND fault_trials)
