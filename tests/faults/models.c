#include "faults/models.h"

#include "base/file.h"
#include "engine/tiny.h"
#include "format/gguf.h"
#include "reply/templates.h"

#include <stdlib.h>

enum { WIDTH = 32, VOCABULARY = 128 };

static error err;

void write_gguf(const char *path)
{
    source *file = tiny_source(TINY_QWEN35MOE, QUANT_Q8_0);
    source_key template = {"tokenizer.chat_template", KEY_TEXT, false, 1, &(key_text){XML, strlen(XML)}};
    assert_succeeds(source_set_key(file, &template, &err), err);
    gguf_writer *w = gguf_writer_open(path, file, &err);
    for (size_t i = 0; i < source_tensor_count(file); i++) {
        const source_tensor *t = source_tensor_at(file, i);
        assert_succeeds(gguf_writer_append(w, source_tensor_data(file, t, &err), t->bytes, &err), err);
    }
    assert_succeeds(gguf_writer_commit(w, &err), err);
    gguf_writer_close(w);
    source_close(file);
}

static void write_in(const char *folder, const char *name, bytes *content)
{
    char *path = file_join(folder, name, &err);
    assert_succeeds(file_write(path, content->data, content->length, &err), err);
    bytes_free(content);
    free(path);
}

static void write_tensors(const char *folder)
{
    static const char *const names[] = {"embed_tokens",
                                        "norm",
                                        "layers.0.input_layernorm",
                                        "layers.0.post_attention_layernorm",
                                        "layers.0.self_attn.q_proj",
                                        "layers.0.self_attn.k_proj",
                                        "layers.0.self_attn.v_proj",
                                        "layers.0.self_attn.o_proj",
                                        "layers.0.mlp.gate_proj",
                                        "layers.0.mlp.up_proj",
                                        "layers.0.mlp.down_proj"};
    bytes file = {0};
    bytes_append_text(&file, "8 bytes.");
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        int lines = !i ? VOCABULARY : strstr(names[i], "norm") ? 1 : WIDTH;
        bytes_format(&file, "%c\"model.%s.weight\":{\"dtype\":\"BF16\",\"shape\":[", i ? ',' : '{', names[i]);
        if (lines > 1)
            bytes_format(&file, "%d,", lines);
        bytes_format(&file, "%d],\"data_offsets\":[%zu,%zu]}", WIDTH, 2 * count, 2 * (count + lines * WIDTH));
        count += (size_t)lines * WIDTH;
    }
    bytes_format(&file, "%-*s", 8 - (int)(file.length % 8), "}");
    memcpy(file.data, &(uint64_t){file.length - 8}, 8);
    quant_random(QUANT_BF16, bytes_extend(&file, 2 * count), count, 0.5f, &(uint64_t){1});
    write_in(folder, "model.safetensors", &file);
}

void write_checkpoint(const char *folder)
{
    assert_succeeds(file_make_folders(folder, &err), err);
    write_tensors(folder);
    bytes text = {0};
    bytes_format(&text,
                 "{\"model_type\":\"llama\",\"hidden_size\":%d,\"intermediate_size\":%d,\"num_hidden_layers\":1,"
                 "\"num_attention_heads\":1,\"tie_word_embeddings\":true,\"eos_token_id\":99,\"rope_theta\":500.0}",
                 WIDTH, WIDTH);
    write_in(folder, "config.json", &text);
    bytes_append_text(&text, "{\"added_tokens\":[{\"id\":99,\"content\":\"<|im_end|>\",\"lstrip\":true}],"
                             "\"normalizer\":{\"type\":\"NFC\"},\"pre_tokenizer\":{\"type\":\"ByteLevel\"},"
                             "\"model\":{\"merges\":[\"e r\"],\"vocab\":{\"Ġ\":94,\"Ċ\":95,\"er\":96");
    for (int c = '!'; c <= '~'; c++)
        bytes_format(&text, ",\"\\u%04x\":%d", (unsigned)c, c - '!');
    bytes_append_text(&text, "}}}");
    write_in(folder, "tokenizer.json", &text);
    bytes_append_text(&text, HERMES);
    write_in(folder, "chat_template.jinja", &text);
}
