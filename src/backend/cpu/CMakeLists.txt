hearth_module(cpu hearth_plan)

# Compiles the kernels for one instruction set. Only what they write as a fused multiply-add is fused, so that two
# copies of a loop round alike.
function(hearth_cpu_variant name)
    cmake_parse_arguments(arg "" VECTOR_BYTES "SOURCES;OPTIONS" ${ARGN})
    add_library(hearth_cpu_${name} OBJECT ${arg_SOURCES})
    target_link_libraries(hearth_cpu_${name} PRIVATE hearth_options)
    target_compile_definitions(hearth_cpu_${name} PRIVATE VARIANT=${name} VECTOR_BYTES=${arg_VECTOR_BYTES})
    target_compile_options(hearth_cpu_${name} PRIVATE -ffp-contract=off ${arg_OPTIONS})
    target_sources(hearth_cpu PRIVATE $<TARGET_OBJECTS:hearth_cpu_${name}>)
endfunction()

file(GLOB kernels CONFIGURE_DEPENDS kernels/*.c)
set(integer_kernels kernels/activations.c kernels/blocks.c kernels/bundles.c kernels/codebook_blocks.c kernels/packed.c
    kernels/trellis.c)
hearth_cpu_variant(plain VECTOR_BYTES 16 SOURCES ${kernels})
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
    set(avx2 -mavx2 -mfma -mf16c -mtune=skylake)
    set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
    hearth_cpu_variant(avx2 VECTOR_BYTES 32 SOURCES ${kernels} OPTIONS ${avx2})
    hearth_cpu_variant(avxvnni VECTOR_BYTES 32 SOURCES ${integer_kernels} OPTIONS ${avx2} -mavxvnni)
    hearth_cpu_variant(avx512 VECTOR_BYTES 64 SOURCES ${kernels} OPTIONS ${avx512})
    hearth_cpu_variant(avx512vnni VECTOR_BYTES 64 SOURCES ${integer_kernels} OPTIONS ${avx512} -mavx512vnni)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
    hearth_cpu_variant(neon VECTOR_BYTES 16 SOURCES ${kernels} OPTIONS -march=armv8.2-a+dotprod)
endif()
