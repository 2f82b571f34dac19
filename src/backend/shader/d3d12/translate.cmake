# Turns the SPIR-V in INPUT into the HLSL in OUTPUT, with the program SPIRV_CROSS. MODEL is 51 or 60.
execute_process(COMMAND ${SPIRV_CROSS} ${INPUT} --hlsl --shader-model ${MODEL}
    --force-zero-initialized-variables # FXC refuses to pass on what may have no value
    OUTPUT_VARIABLE text COMMAND_ERROR_IS_FATAL ANY)
string(REPLACE "\r" "" text "${text}")

# A slot has several names in GLSL, and may have one in HLSL.
string(REGEX REPLACE
    "[a-z ]*R?W?ByteAddressBuffer ([A-Za-z0-9_]+)(\\[16\\])? : register\\([tu]([0-9]+), space0\\);"
    "#define \\1 slot_\\3" text "${text}")
string(REPLACE "cbuffer args_block\n" "cbuffer args_block : register(b0)\n" text "${text}")
string(REPLACE "\n[numthreads(" "\nWAVE_SIZE [numthreads(" text "${text}")

# The stand-ins of common.glsl.
string(REGEX REPLACE "(\nint packed_dot[_0-9]*\\(int a, int b\\)\n{\n)[^\n]*"
    "\\1return dot4add_i8packed(a, b, 0);" text "${text}")
string(REGEX REPLACE "(\nuint packed_dot[_0-9]*\\(uint a, uint b\\)\n{\n)[^\n]*"
    "\\1return dot4add_u8packed(a, b, 0);" text "${text}")
if(text MATCHES "packed_dot[_0-9]*\\([^\n]*\n{\n " OR text MATCHES "ByteAddressBuffer")
    message(FATAL_ERROR "${SPIRV_CROSS} wrote ${INPUT} in a form that this script does not know")
endif()

# FXC takes no ?: in the size of an array.
string(REGEX REPLACE "\nstatic const (u?int) ([A-Za-z0-9_]+) = ([A-Za-z0-9_]+) \\? ([^ ;]+) : ([^ ;]+);"
    "\nstatic const \\1 \\2 = \\1(\\3) * \\4 + \\1(!\\3) * \\5;" text "${text}")

# Compilers expand every weight type before they drop the unused ones, which doubles the time that DXC takes.
string(REGEX REPLACE "        case ([0-9]+)u:\n        {\n(            [^\n]*\n)*            return unpack_[^\n]*\n        }\n"
    "#if HAS_TYPE(\\1)\n\\0#endif\n" text "${text}")
# Where only the default is left, FXC does not see that it returns.
string(REGEX REPLACE "default:\n        {\n((            [^\n]*\n)*            return unpack_[^\n]*\n)        }\n    }\n"
    "default: break;\n}\n\\1" text "${text}")

string(REGEX REPLACE "\n +" "\n" text "${text}")
string(REPLACE "\n[loop]\n" "\nKEPT_LOOP " text "${text}")
string(REPLACE "\n[unroll]\n" "\n[unroll] " text "${text}")
string(REGEX REPLACE "\nfor \\(int (bank[_0-9]*) = 0; bank[_0-9]* < BANKS; bank[_0-9]*\\+\\+\\)" "\nEACH_BANK(\\1)"
    text "${text}")
string(REPLACE "\nfor (" "\nANY_LOOP for (" text "${text}")
file(READ ${CMAKE_CURRENT_LIST_DIR}/prelude.hlsl prelude)
string(LENGTH "${prelude}${text}" length)
math(EXPR missing "-${length} & 3") # it is embedded as words
string(REPEAT " " ${missing} padding)
file(WRITE ${OUTPUT} "${prelude}${text}${padding}")
