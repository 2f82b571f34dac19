#include "cluster/launcher.h"

#include "base/common.h"
#include "base/environment.h"
#include "base/file.h"
#include "base/module.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_PATH_BYTES = 4096 };

typedef struct launcher {
    const char *variable, *make, *module, *package;
} launcher;

static const launcher launchers[] = {
    {"OMPI_COMM_WORLD_SIZE", "Open MPI", "libhearth-openmpi" MODULE_SUFFIX, "libopenmpi-dev"},
    {"PMI_SIZE", "MPICH", "libhearth-mpich" MODULE_SUFFIX, "libmpich-dev"},
};

static const launcher *find_launcher(void)
{
    for (const launcher *l = launchers; l < launchers + COUNT_OF(launchers); l++)
        if (environment_get(l->variable))
            return l;
    return NULL;
}

int launcher_ranks(void)
{
    const launcher *l = find_launcher();
    long ranks = l ? strtol(environment_get(l->variable), NULL, 10) : 1;
    return (int)MIN(MAX(ranks, 1), INT_MAX);
}

const transport *launcher_transport(error *err)
{
    const launcher *l = find_launcher();
    char folder[MAX_PATH_BYTES], path[MAX_PATH_BYTES + 64];
    if (!module_folder(folder, sizeof folder, err))
        return NULL;
    snprintf(path, sizeof path, "%s/%s", folder, l->module);
    if (!file_exists(path)) {
        error_set(err, HEARTH_UNSUPPORTED,
                  "%s has started %d ranks, but Hearth was built without it (no %s): install its headers (%s) and "
                  "build again",
                  l->make, launcher_ranks(), path, l->package);
        return NULL;
    }
    const transport *t = module_load(path, "hearth_transport", err);
    if (!t || strcmp(t->version, HEARTH_VERSION) == 0)
        return t;
    error_set(err, HEARTH_UNSUPPORTED, "%s is from Hearth %s, but this is %s: build both again", path, t->version,
              HEARTH_VERSION);
    return NULL;
}
