file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(hearth ${sources})
target_link_libraries(hearth PRIVATE hearth_server hearth_engine hearth_text hearth_base)

pkg_check_modules(LIBEDIT IMPORTED_TARGET libedit)
if(LIBEDIT_FOUND)
    target_link_libraries(hearth PRIVATE PkgConfig::LIBEDIT)
    target_compile_definitions(hearth PRIVATE HAVE_LIBEDIT)
endif()
