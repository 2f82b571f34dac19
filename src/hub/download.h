/* One file, from the hub to a blob in the cache. Private to src/hub. */
#pragma once

#include "hub/hub.h"
#include "hub/listing.h"

typedef struct download_job {
    const hub_request *request; /* for its progress callback */
    const listed_file *file;    /* with a checksum of 40 or 64 digits */
    const char *address;        /* below the endpoint */
    const char *partial_path;   /* holds the bytes so far, from one try and one run to the next */
    const char *blob_path;      /* appears only when whole and verified */
} download_job;

/* The caller holds the blob's lock. */
bool download_run(http_client *client, const download_job *job, error *err);
