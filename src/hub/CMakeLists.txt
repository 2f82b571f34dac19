pkg_check_modules(HUB_LIBRARIES REQUIRED IMPORTED_TARGET GLOBAL libcurl jansson)
hearth_module(hub hearth_base PkgConfig::HUB_LIBRARIES)
