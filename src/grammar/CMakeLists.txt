hearth_module(grammar hearth_text)

file(GLOB schema_sources CONFIGURE_DEPENDS schema/*.c)
target_sources(hearth_grammar PRIVATE ${schema_sources})
