pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
hearth_module(format hearth_quant PkgConfig::JANSSON)
