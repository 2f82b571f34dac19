pkg_check_modules(MEDIA_LIBRARIES REQUIRED IMPORTED_TARGET libjpeg libpng)
hearth_module(media hearth_base PkgConfig::MEDIA_LIBRARIES)
