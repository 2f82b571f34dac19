#include "reply/talk.h"

#include "base/random.h"
#include "format/vocabulary_keys.h"

#include <stdio.h>
#include <stdlib.h>

const char talk_tools[] =
    "[" TOOL("write", "{`type`:`object`,`required`:[`path`],`properties`:{`count`:{`type`:`integer`},`extra`:{`type`:[`"
                      "string`,`array`]},"
                      "`force`:{`type`:`boolean`},`lines`:{`type`:`array`,`items`:{`type`:`object`}},"
                      "`mode`:{`type`:`string`,`enum`:[`new`,`add`]},`path`:{`type`:`string`},`text`:{`type`:`string`}}"
                      "}") "," TOOL("write_all", "{`type`:`object`,`properties`:{}}") "]";

static const char *const controls[] = {"<|im_start|>", "<|im_end|>", "[TOOL_CALLS]", "[ARGS]",   "[THINK]",
                                       "[/THINK]",     "<|\"|>",     "<|channel|>",  "<|call|>", "§"};
static const char *const added[] = {"<tool_response>", "</tool_response>", "<table>", "\n\n"};

enum { TOKENS = 256 + COUNT_OF(controls) + COUNT_OF(added) };

static void add_vocabulary(source *file)
{
    char byte_names[256][8];
    key_text texts[TOKENS];
    int32_t kinds[TOKENS];
    for (size_t i = 0; i < TOKENS; i++) {
        kinds[i] = i < 256 ? TOKEN_BYTE : i < 256 + COUNT_OF(controls) ? TOKEN_CONTROL : TOKEN_ADDED;
        if (i < 256)
            (void)snprintf(byte_names[i], sizeof *byte_names, "<0x%02zX>", i);
        texts[i].data = i < 256                     ? byte_names[i]
                        : kinds[i] == TOKEN_CONTROL ? controls[i - 256]
                                                    : added[i - 256 - COUNT_OF(controls)];
        texts[i].length = strlen(texts[i].data);
    }
    const source_key keys[] = {
        {"tokenizer.ggml.model", KEY_TEXT, false, 1, &(key_text){"llama", 5}},
        {"tokenizer.ggml.tokens", KEY_TEXT, true, TOKENS, texts},
        {"tokenizer.ggml.token_type", KEY_I32, true, TOKENS, kinds},
        {"tokenizer.ggml.scores", KEY_F32, true, TOKENS, (float[TOKENS]){0}},
        {"tokenizer.ggml.add_space_prefix", KEY_BOOL, false, 1, &(uint8_t){0}},
        {"tokenizer.ggml.eos_token_id", KEY_I32, false, 1, &(int32_t){257}},
    };
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        assert_true(source_set_key(file, &keys[i], NULL));
}

talk *talk_open(const char *template)
{
    talk *t = calloc(1, sizeof *t);
    t->file = source_new(NULL);
    add_vocabulary(t->file);
    t->words = tokenizer_open(t->file, &t->err);
    t->prompter = t->words ? prompter_open(t->file, template, t->words, &t->err) : NULL;
    if (!t->prompter)
        fail_msg("%s", t->err.message);
    lexicon_token tokens[256];
    for (int32_t i = 0; i < 256; i++)
        tokens[i] = (lexicon_token){tokenizer_piece(t->words, i).data, 1};
    t->lexicon = lexicon_open(tokens, 256, NULL);
    return t;
}

void talk_close(talk *t)
{
    free(t->prompt);
    prompter_close(t->prompter);
    lexicon_close(t->lexicon);
    tokenizer_close(t->words);
    source_close(t->file);
    arena_free(&t->memory);
    free(t);
}

const char *talk_json(talk *t, const char *text)
{
    char *copy = text ? arena_text(&t->memory, text, strlen(text)) : NULL;
    for (char *at = copy; at && *at; at++)
        if (*at == '`')
            *at = '"';
    return copy;
}

const hearth_prompt *talk_try(talk *t, hearth_chat chat)
{
    chat.messages = talk_json(t, chat.messages ? chat.messages : "[" ASK "]");
    chat.tools = talk_json(t, chat.tools);
    chat.variables = talk_json(t, chat.variables);
    chat.schema = talk_json(t, chat.schema);
    free(t->prompt);
    return t->prompt = prompter_write(t->prompter, &chat, &t->err);
}

const hearth_prompt *talk_prompt(talk *t, hearth_chat chat)
{
    if (!talk_try(t, chat))
        fail_msg("%s", t->err.message);
    return t->prompt;
}

static const char *keep(talk *t, bytes *text)
{
    const char *copy = arena_text(&t->memory, text->length ? text->data : "", text->length);
    bytes_free(text);
    return copy;
}

