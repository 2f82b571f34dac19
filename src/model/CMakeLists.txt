hearth_module(model hearth_plan hearth_format)
