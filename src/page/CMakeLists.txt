file(GLOB FILES CONFIGURE_DEPENDS web/*.html web/*.css web/*.js web/*.svg)
set(OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/page_files.inc)
set(script ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake)

# clang-tidy reads a tree that is configured but not built, so the table is written now as well.
if(NOT EXISTS ${OUTPUT})
    include(${script})
endif()
add_custom_command(OUTPUT ${OUTPUT} DEPENDS ${FILES} ${script} COMMENT "Embedding the chat page" VERBATIM
    COMMAND ${CMAKE_COMMAND} -DOUTPUT=${OUTPUT} "-DFILES=${FILES}" -P ${script})

hearth_module(page)
target_sources(hearth_page PRIVATE ${OUTPUT})
target_include_directories(hearth_page PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
