hearth_module(reference hearth_plan)
target_compile_options(hearth_reference PRIVATE $<$<CONFIG:Release>:-O3>) # vectorizes its plain loops
