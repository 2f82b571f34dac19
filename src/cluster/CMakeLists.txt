hearth_module(cluster hearth_base)

# One module for each make of MPI that is installed. The program loads the one whose launcher has started it.
function(mpi_module name package)
    pkg_check_modules(MPI_${name} QUIET IMPORTED_TARGET ${package})
    if(MPI_${name}_FOUND)
        add_library(hearth-${name} MODULE mpi/mpi.c)
        target_link_libraries(hearth-${name} PRIVATE hearth_options PkgConfig::MPI_${name})
    endif()
endfunction()

if(HEARTH_MPI AND NOT WIN32)
    mpi_module(openmpi ompi-c)
    mpi_module(mpich mpich)
endif()
