hearth_module(reply hearth_text hearth_grammar)
