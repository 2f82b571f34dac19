/* The transport, on Open MPI or MPICH. It needs nothing else of Hearth's. */
#include "base/module.h"
#include "cluster/transport.h"

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

struct transfer {
    MPI_Request request;
};

static bool start(int *rank, int *size, char machines[MAX_RANKS][MACHINE_NAME_BYTES])
{
    char name[MPI_MAX_PROCESSOR_NAME + 1] = "", own[MACHINE_NAME_BYTES] = "";
    int provided = 0, length = 0;
    if (MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &provided) != MPI_SUCCESS ||
        provided < MPI_THREAD_SERIALIZED)
        return false;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_rank(MPI_COMM_WORLD, rank);
    MPI_Comm_size(MPI_COMM_WORLD, size);
    MPI_Get_processor_name(name, &length);
    snprintf(own, sizeof own, "%.*s", MACHINE_NAME_BYTES - 1, name);
    return *size > MAX_RANKS ||
           MPI_Allgather(own, sizeof own, MPI_CHAR, machines, sizeof own, MPI_CHAR, MPI_COMM_WORLD) == MPI_SUCCESS;
}

static bool probe(int tag, int *from, int *byte_count)
{
    MPI_Status status;
    int found = 0;
    if (MPI_Iprobe(MPI_ANY_SOURCE, tag, MPI_COMM_WORLD, &found, &status) != MPI_SUCCESS || !found)
        return false;
    *from = status.MPI_SOURCE;
    return MPI_Get_count(&status, MPI_BYTE, byte_count) == MPI_SUCCESS;
}

/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): is_done completes these requests */
static transfer *start_send(int to, int tag, const void *data, int byte_count)
{
    transfer *t = malloc(sizeof *t);
    if (t && MPI_Isend(data, byte_count, MPI_BYTE, to, tag, MPI_COMM_WORLD, &t->request) == MPI_SUCCESS)
        return t;
    free(t);
    return NULL;
}

static transfer *start_receive(int from, int tag, void *data, int byte_count)
{
    transfer *t = malloc(sizeof *t);
    if (t && MPI_Irecv(data, byte_count, MPI_BYTE, from, tag, MPI_COMM_WORLD, &t->request) == MPI_SUCCESS)
        return t;
    free(t);
    return NULL;
}
/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

static bool is_done(transfer *t, bool *failed)
{
    int done = 0;
    *failed = MPI_Test(&t->request, &done, MPI_STATUS_IGNORE) != MPI_SUCCESS;
    if (done || *failed)
        free(t);
    return done || *failed;
}

static void finish(void)
{
    MPI_Finalize();
}

static void end_job(void)
{
    MPI_Abort(MPI_COMM_WORLD, 1);
}

MODULE_EXPORT
const transport hearth_transport = {HEARTH_VERSION, start, probe, start_send, start_receive, is_done, finish, end_job};
