#include "cli/commands.h"

#include "cli/console.h"
#include "cli/input.h"
#include "cli/setup.h"

#include <stdio.h>

static void print_ids(const int32_t *tokens, size_t count)
{
    putchar('[');
    for (size_t i = 0; i < count; i++)
        printf(i ? ", %d" : "%d", tokens[i]);
    puts("]");
}

static void print_pieces(const hearth_model *model, const int32_t *tokens, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        size_t length = 0;
        const char *piece = hearth_piece(model, tokens[i], &length);
        printf("%6d -> '", tokens[i]);
        console_print_text(stdout, piece, length);
        puts("'");
    }
}

static bool print_tokens(const hearth_model *model, const settings *s, const bytes *text, error *err)
{
    unsigned flags =
        (s->tokenize.no_begin ? 0 : HEARTH_ADD_SPECIAL) | (s->tokenize.no_parse_special ? 0 : HEARTH_PARSE_SPECIAL);
    size_t count;
    int32_t *tokens = hearth_tokenize(model, text->data, text->length, flags, &count, err);
    if (!tokens)
        return false;
    if (s->tokenize.ids)
        print_ids(tokens, count);
    else
        print_pieces(model, tokens, count);
    if (s->tokenize.show_count)
        printf("Total number of tokens: %zu\n", count);
    hearth_free(tokens);
    return true;
}

bool run_tokenize(settings *s, error *err)
{
    s->model.load = HEARTH_LOAD_VOCABULARY;
    bytes text = {0};
    hearth_model *model = input_read_prompt(s, s->no_escape ? 0 : TEXT_ESCAPES, &text, err) ? open_model(s, err) : NULL;
    bool ok = model && print_tokens(model, s, &text, err);
    hearth_close(model);
    bytes_free(&text);
    return ok;
}
