/* Reads SentencePiece's tokenizer.model, a protocol buffer. The field numbers are those of sentencepiece_model.proto.
 */
#include "format/checkpoint_tokens.h"

#include <string.h>

enum { MODEL_PIECE = 1, MODEL_TRAINER = 2, MODEL_NORMALIZER = 3 };
enum { PIECE_TEXT = 1, PIECE_SCORE = 2, PIECE_KIND = 3 };
enum { TRAINER_ALGORITHM = 3, ALGORITHM_BPE = 2 };
enum { NORMALIZER_MAP = 2, NORMALIZER_ADDS_SPACE = 3, NORMALIZER_SQUEEZES_SPACES = 4 };
enum { WIRE_NUMBER = 0, WIRE_EIGHT_BYTES = 1, WIRE_COUNTED = 2, WIRE_FOUR_BYTES = 5 };

typedef struct message {
    const char *at, *end;
    bool *broken; /* shared by a message and all inside it */
} message;

typedef struct field {
    uint64_t id, number;
    message body; /* empty for a number */
} field;

static uint64_t read_number(message *m)
{
    uint64_t number = 0;
    for (int shift = 0; shift < 64 && m->at < m->end; shift += 7) {
        uint8_t byte = (uint8_t)*m->at++;
        number |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return number;
    }
    *m->broken = true;
    return 0;
}

static bool next_field(message *m, field *f)
{
    if (m->at == m->end || *m->broken)
        return false;
    uint64_t tag = read_number(m), wire = tag & 7, length = UINT64_MAX;
    *f = (field){.id = tag >> 3};
    if (wire == WIRE_NUMBER) {
        f->number = read_number(m);
        length = 0;
    } else if (wire == WIRE_COUNTED) {
        length = read_number(m);
    } else if (wire == WIRE_FOUR_BYTES || wire == WIRE_EIGHT_BYTES) {
        length = wire == WIRE_FOUR_BYTES ? 4 : 8;
    }
    *m->broken |= length > (uint64_t)(m->end - m->at);
    if (*m->broken)
        return false;
    f->body = (message){m->at, m->at + length, m->broken};
    m->at += length;
    return true;
}

/* Added tokens are looked for in the text as typed, so theirs must have real spaces. */
static size_t unmark_spaces(char *text, size_t length)
{
    size_t kept = 0;
    for (size_t at = 0; at < length; at++) {
        bool is_space = strncmp(text + at, SPACE_MARK, 3) == 0;
        text[kept++] = (char)(is_space ? ' ' : text[at]);
        at += is_space ? 2 : 0;
    }
    text[kept] = 0;
    return kept;
}

static bool read_piece(token_list *list, int id, message piece, error *err)
{
    if (id >= list->size)
        return FAIL(err, HEARTH_INVALID, "it has more tokens than the model's %d", list->size);
    message spelling = {piece.at, piece.at};
    list->kinds[id] = TOKEN_NORMAL;
    for (field f; next_field(&piece, &f);) {
        if (f.id == PIECE_TEXT)
            spelling = f.body;
        else if (f.id == PIECE_SCORE && f.body.end - f.body.at == sizeof(float))
            memcpy(&list->scores[id], f.body.at, sizeof(float));
        else if (f.id == PIECE_KIND && f.number >= TOKEN_NORMAL && f.number <= TOKEN_BYTE)
            list->kinds[id] = (int32_t)f.number;
    }
    size_t length = (size_t)(spelling.end - spelling.at);
    char *text = arena_text(&list->memory, spelling.at, length);
    if (!text)
        return FAIL_NO_MEMORY(err);
    list->texts[id] = (key_text){text, list->kinds[id] == TOKEN_ADDED ? unmark_spaces(text, length) : length};
    return true;
}

static bool trains_bpe(message trainer)
{
    for (field f; next_field(&trainer, &f);)
        if (f.id == TRAINER_ALGORITHM)
            return f.number == ALGORITHM_BPE;
    return false;
}

/* False if it does more to the text than mark its spaces. */
static bool read_normalizer(token_list *list, message normalizer)
{
    bool maps = false, squeezes = true;
    list->adds_space = true;
    for (field f; next_field(&normalizer, &f);) {
        if (f.id == NORMALIZER_MAP)
            maps = f.body.at != f.body.end;
        else if (f.id == NORMALIZER_ADDS_SPACE)
            list->adds_space = f.number != 0;
        else if (f.id == NORMALIZER_SQUEEZES_SPACES)
            squeezes = f.number != 0;
    }
    return !maps && !squeezes;
}

bool tokens_read_sentencepiece(token_list *list, const char *data, size_t length, error *err)
{
    bool broken = false, is_bpe = false, keeps_text = false;
    message model = {data, data + length, &broken};
    int count = 0;
    for (field f; next_field(&model, &f);) {
        if (f.id == MODEL_PIECE && !read_piece(list, count++, f.body, err))
            return false;
        if (f.id == MODEL_TRAINER)
            is_bpe = trains_bpe(f.body);
        if (f.id == MODEL_NORMALIZER)
            keeps_text = read_normalizer(list, f.body);
    }
    if (broken || !count)
        return FAIL(err, HEARTH_INVALID, "it is cut short, or is not a SentencePiece model");
    if (!is_bpe || !keeps_text)
        return FAIL(err, HEARTH_UNSUPPORTED, "only BPE models that leave the text unnormalized are supported");
    return true;
}
