/* What logits cannot show: how many steps a layer takes, and which bytes a plan touches. */
#include "model/model.h"
#include "support/unit.h"

#include <stdio.h>

enum { LAYERS = 3, WIDTH = 64, HIDDEN = 96, VOCABULARY = 40 };

static bool refuse_data(void *context, const source_tensor *tensor, void *data, error *err)
{
    (void)context, (void)data;
    return FAIL(err, HEARTH_IO, "cannot read %s", tensor->name);
}

static void add_tensor(source *s, const char *name, int inputs, int outputs)
{
    source_tensor t = {.name = name, .type = QUANT_F16, .rank = outputs > 1 ? 2 : 1, .shape = {inputs, outputs, 1, 1}};
    assert_true(source_add_tensor(s, &t, &(tensor_origin){.make = refuse_data}, NULL));
}

static void add_key(source *s, const char *name, key_type type, const void *item)
{
    assert_true(source_set_key(s, &(source_key){.name = name, .type = type, .count = 1, .items = item}, NULL));
}

/* A Llama with tied embeddings, none of whose tensors can be read. */
static int open_unreadable(void **state)
{
    static const struct {
        const char *name;
        int inputs, outputs;
    } each_layer[] = {
        {"attn_norm", WIDTH, 1},   {"attn_q", WIDTH, WIDTH},      {"attn_k", WIDTH, WIDTH},
        {"attn_v", WIDTH, WIDTH},  {"attn_output", WIDTH, WIDTH}, {"ffn_norm", WIDTH, 1},
        {"ffn_up", WIDTH, HIDDEN}, {"ffn_gate", WIDTH, HIDDEN},   {"ffn_down", HIDDEN, WIDTH},
    };
    source *s = *state = source_new(NULL);
    add_key(s, "general.architecture", KEY_TEXT, &(key_text){"llama", 5});
    add_key(s, "llama.block_count", KEY_U32, &(uint32_t){LAYERS});
    add_key(s, "llama.embedding_length", KEY_U32, &(uint32_t){WIDTH});
    add_key(s, "llama.feed_forward_length", KEY_U32, &(uint32_t){HIDDEN});
    add_key(s, "llama.context_length", KEY_U32, &(uint32_t){100});
    add_key(s, "llama.attention.head_count", KEY_U32, &(uint32_t){2});
    add_key(s, "llama.attention.layer_norm_rms_epsilon", KEY_F32, &(float){1e-5f});
    add_tensor(s, "token_embd.weight", WIDTH, VOCABULARY);
    add_tensor(s, "output_norm.weight", WIDTH, 1);
    for (int layer = 0; layer < LAYERS; layer++) {
        for (size_t i = 0; i < COUNT_OF(each_layer); i++) {
            char name[64];
            snprintf(name, sizeof name, "blk.%d.%s.weight", layer, each_layer[i].name);
            add_tensor(s, name, each_layer[i].inputs, each_layer[i].outputs);
        }
    }
    return 0;
}

static int close_source(void **state)
{
    source_close(*state);
    return 0;
}

static void shapes_alone_give_five_steps_a_layer(void **state)
{
    model *m = model_open(*state, &(model_options){.shapes_only = true}, &(error){0});
    assert_non_null(m);
    assert_int_equal(m->vocabulary, VOCABULARY);
    assert_int_equal(m->plan->step_count, 1 + 5 * LAYERS + 2);
    const step *embed = &m->plan->steps[0], *head = &m->plan->steps[m->plan->step_count - 1];
    assert_true(head->wanted_only);
    assert_ptr_equal(head->project.w[0], embed->embed.table);
    for (int i = 0; i < m->plan->weight_count; i++)
        assert_null(m->plan->weights[i]->data);
    model_close(m);
}

static void the_first_failure_is_the_one_reported(void **state)
{
    error err = {0};
    assert_null(model_open(*state, &(model_options){0}, &err));
    assert_int_equal(err.status, HEARTH_IO);
    assert_contains(err.message, "cannot read token_embd.weight");
}

static void scaling_lengthens_the_context(void **state)
{
    model_options options = {.shapes_only = true, .rope = {.scaling = ROPE_YARN, .factor = 4}};
    model *m = model_open(*state, &options, &(error){0});
    assert_non_null(m);
    assert_int_equal(m->trained_context, 400);
    model_close(m);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shapes_alone_give_five_steps_a_layer),
        cmocka_unit_test(the_first_failure_is_the_one_reported),
        cmocka_unit_test(scaling_lengthens_the_context),
    };
    return cmocka_run_group_tests(tests, open_unreadable, close_source);
}
