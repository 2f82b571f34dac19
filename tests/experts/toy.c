#include "experts/toy.h"

#include "plan/builder.h"
#include "support/unit.h"

#include <stdio.h>

const char *const toy_paths[TOY_FILES] = {"first modèle.bin", "second.bin"};

static weight *tensor(toy *t, quant_type type, int inputs, int outputs, int matrices)
{
    size_t count = (size_t)inputs * (size_t)outputs;
    uint64_t seed = t->memory.total_bytes + t->contents[0].length + t->contents[1].length + count;
    weight *w = arena_alloc(&t->memory, 1, sizeof *w);
    void *data = arena_alloc(&t->memory, (size_t)matrices, quant_bytes(type, count));
    assert_true(w && data);
    quant_random(type, data, count * (size_t)matrices, 0.1f, &seed);
    *w = (weight){"w", type, inputs, outputs, matrices, quant_bytes(type, count), data};
    return w;
}

/* Until the files are mapped, `data` is an offset. */
static weight *stored(toy *t, int layer, weight *w)
{
    if (layer == 1 && !t->shape.alike)
        return w;
    bytes *file = &t->contents[layer % TOY_FILES];
    bytes_append(file, (char[40]){0}, 32 - file->length % 32 + (layer == 2 ? 8 : 0)); /* as safetensors may be */
    size_t offset = file->length;
    bytes_append(file, w->data, weight_bytes(w));
    w->data = (const void *)offset;
    w->mapped = true;
    return w;
}

static value add_layer(toy *t, plan_builder *b, int layer, value x)
{
    static const quant_type downs[] = {QUANT_Q4_0, QUANT_Q8_0, QUANT_F32, QUANT_Q4_0};
    int experts = t->shape.experts, hidden = t->shape.alike ? 32 : 96;
    quant_type down = downs[t->shape.alike ? 0 : layer % 4];
    experts_step e = {.in = x, .norm = {1e-6f}, .glu = GLU_SILU, .add = x};
    e.routes = plan_route(
        b, &(route_step){.in = x, .router = tensor(t, QUANT_F32, TOY_WIDTH, experts, 1), .used = t->shape.used});
    e.routed.gate = stored(t, layer, tensor(t, QUANT_Q4_0, TOY_WIDTH, hidden, experts));
    e.routed.up = stored(t, layer, tensor(t, QUANT_Q5_0, TOY_WIDTH, hidden, experts));
    e.routed.down = stored(t, layer, tensor(t, down, hidden, TOY_WIDTH, experts));
    if (layer % 2) {
        e.routed.gate_bias = tensor(t, QUANT_F32, hidden, experts, 1);
        e.routed.up_bias = tensor(t, QUANT_F32, hidden, experts, 1);
        e.routed.down_bias = tensor(t, QUANT_F32, TOY_WIDTH, experts, 1);
    } else {
        e.shared.gate = tensor(t, QUANT_Q8_0, TOY_WIDTH, 32, 1);
        e.shared.up = tensor(t, QUANT_Q4_0, TOY_WIDTH, 32, 1);
        e.shared.down = tensor(t, QUANT_Q8_0, 32, TOY_WIDTH, 1);
    }
    return plan_experts(b, &e);
}

static void map_files(toy *t)
{
    for (int i = 0; i < TOY_FILES; i++) {
        assert_true(file_write(toy_paths[i], t->contents[i].data, t->contents[i].length, NULL));
        t->maps[i] = file_map_open(toy_paths[i], NULL);
        assert_non_null(t->maps[i]);
    }
    for (int i = 0; i < t->shape.layers * EXPERT_PARTS; i++) {
        weight *w = (weight *)expert_part(&t->layers[i / EXPERT_PARTS]->routed, i % EXPERT_PARTS);
        if (w->mapped)
            w->data = t->maps[i / EXPERT_PARTS % TOY_FILES]->data + (size_t)w->data;
    }
}

void toy_make(toy *t, toy_shape shape)
{
    *t = (toy){shape};
    error err;
    plan_builder *b = plan_begin(&t->memory, &err);
    value x = plan_embed(b, &(embed_step){tensor(t, QUANT_F32, TOY_WIDTH, TOY_TOKENS, 1)});
    for (int layer = 0; layer < shape.layers; layer++)
        x = add_layer(t, b, layer, x);
    plan_output(b, x);
    t->plan = plan_finish(b);
    if (!t->plan)
        fail_msg("%s", err.message);
    t->layers = arena_alloc(&t->memory, (size_t)shape.layers, sizeof(experts_step *));
    for (int i = 0, layer = 0; i < t->plan->step_count; i++)
        if (t->plan->steps[i].kind == STEP_EXPERTS)
            t->layers[layer++] = &t->plan->steps[i].experts;
    map_files(t);
}

void toy_free(toy *t)
{
    for (int i = 0; i < TOY_FILES; i++) {
        file_map_close(t->maps[i]);
        bytes_free(&t->contents[i]);
    }
    arena_free(&t->memory);
}

const void *toy_part(const toy *t, int layer, int expert, int part)
{
    const weight *w = expert_part(&t->layers[layer]->routed, part);
    const uint8_t *at = weight_line(w, expert, 0);
    return w->mapped ? (const void *)(t->contents[layer % TOY_FILES].data + (at - t->maps[layer % TOY_FILES]->data))
                     : at;
}

void toy_damage(const toy *t, bool damaged)
{
    FILE *file = fopen(toy_paths[0], "wb");
    assert_non_null(file);
    size_t length = t->contents[0].length / (damaged ? 8 : 1);
    assert_int_equal(fwrite(t->contents[0].data, 1, length, file), length);
    assert_int_equal(fclose(file), 0);
}
