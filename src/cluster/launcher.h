/* Tells from the environment whether mpirun has started this process, and loads the module for that make of MPI. */
#pragma once

#include "base/error.h"
#include "cluster/transport.h"

/* How many ranks the launcher has started; 1 without one. */
int launcher_ranks(void);

/* Only with more than one rank. */
const transport *launcher_transport(error *err);
