pkg_check_modules(MICROHTTPD REQUIRED IMPORTED_TARGET libmicrohttpd>=0.9.71)
hearth_module(server hearth_page hearth_engine hearth_text hearth_base PkgConfig::MICROHTTPD)
file(GLOB api_sources CONFIGURE_DEPENDS api/*.c)
target_sources(hearth_server PRIVATE ${api_sources})
