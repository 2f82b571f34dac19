pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash>=0.8)
hearth_module(state hearth_plan PkgConfig::XXHASH)
