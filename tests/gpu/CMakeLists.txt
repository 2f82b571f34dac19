# The GPU backend on an emulator, so that its kernels are tested where there is no GPU.
enable_language(CXX)
set(gpu ${PROJECT_SOURCE_DIR}/src/backend/gpu)
file(GLOB host CONFIGURE_DEPENDS *.c ${gpu}/*.c)
file(GLOB kernels CONFIGURE_DEPENDS ${gpu}/kernels/*.cu)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)

add_executable(test_gpu_emulated ${host} ${kernels})
set_target_properties(test_gpu_emulated PROPERTIES CXX_STANDARD 17 RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(test_gpu_emulated PRIVATE . ..)
# The alignment check stands in for the chip's own.
target_compile_options(test_gpu_emulated PRIVATE
    "$<$<COMPILE_LANGUAGE:CXX>:-xc++;-O1;-mavx2;-mf16c;-mfma;-ffp-contract=off;-fno-strict-aliasing>"
    "$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=alignment;-fsanitize-undefined-trap-on-error>")
target_link_libraries(test_gpu_emulated PRIVATE hearth_backend)
# With the shared memory of most consumer cards, and with the 64 KiB of compute capability 7.5.
add_test(NAME gpu_emulated COMMAND test_gpu_emulated)
add_test(NAME gpu_emulated_small COMMAND test_gpu_emulated Q8_0,layer,experts/fused,EXL3_M8 64)
set_tests_properties(gpu_emulated gpu_emulated_small PROPERTIES SKIP_RETURN_CODE 77)
