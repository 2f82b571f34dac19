#include "fuzz/plans.h"

#include "model/pi05.h"
#include "model/tower.h"

static volatile uint8_t seen;

static void touch(const void *data, size_t length)
{
    if (length)
        seen = ((const uint8_t *)data)[0] ^ ((const uint8_t *)data)[length - 1];
}

void plans_touch(source *file)
{
    for (size_t i = 0; i < source_key_count(file); i++) {
        const source_key *key = source_key_at(file, i);
        REQUIRE(source_find_key(file, key->name) == key);
        touch(key->items, key->count * key_item_bytes(key->type));
        key_text text;
        for (size_t item = 0; key_string(key, item, &text); item++)
            REQUIRE(!text.data[text.length]);
    }
    for (size_t i = 0; i < source_tensor_count(file); i++) {
        const source_tensor *tensor = source_tensor_at(file, i);
        REQUIRE(source_find_tensor(file, tensor->name) == tensor);
        if (tensor->mapped && !tensor->shard_lines)
            touch(source_tensor_data(file, tensor, NULL), tensor->bytes);
    }
}

/* The engine places a model by its shapes, and then loads it. */
static model *open_twice(source *file, model_options options, error *err)
{
    options.shapes_only = true;
    model *shapes = model_open(file, &options, err);
    options.shapes_only = false;
    model *m = shapes ? model_open(file, &options, err) : NULL;
    REQUIRE(!m ||
            (m->plan->step_count == shapes->plan->step_count && m->plan->weight_count == shapes->plan->weight_count));
    model_close(shapes);
    return m;
}

static bool build_tower(source *encoder, const model *text, error *err)
{
    tower *t = tower_open(encoder, &(tower_options){text}, err);
    if (t) {
        token_grid grid = t->fit(t, 150, 61);
        REQUIRE(grid.columns > 0 && grid.lines > 0);
    }
    tower_close(t);
    return t;
}

bool plans_build(source *file, source *encoder, const char *adapter_path, error *err)
{
    model_options options = {.key_type = QUANT_F16, .value_type = QUANT_F16};
    if (pi05_is_in(file)) {
        pi05 *policy = pi05_open(file, &options, false, err);
        pi05_close(policy);
        return policy;
    }
    adapter lora = {0};
    bool ok = !adapter_path || adapter_open(&lora, adapter_path, err);
    options.adapters = &lora;
    options.adapter_count = !!adapter_path;
    options.mtp_file = model_find_mtp(file) == MTP_WITH_MODEL ? file : NULL;
    options.takes_images = encoder;
    model *m = ok ? open_twice(file, options, err) : NULL;
    ok = m && (!encoder || build_tower(encoder, m, err));
    model_close(m);
    adapter_close(&lora);
    return ok;
}
