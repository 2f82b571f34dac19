hearth_module(draft hearth_state)
