hearth_module(reference hearth_plan)
