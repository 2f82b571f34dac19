# The options that every C target shares, and the function that turns a folder into a library.
add_library(hearth_options INTERFACE)
target_include_directories(hearth_options INTERFACE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(hearth_options INTERFACE HEARTH_VERSION="${PROJECT_VERSION}")
target_compile_options(hearth_options INTERFACE
    "$<$<COMPILE_LANGUAGE:C>:-Wall;-Wextra;-Wshadow;-Wvla;-Wstrict-prototypes;-Wmissing-prototypes>"
    "$<$<COMPILE_LANGUAGE:C>:-Wno-missing-field-initializers;-fno-math-errno>"
    "$<$<AND:$<COMPILE_LANGUAGE:C>,$<BOOL:${HEARTH_WERROR}>>:-Werror>")
if(MINGW)
    # MinGW's own printf is C99's. GCC spills AVX registers to a stack that Windows does not align for them.
    target_compile_definitions(hearth_options INTERFACE __USE_MINGW_ANSI_STDIO=1)
    target_compile_options(hearth_options INTERFACE "$<$<COMPILE_LANG_AND_ID:C,GNU>:-Wa,-muse-unaligned-vector-move>")
    target_link_options(hearth_options INTERFACE LINKER:--stack,8388608)
endif()
if(HEARTH_SANITIZE)
    target_compile_options(hearth_options INTERFACE
        "$<$<COMPILE_LANGUAGE:C>:-fsanitize=${HEARTH_SANITIZE};-fno-sanitize-recover=all;-fno-omit-frame-pointer>")
    target_link_options(hearth_options INTERFACE -fsanitize=${HEARTH_SANITIZE})
endif()

# hearth_module(NAME [LIBRARY...]) builds every C file of the current folder into the library hearth_NAME.
function(hearth_module name)
    file(GLOB sources CONFIGURE_DEPENDS *.c)
    add_library(hearth_${name} STATIC ${sources})
    target_link_libraries(hearth_${name} PUBLIC hearth_options ${ARGN})
endfunction()
