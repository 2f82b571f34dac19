#include "hub/download.h"

#include "base/common.h"
#include "base/log.h"
#include "base/shared_file.h"

#include <stdio.h>
#include <string.h>

/* The hub's file servers may answer 400 to a request for more than 50 GB, so such a file is asked for in pieces. */
#define WHOLE_BYTES_LIMIT 50000000000
enum { PIECE_BYTES = 1 << 30 };

typedef struct download {
    const download_job *job;
    shared_file *partial;
    digest sum; /* of the `done_bytes` in `partial` */
    int64_t done_bytes;
    bool resumed; /* some of those bytes are not from the latest request */
} download;

static void start_sum(download *d)
{
    const listed_file *file = d->job->file;
    bool is_git = strlen(file->checksum) == DIGEST_SHA1_DIGITS;
    d->sum = digest_start(is_git ? DIGEST_SHA1 : DIGEST_SHA256);
    d->done_bytes = 0;
    if (is_git) {
        char header[32];
        digest_add(&d->sum, header, (size_t)snprintf(header, sizeof header, "blob %lld", (long long)file->bytes) + 1);
    }
}

static bool start_over(download *d, error *err)
{
    start_sum(d);
    d->resumed = false;
    return shared_file_clear(d->partial, err);
}

static void advance(download *d, const void *data, size_t length)
{
    digest_add(&d->sum, data, length);
    d->done_bytes += (int64_t)length;
    const hub_request *request = d->job->request;
    const listed_file *file = d->job->file;
    if (request->progress)
        request->progress(file->path, (uint64_t)d->done_bytes, (uint64_t)file->bytes, request->context);
}

static bool take_up_partial(download *d, error *err)
{
    if (shared_file_size(d->job->partial_path) > d->job->file->bytes)
        return start_over(d, err);
    start_sum(d);
    for (;;) {
        char chunk[1 << 16];
        size_t count = sizeof chunk;
        if (!shared_file_read(d->partial, d->done_bytes, chunk, &count, err))
            return false;
        if (!count)
            return true;
        d->resumed = true;
        advance(d, chunk, count);
    }
}

static bool receive(http_get *get, const char *data, size_t length, error *err)
{
    download *d = get->context;
    if (d->resumed && !get->partial && !start_over(d, err))
        return false;
    if ((int64_t)length > d->job->file->bytes - d->done_bytes) {
        if (start_over(d, err))
            error_set(err, HEARTH_IO, "the hub sent more than the %lld bytes it listed",
                      (long long)d->job->file->bytes);
        return false;
    }
    if (!shared_file_append(d->partial, data, length, err))
        return false;
    advance(d, data, length);
    return true;
}

/* Goes on through broken connections for as long as they get further. */
static bool fetch_rest(download *d, http_client *client, error *err)
{
    const listed_file *file = d->job->file;
    int64_t furthest = d->done_bytes;
    for (int fruitless = 0; d->done_bytes < file->bytes;) {
        d->resumed = d->done_bytes > 0;
        http_get get = {.path = d->job->address, .from_byte = d->done_bytes, .receive = receive, .context = d};
        if (file->bytes > WHOLE_BYTES_LIMIT)
            get.end_byte = d->done_bytes + MIN(PIECE_BYTES, file->bytes - d->done_bytes);
        error why = {HEARTH_IO, "the hub sent fewer bytes than it listed"};
        bool ok = http_run(client, &get, &why);
        fruitless = d->done_bytes > furthest ? 0 : fruitless + 1;
        furthest = d->done_bytes > furthest ? d->done_bytes : furthest;
        if (!ok && !get.worth_retrying)
            return FAIL(err, why.status, "%s", why.message);
        if (fruitless && !http_pause(&get, fruitless, &why))
            return FAIL(err, why.status, "%s; run this again to go on from byte %lld", why.message,
                        (long long)d->done_bytes);
    }
    return true;
}

static bool sum_is_right(const download *d)
{
    char text[DIGEST_SHA256_DIGITS + 1];
    digest_finish(d->sum, text);
    return strcmp(text, d->job->file->checksum) == 0;
}

static bool complete(download *d, http_client *client, error *err)
{
    if (!take_up_partial(d, err) || !fetch_rest(d, client, err))
        return false;
    if (!sum_is_right(d) && d->resumed) {
        log_line(LOG_NOTICE, "the resumed download of %s is damaged; starting it again", d->job->file->path);
        if (!start_over(d, err) || !fetch_rest(d, client, err))
            return false;
    }
    if (sum_is_right(d))
        return shared_file_rename(d->partial, d->job->blob_path, err);
    return start_over(d, err) &&
           FAIL(err, HEARTH_IO, "its checksum is not the one that the hub listed, so it was discarded");
}

bool download_run(http_client *client, const download_job *job, error *err)
{
    download d = {.job = job, .partial = shared_file_open(job->partial_path, err)};
    bool ok = d.partial && complete(&d, client, err);
    shared_file_close(d.partial);
    return ok;
}
