hearth_module(quant hearth_base)
