# The GPU backend on an emulator, so that its kernels are tested where there is no GPU.
enable_language(CXX)
set(gpu ${PROJECT_SOURCE_DIR}/src/backend/gpu)
file(GLOB emulator CONFIGURE_DEPENDS *.c)
file(GLOB host CONFIGURE_DEPENDS ${gpu}/*.c)
file(GLOB kernels CONFIGURE_DEPENDS ${gpu}/kernels/*.cu)
file(GLOB cuda_kernels CONFIGURE_DEPENDS ${gpu}/cuda/*.cu)
set_source_files_properties(${kernels} ${cuda_kernels} PROPERTIES LANGUAGE CXX)

# The headers in this folder's VENDOR stand in for those of the same names in the backend's.
function(add_emulator name vendor)
    add_executable(${name} ${emulator} ${ARGN})
    set_target_properties(${name} PROPERTIES CXX_STANDARD 17 RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
    target_include_directories(${name} PRIVATE ${vendor} ${gpu}/${vendor} ..)
    # The alignment check stands in for the chip's own.
    target_compile_options(${name} PRIVATE
        "$<$<COMPILE_LANGUAGE:CXX>:-xc++;-O1;-mavx2;-mf16c;-mfma;-ffp-contract=off;-fno-strict-aliasing>"
        "$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=alignment;-fsanitize-undefined-trap-on-error>")
    target_link_libraries(${name} PRIVATE hearth_backend)
endfunction()

function(add_emulated_test name)
    add_test(NAME ${name} COMMAND ${ARGN})
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

add_emulator(test_gpu_emulated cuda ${host} ${kernels} ${cuda_kernels})
add_emulated_test(gpu_emulated test_gpu_emulated sm_86)
add_emulated_test(gpu_emulated_small test_gpu_emulated sm_75 Q8_0,layer,experts/fused,EXL3_M8)
add_emulated_test(gpu_emulated_hbm test_gpu_emulated sm_80 rows=70,long-glu,4352x23)

add_emulator(test_hip_emulated hip ${kernels})
target_link_libraries(test_hip_emulated PRIVATE hearth_hip_host)

# For each chip, every kernel that works on tiles and a sample of the others. Without WMMA the emulator is slow.
set(tiles attend/F16/size=96,attend/F16/window=33,project/Q4_K/gelu-of,trellis/project/rows=17)
set(rows Q6_K/4352x23/rows=1,IQ4_XS/256x130/rows=3,trellis/project/rows=4,route/ties,pick/ties/1-,delta/taps=2)
set(more attend/F16/size=128,attend/F16/lengths,attend/Q8_0/latent,experts/shared/,layer/Q4_K/mixture,tiers/with-cpu/F16)
set(sparse select/signed/F16/stale,sparse_attend/summary/means)
set(abilities sparse_attend/tokens/size=48,spread/sinkhorn/merged,delta/kda/large-alpha,route/by-token,combine/product-capped)
foreach(chip gfx1201 gfx1100)
    add_emulated_test(hip_emulated_${chip} test_hip_emulated ${chip} ${tiles},${rows},${more},${sparse},${abilities})
endforeach()
add_emulated_test(hip_emulated_gfx1010 test_hip_emulated gfx1010 ${tiles},${rows})
add_emulated_test(hip_emulated_gfx906 test_hip_emulated gfx906 ${tiles},${rows},experts/shared/,${sparse})
