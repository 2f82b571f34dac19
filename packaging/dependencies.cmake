# CPack reads this before it makes each package. The Debian package depends on what the program needs, and only
# suggests what its modules do: CPack's own search would make everybody install both makes of MPI.
if(NOT CPACK_GENERATOR STREQUAL DEB)
    return()
endif()

function(find_packages_of result)
    set(folder ${CPACK_HEARTH_BUILD}/packaging)
    file(WRITE ${folder}/debian/control "")
    execute_process(COMMAND ${CPACK_HEARTH_SHLIBDEPS} -O ${ARGN} WORKING_DIRECTORY ${folder}
        OUTPUT_VARIABLE found OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_VARIABLE complaints RESULT_VARIABLE failed)
    if(failed)
        message(FATAL_ERROR "${complaints}")
    endif()
    string(REPLACE "shlibs:Depends=" "" found "${found}")
    set(${result} "${found}" PARENT_SCOPE)
endfunction()

find_packages_of(CPACK_DEBIAN_PACKAGE_DEPENDS ${CPACK_HEARTH_BUILD}/hearth ${CPACK_HEARTH_BUILD}/libhearth.so)
if(CPACK_HEARTH_MODULES)
    list(TRANSFORM CPACK_HEARTH_MODULES REPLACE ".+" ${CPACK_HEARTH_BUILD}/lib\\0.so OUTPUT_VARIABLE modules)
    find_packages_of(suggested --ignore-missing-info ${modules}) # CUDA and ROCm may come from no package
    string(REGEX REPLACE "libc6 [^,]*,? ?" "" CPACK_DEBIAN_PACKAGE_SUGGESTS "${suggested}")
    string(REGEX REPLACE ", $" "" CPACK_DEBIAN_PACKAGE_SUGGESTS "${CPACK_DEBIAN_PACKAGE_SUGGESTS}")
endif()
