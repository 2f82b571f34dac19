pkg_check_modules(HUB_LIBRARIES REQUIRED IMPORTED_TARGET libcurl)
hearth_module(hub hearth_format PkgConfig::HUB_LIBRARIES)
