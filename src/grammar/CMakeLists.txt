hearth_module(grammar hearth_text)
