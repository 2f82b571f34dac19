cmake_minimum_required(VERSION 3.22)
project(hearth VERSION 0.1.0 LANGUAGES C)

option(HEARTH_TESTS "Build the tests" ON)
option(HEARTH_WERROR "Treat warnings as errors" OFF)
option(HEARTH_CUDA "Build the CUDA backend" OFF)
option(HEARTH_VULKAN "Build the Vulkan backend" OFF)
option(HEARTH_GPU_EMULATOR "Test the GPU kernels on an emulator (x86-64; takes minutes)" OFF)
set(HEARTH_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=")

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_FLAGS_RELEASE "-O2") # assertions stay on: they guard the engine's own invariants
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
include(cmake/module.cmake)

# In dependency order: a folder includes only those before it.
foreach(folder base quant format text grammar reply plan model backend experts state sample draft hub engine page server cli)
    if(EXISTS ${PROJECT_SOURCE_DIR}/src/${folder}/CMakeLists.txt)
        add_subdirectory(src/${folder})
    endif()
endforeach()

if(HEARTH_TESTS)
    enable_testing()
    add_subdirectory(tests)
endif()
