pkg_check_modules(HUB_LIBRARIES REQUIRED IMPORTED_TARGET libcurl jansson)
hearth_module(hub hearth_base PkgConfig::HUB_LIBRARIES)
