# Compiles shaders/ for a layer, and embeds the results.
find_program(HEARTH_GLSLC glslc HINTS $ENV{VULKAN_SDK}/bin REQUIRED)
set(glslc ${HEARTH_GLSLC} --target-env=vulkan1.2 -I ${CMAKE_CURRENT_SOURCE_DIR}/shaders)
set(all_features subgroups dot half matrix) # in the order of shader_feature
file(GLOB shaders CONFIGURE_DEPENDS shaders/*.comp)
file(GLOB includes CONFIGURE_DEPENDS shaders/*.glsl shaders/*.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${shaders})

function(feature_bits result)
    set(bits 0)
    foreach(feature ${ARGN})
        list(FIND all_features ${feature} index)
        math(EXPR bits "${bits} | 1 << ${index}")
    endforeach()
    set(${result} ${bits} PARENT_SCOPE)
endfunction()

# Drivers optimize; glslc's optimizer would only inline every function, before the constants that remove most of them
# are known.
function(compile_to_spirv output shader)
    add_custom_command(OUTPUT ${output} DEPENDS ${shader} ${includes} VERBATIM
        COMMAND ${glslc} ${ARGN} ${shader} -o ${output})
endfunction()

function(compile_to_hlsl output shader)
    set(folder ${CMAKE_CURRENT_SOURCE_DIR}/d3d12)
    compile_to_spirv(${output}.spv ${shader} -DFOR_HLSL ${ARGN})
    add_custom_command(OUTPUT ${output} DEPENDS ${output}.spv ${folder}/translate.cmake ${folder}/prelude.hlsl VERBATIM
        COMMAND ${CMAKE_COMMAND} -DSPIRV_CROSS=${HEARTH_SPIRV_CROSS} -DINPUT=${output}.spv -DOUTPUT=${output}
            -DMODEL=$<IF:$<BOOL:${ARGN}>,60,51> -P ${folder}/translate.cmake)
endfunction()

# embed_shaders(VARIABLE spirv|hlsl FEATURE...) compiles each shader once for each set on its "// builds:" line that has
# only such features. VARIABLE gets the path of the C file that holds them all.
function(embed_shaders result language)
    set(folder ${CMAKE_CURRENT_BINARY_DIR}/${language})
    file(MAKE_DIRECTORY ${folder})
    set(files)
    foreach(shader ${shaders})
        get_filename_component(name ${shader} NAME_WE)
        file(STRINGS ${shader} builds REGEX "^// builds: " LIMIT_COUNT 1)
        string(REPLACE "// builds: " "" builds "${builds}")
        string(REPLACE " " ";" builds "${builds}")
        foreach(build ${builds})
            string(REPLACE "+" ";" features ${build})
            list(REMOVE_ITEM features plain)
            set(missing ${features})
            list(REMOVE_ITEM missing ${ARGN})
            if(missing)
                continue()
            endif()
            feature_bits(bits ${features})
            list(TRANSFORM features TOUPPER)
            list(TRANSFORM features PREPEND -DHAS_)
            list(APPEND files ${folder}/${name}.${bits}.${language})
            cmake_language(CALL compile_to_${language} ${folder}/${name}.${bits}.${language} ${shader} ${features})
        endforeach()
    endforeach()
    add_custom_command(OUTPUT ${folder}/shaders.c DEPENDS ${files} embed.cmake VERBATIM
        COMMAND ${CMAKE_COMMAND} -DOUTPUT=${folder}/shaders.c "-DFILES=${files}" -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake)
    set(${result} ${folder}/shaders.c PARENT_SCOPE)
endfunction()
