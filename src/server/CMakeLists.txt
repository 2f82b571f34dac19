pkg_check_modules(MICROHTTPD REQUIRED IMPORTED_TARGET libmicrohttpd>=0.9.71)
hearth_module(server hearth_engine hearth_text hearth_base PkgConfig::MICROHTTPD)
