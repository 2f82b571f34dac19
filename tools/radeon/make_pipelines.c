/* make_pipelines VARIANT MODEL CACHE_TYPE [MODEL CACHE_TYPE]...
 * Makes the pipelines that each model needs to decode, alone and in a crowd, and to read a prompt, on the first Vulkan
 * device. */
#include "idle.h"
#include "model/model.h"
#include "plan/backend.h"

#include <stdio.h>

extern const backend_kind hearth_backend_kind;

enum { PROMPT_ROWS = 512, DEPTH = 4096, PAGES = (DEPTH + PROMPT_ROWS) / PAGE_CELLS, CROWD = 8 };

static const int32_t pages[CROWD * PAGES];

static bool run_each_width(backend *b, program *p, int depth, error *err)
{
    static const int widths[] = {1, 2, 4, 8, 16, 64, PROMPT_ROWS};
    row rows[PROMPT_ROWS];
    int32_t wanted[PROMPT_ROWS];
    for (int i = 0; i < PROMPT_ROWS; i++) {
        rows[i] = (row){.index = depth + i, .position = depth + i};
        wanted[i] = i;
    }
    for (size_t i = 0; i < COUNT_OF(widths); i++) {
        batch work = {.rows = rows,
                      .row_count = widths[i],
                      .spans = &(span){.count = widths[i]},
                      .span_count = 1,
                      .wanted = wanted,
                      .wanted_count = widths[i] <= b->exact_rows ? widths[i] : 1,
                      .pages = {pages, pages, pages, pages},
                      .pick = 40};
        results unused;
        if (!b->run(p, &work, &unused, err))
            return false;
    }
    return true;
}

static bool run_crowd(backend *b, program *p, error *err)
{
    row rows[CROWD];
    span spans[CROWD];
    int32_t wanted[CROWD];
    for (int i = 0; i < CROWD; i++) {
        rows[i] = (row){.sequence = i};
        spans[i] = (span){.first = i, .count = 1};
        wanted[i] = i;
    }
    batch work = {rows, CROWD, spans, CROWD, wanted, CROWD, .pages = {pages, pages, pages, pages}, .pick = 40};
    results unused;
    return b->run(p, &work, &unused, err);
}

static bool make_for(backend *b, const char *path, const char *cache_type, error *err)
{
    model_options options = {0};
    if (!quant_find(cache_type, &options.key_type))
        return FAIL(err, HEARTH_INVALID, "there is no type '%s'", cache_type);
    options.value_type = options.key_type;
    program_limits limits = {.rows = PROMPT_ROWS,
                             .wanted = b->exact_rows,
                             .sequences = CROWD,
                             .table_length = PAGES,
                             .pages = {PAGES, PAGES, PAGES, PAGES}};
    source *file = source_open(path, err);
    model *m = file ? model_open(file, &options, err) : NULL;
    program *p = m ? b->compile(b, m->plan, &limits, (progress){0}, err) : NULL;
    bool done = p && run_each_width(b, p, 0, err) && run_each_width(b, p, DEPTH, err) && run_crowd(b, p, err);
    b->discard(p);
    model_close(m);
    source_close(file);
    return done;
}

int main(int argc, char **argv)
{
    if (argc < 4 || argc % 2) {
        fputs("usage: make_pipelines VARIANT MODEL CACHE_TYPE [MODEL CACHE_TYPE]...\n", stderr);
        return 2;
    }
    error err = {0};
    device_info first;
    backend *b = NULL;
    idle_begin();
    if (hearth_backend_kind.list(&first, 1, &err))
        b = hearth_backend_kind.open(&(backend_options){.variant = argv[1]}, &err);
    bool done = b != NULL;
    for (int i = 2; done && i < argc; i += 2)
        done = make_for(b, argv[i], argv[i + 1], &err);
    if (b)
        b->close(b);
    if (!done)
        fprintf(stderr, "\nerror: %s\n", err.message);
    return !done;
}