static void show_parts(reply_reader *reader, int *last_kind, bytes *shown)
{
    for (const hearth_part *part; (part = reply_reader_next(reader)); *last_kind = (int)part->kind) {
        assert_true(part->length && !part->text[part->length]);
        assert_int_not_equal(*part->text & 0xc0, 0x80);
        if ((int)part->kind != *last_kind || part->kind == HEARTH_PART_CALL)
            bytes_format(shown, "«%c»", "TRCA"[part->kind]);
        bytes_append(shown, part->text, part->length);
        if (part->call_id)
            bytes_format(shown, "#%s", part->call_id);
    }
}

/* In pieces of up to `most` bytes, or whole if that is 0. */
static const char *read_pieces(talk *t, const char *reply, size_t most, bool ends)
{
    reply_reader *reader = prompt_block_reader(t->prompt, NULL);
    bytes shown = {0};
    int last_kind = -1;
    uint64_t seed = most;
    for (size_t left = strlen(reply), length; left; reply += length, left -= length) {
        length = most ? 1 + random_bits(&seed) % MIN(most, left) : left;
        assert_true(reply_reader_feed(reader, reply, length, ends && !most, NULL));
        if (most % 2) /* a caller need not take the parts at once */
            show_parts(reader, &last_kind, &shown);
    }
    assert_true(reply_reader_feed(reader, NULL, 0, ends, NULL));
    show_parts(reader, &last_kind, &shown);
    reply_reader_close(reader);
    return keep(t, &shown);
}

const char *talk_read(talk *t, const char *reply)
{
    const char *whole = read_pieces(t, reply, 0, true);
    for (size_t most = 1; most < 20; most += most + 1)
        assert_string_equal(read_pieces(t, reply, most, true), whole);
    assert_string_equal(read_pieces(t, reply, 4, true), whole);
    return whole;
}

const char *talk_read_so_far(talk *t, const char *reply)
{
    return read_pieces(t, reply, 1, false);
}

static grammar *open_grammar(talk *t)
{
    grammar *g = grammar_open(&(grammar_options){t->lexicon, t->prompt->rules->grammar}, &t->err);
    if (!g)
        fail_msg("%s in\n%s", t->err.message, t->prompt->rules->grammar);
    return g;
}

bool talk_allows(talk *t, const char *reply)
{
    const hearth_rules *rules = t->prompt->rules;
    const char *start = rules->trigger_count ? NULL : reply;
    for (int i = 0; i < rules->trigger_count; i++) {
        const char *found = strstr(reply, rules->triggers[i]);
        start = found && (!start || found < start) ? found : start;
    }
    if (!rules->grammar)
        return true;
    grammar *g = open_grammar(t);
    bool allows = !start || (grammar_take_bytes(g, start, strlen(start), NULL) && grammar_may_end(g));
    grammar_close(g);
    return allows;
}

/* Free text ends only if its closing mark comes up, so now and then one is tried. */
static bool take_closer(grammar *g, uint64_t *seed, bytes *reply)
{
    static const char *const closers[] = {"\"",           "'",        "<|\"|>",   "\n</parameter>",
                                          "</arg_value>", "</think>", "[/THINK]", "<channel|>",
                                          "<|end|>",      "}",        "]",        ":"};
    const char *closer = closers[random_bits(seed) % COUNT_OF(closers)];
    bool fits = grammar_take_bytes(g, closer, strlen(closer), NULL);
    bytes_append_text(reply, fits ? closer : "");
    return fits;
}

const char *talk_draw(talk *t, uint64_t *seed)
{
    grammar *g = open_grammar(t);
    bytes reply = {0};
    while (!grammar_may_end(g) && reply.length < 1500) {
        if (random_bits(seed) % 2 && take_closer(g, seed, &reply))
            continue;
        int32_t allowed[256], count = 0;
        for (int32_t byte = 1; byte < 256; byte++)
            if (grammar_allows(g, byte))
                allowed[count++] = byte;
        assert_int_not_equal(count, 0);
        int32_t byte = allowed[random_bits(seed) % (uint64_t)MAX(count, 1)];
        assert_true(grammar_take(g, byte, NULL));
        bytes_append(&reply, &(uint8_t){(uint8_t)byte}, 1);
    }
    bool is_whole = grammar_may_end(g);
    grammar_close(g);
    const char *text = keep(t, &reply);
    return is_whole ? text : NULL;
}

size_t talk_count_token(const talk *t, const char *spelling)
{
    size_t count = 0;
    for (size_t i = 0; i < t->prompt->token_count; i++)
        count += t->prompt->tokens[i] == tokenizer_find(t->words, spelling);
    return count;
}
