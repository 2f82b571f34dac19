pkg_check_modules(TEXT_LIBRARIES REQUIRED IMPORTED_TARGET jansson>=2.14 libpcre2-8 libutf8proc libxxhash>=0.8)
hearth_module(text hearth_base hearth_format PkgConfig::TEXT_LIBRARIES)

file(GLOB jinja_sources CONFIGURE_DEPENDS jinja/*.c)
target_sources(hearth_text PRIVATE ${jinja_sources})
