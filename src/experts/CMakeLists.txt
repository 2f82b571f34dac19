pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash>=0.8)
hearth_module(experts hearth_backend PkgConfig::XXHASH)
