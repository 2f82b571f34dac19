hearth_module(sample hearth_plan hearth_text hearth_grammar)

# Lets the loops with a condition be vectorized, and keeps their rounding the same for every instruction set.
target_compile_options(hearth_sample PRIVATE -O3 -fno-trapping-math -ffp-contract=off)
