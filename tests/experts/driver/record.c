/* The model's plan is cut after each route step, which makes the routes an output. */
#include "experts/driver/record.h"

#include "backend/cpu/cpu.h"
#include "base/file.h"
#include "model/model.h"
#include "text/tokenizer.h"

#include <stdlib.h>
#include <string.h>

enum { RUN_ROWS = 512, MOST_TEXT_BYTES = 1 << 20 };

typedef struct recording {
    backend *cpu;
    const plan *whole;
    trace *out;
    const int32_t *tokens;
    int32_t *counting;       /* 0, 1, 2...: the page table, and the wanted rows */
    float *ports[MAX_PORTS]; /* what the last part gave for every token */
    arena memory;
} recording;

static void keep_outputs(recording *r, const plan *part, int layer, int first, int count, const results *got,
                         float *const *ports)
{
    const trace *t = r->out;
    for (int port = 0; port < part->output_count; port++) {
        size_t width = (size_t)part->outputs[port].width;
        memcpy(ports[port] + (size_t)first * width, got->outputs[port], (size_t)count * width * sizeof(float));
        if (part->outputs[port].id != part->steps[part->step_count - 1].out.id)
            continue;
        for (int i = 0; i < count * t->used; i++)
            t->choices[((first + i / t->used) * t->layers + layer) * t->used + i % t->used] =
                (uint16_t)got->outputs[port][(size_t)(i / t->used) * width + (size_t)(i % t->used)];
    }
}

static bool run_part(recording *r, const plan *part, program *compiled, int layer, float *const *ports, error *err)
{
    for (int first = 0; first < r->out->tokens; first += RUN_ROWS) {
        int count = MIN(RUN_ROWS, r->out->tokens - first);
        row rows[RUN_ROWS];
        for (int i = 0; i < count; i++)
            rows[i] = (row){r->tokens[first + i], 0, first + i, first + i};
        batch work = {rows, count, &(span){0, count}, 1, r->counting, count};
        for (int pool = 0; pool < MAX_POOLS; pool++)
            work.pages[pool] = r->counting;
        for (int port = 0; port < part->input_count; port++)
            work.inputs[port] = r->ports[port] + (size_t)first * (size_t)part->inputs[port].width;
        results got;
        if (!r->cpu->run(compiled, &work, &got, err))
            return false;
        keep_outputs(r, part, layer, first, count, &got, ports);
    }
    return true;
}

static bool record_layer(recording *r, int first_step, int end_step, int layer, error *err)
{
    const plan *part = plan_part(r->whole, first_step, end_step, &r->memory, err);
    program_limits limits = {RUN_ROWS, RUN_ROWS, 1, DIVIDE_UP(r->out->tokens, PAGE_CELLS)};
    for (int pool = 0; pool < MAX_POOLS; pool++)
        limits.pages[pool] = limits.table_length;
    program *compiled = part ? r->cpu->compile(r->cpu, part, &limits, (progress){0}, err) : NULL;
    float *ports[MAX_PORTS] = {0};
    bool ok = compiled != NULL;
    for (int port = 0; ok && port < part->output_count; port++) {
        ports[port] = calloc((size_t)r->out->tokens, (size_t)part->outputs[port].width * sizeof(float));
        ok = ports[port] || FAIL_NO_MEMORY(err);
    }
    ok = ok && run_part(r, part, compiled, layer, ports, err);
    r->cpu->discard(compiled);
    for (int port = 0; port < MAX_PORTS; port++) {
        free(r->ports[port]);
        r->ports[port] = ports[port];
    }
    return ok;
}

static bool record_layers(recording *r, error *err)
{
    trace *t = r->out;
    int steps = plan_steps_run(r->whole, false).end, counted = MAX(RUN_ROWS, t->tokens);
    for (int i = 0; i < steps; i++)
        t->layers += r->whole->steps[i].kind == STEP_ROUTE;
    if (!t->layers || !t->tokens)
        return FAIL(err, HEARTH_INVALID, t->layers ? "the text is empty" : "this model has no routed experts");
    t->choices = calloc((size_t)t->tokens * (size_t)t->layers, (size_t)t->used * sizeof *t->choices);
    r->counting = arena_alloc(&r->memory, (size_t)counted, sizeof *r->counting);
    if (!t->choices || !r->counting)
        return FAIL_NO_MEMORY(err);
    for (int i = 0; i < counted; i++)
        r->counting[i] = i;
    for (int i = 0, first = 0, layer = 0; i < steps; i++) {
        if (r->whole->steps[i].kind != STEP_ROUTE)
            continue;
        if (!record_layer(r, first, i + 1, layer++, err))
            return false;
        first = i + 1;
    }
    return true;
}

static bool read_tokens(const source *file, const char *path, int32_t **tokens, size_t *count, error *err)
{
    bytes text = {0};
    tokenizer *words = tokenizer_open(file, err);
    bool ok = words && file_read_text(path, MOST_TEXT_BYTES, &text, err) &&
              tokenizer_encode(words, (key_text){text.data, text.length}, (encode_options){.add_special = true}, tokens,
                               count, err);
    tokenizer_close(words);
    bytes_free(&text);
    return ok;
}

bool record_trace(const char *model_path, const char *text_path, trace *out, error *err)
{
    source *file = source_open(model_path, err);
    model *m = file ? model_open(file, &(model_options){QUANT_F16, QUANT_F16}, err) : NULL;
    recording r = {.cpu = m ? cpu_backend_kind.open(&(backend_options){0}, err) : NULL, .out = out};
    int32_t *tokens = NULL;
    size_t count = 0;
    bool ok = r.cpu && read_tokens(file, text_path, &tokens, &count, err);
    if (ok) {
        *out = (trace){.experts = m->experts, .used = m->experts_used, .tokens = (int32_t)count};
        r.whole = m->plan;
        r.tokens = tokens;
        ok = record_layers(&r, err);
    }
    for (int port = 0; port < MAX_PORTS; port++)
        free(r.ports[port]);
    arena_free(&r.memory);
    free(tokens);
    if (r.cpu)
        r.cpu->close(r.cpu);
    model_close(m);
    source_close(file);
    return ok;
}
