# The HIP module. Clang compiles the kernels with nothing of ROCm; only the host's side needs its runtime.
set(rocm $ENV{ROCM_PATH} /opt/rocm)
find_program(HEARTH_HIP_COMPILER NAMES amdclang++ clang++-21 clang++-20 clang++-19 clang++
             HINTS ${rocm} PATH_SUFFIXES bin llvm/bin REQUIRED)
find_path(HEARTH_HIP_INCLUDE hip/hip_runtime_api.h HINTS ${rocm} PATH_SUFFIXES include REQUIRED)
find_library(HEARTH_HIP_LIBRARY amdhip64 HINTS ${rocm} PATH_SUFFIXES lib REQUIRED)
set(HEARTH_HIP_CHIPS "gfx1100;gfx1201" CACHE STRING "The chips to compile for, between commas or semicolons")
set(HEARTH_HIP_FLAGS -O3 CACHE STRING "More flags for the kernels")

string(REPLACE "," ";" chips "${HEARTH_HIP_CHIPS}")
list(JOIN chips , listed)
separate_arguments(flags NATIVE_COMMAND "${HEARTH_HIP_FLAGS}")
list(APPEND flags -x hip -std=c++17 -nogpuinc -nogpulib -nostdinc++ -mcode-object-version=5 -fPIC -fvisibility=hidden
     -mllvm -amdgpu-early-inline-all -mllvm -amdgpu-function-calls=false # a call needs a stack, in video memory
     -ffp-contract=off -fno-strict-aliasing -Wall $<$<BOOL:${HEARTH_WERROR}>:-Werror> -DHEARTH_HIP
     -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_SOURCE_DIR}/src -I${CMAKE_CURRENT_SOURCE_DIR} --offload-arch=${listed})

file(GLOB sources CONFIGURE_DEPENDS ../runtime/*.c *.c)
file(GLOB kernels CONFIGURE_DEPENDS ../kernels/*.cu)
foreach(kernel ${kernels})
    get_filename_component(name ${kernel} NAME_WE)
    set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
    add_custom_command(OUTPUT ${object}
        COMMAND ${HEARTH_HIP_COMPILER} ${flags} -MD -MF ${object}.d -c ${kernel} -o ${object}
        DEPENDS ${kernel} DEPFILE ${object}.d COMMENT "Building HIP kernels ${name}" COMMAND_EXPAND_LISTS VERBATIM)
    list(APPEND sources ${object})
endforeach()

add_library(hearth-hip MODULE ${sources})
target_include_directories(hearth-hip PRIVATE .)
target_include_directories(hearth-hip SYSTEM PRIVATE ${HEARTH_HIP_INCLUDE})
target_compile_definitions(hearth-hip PRIVATE __HIP_PLATFORM_AMD__ HEARTH_HIP_CHIPS=",${listed},")
target_link_libraries(hearth-hip PRIVATE hearth_hip_host ${HEARTH_HIP_LIBRARY})
target_link_options(hearth-hip PRIVATE -Wl,--no-undefined)
