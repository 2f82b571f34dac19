hearth_module(base Threads::Threads m ${CMAKE_DL_LIBS})
target_compile_definitions(hearth_base PRIVATE _GNU_SOURCE)
