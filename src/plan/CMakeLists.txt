hearth_module(plan hearth_quant hearth_base)
