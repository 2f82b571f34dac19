hearth_module(state hearth_base)
