#include "text/tokenizer_vocab.h"

#include "base/common.h"
#include "base/random.h"
#include "base/thread.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#define INDEX_BITS 0xffffffffu

enum { STAND_IN_LIMIT = 0x144 }; /* GPT-2 spells bytes with characters below this */

/* The seed differs from run to run, so that a file cannot be built to collide. */
static uint64_t hash_bytes(uint64_t hash, const char *data, size_t length)
{
    for (size_t at = 0; at < length; at += 8) {
        uint64_t word = 0;
        if (length - at >= 8)
            memcpy(&word, data + at, 8);
        else
            for (size_t i = at; i < length; i++)
                word = word << 8 | (uint8_t)data[i];
        __uint128_t product = (__uint128_t)(hash ^ word) * 0x9e3779b97f4a7c15u;
        hash = ((uint64_t)product ^ (uint64_t)(product >> 64)) + length;
    }
    return hash;
}

static bool index_reserve(hash_index *index, arena *memory, size_t count)
{
    size_t capacity = 16;
    while (capacity < count + count / 2)
        capacity *= 2;
    index->mask = capacity - 1;
    index->slots = arena_alloc(memory, capacity, sizeof *index->slots);
    return index->slots != NULL;
}

/* The slot of the entry that reads `left`, or "left right" if `right` is not empty; else the free slot for it. */
static uint64_t *index_probe(const hash_index *index, const key_text *entries, uint64_t hash, key_text left,
                             key_text right)
{
    size_t length = left.length + (right.length ? 1 + right.length : 0);
    for (size_t at = hash & index->mask;; at = (at + 1) & index->mask) {
        uint64_t *slot = &index->slots[at];
        if (!*slot)
            return slot;
        if ((*slot ^ hash) > INDEX_BITS)
            continue;
        key_text entry = entries[(*slot & INDEX_BITS) - 1];
        if (entry.length != length || memcmp(entry.data, left.data, left.length) != 0)
            continue;
        if (!right.length ||
            (entry.data[left.length] == ' ' && memcmp(entry.data + left.length + 1, right.data, right.length) == 0))
            return slot;
    }
}

static uint64_t index_entry(uint64_t hash, size_t index)
{
    return (hash & ~(uint64_t)INDEX_BITS) | (index + 1);
}

static uint64_t hash_pair(const vocab *v, key_text left, key_text right)
{
    return hash_bytes(hash_bytes(v->seed, left.data, left.length), right.data, right.length);
}

int32_t vocab_find(const vocab *v, const char *spelling, size_t length)
{
    if (length > v->longest_bytes)
        return -1;
    uint64_t hash = hash_bytes(v->seed, spelling, length);
    uint64_t slot = *index_probe(&v->token_index, v->spellings, hash, (key_text){spelling, length}, (key_text){0});
    return (int32_t)(slot & INDEX_BITS) - 1;
}

int32_t vocab_find_plain(const vocab *v, const char *spelling, size_t length)
{
    int32_t token = vocab_find(v, spelling, length);
    return token >= 0 && (v->kinds[token] == TOKEN_NORMAL || v->kinds[token] == TOKEN_ADDED) ? token : -1;
}

uint32_t vocab_merge_rank(const vocab *v, const char *pair, size_t left_bytes, size_t right_bytes)
{
    if (left_bytes + right_bytes > v->longest_bytes)
        return NO_MERGE;
    if (!v->merges) {
        int32_t token = vocab_find_plain(v, pair, left_bytes + right_bytes);
        return token < 0 ? NO_MERGE : v->ranks[token];
    }
    key_text left = {pair, left_bytes}, right = {pair + left_bytes, right_bytes};
    uint64_t slot = *index_probe(&v->merge_index, v->merges, hash_pair(v, left, right), left, right);
    return slot ? (uint32_t)(slot & INDEX_BITS) - 1 : NO_MERGE;
}

static bool load_spellings(vocab *v, const source *file, error *err)
{
    const source_key *key = source_find_key(file, "tokenizer.ggml.tokens");
    if (!key || key->type != KEY_TEXT || !key->is_array || !key->count)
        return FAIL(err, HEARTH_INVALID, "tokenizer.ggml.tokens must be a list of texts");
    if (key->count > VOCABULARY_SIZE_LIMIT)
        return FAIL(err, HEARTH_UNSUPPORTED, "%zu tokens are over the limit of %d", key->count, VOCABULARY_SIZE_LIMIT);
    v->size = (int)key->count;
    v->spellings = key->items;
    if (!index_reserve(&v->token_index, &v->memory, key->count))
        return FAIL_NO_MEMORY(err);
    for (size_t i = 0; i < key->count; i++) {
        key_text spelling = v->spellings[i];
        if (spelling.length > TOKEN_BYTES_LIMIT)
            return FAIL(err, HEARTH_INVALID, "token %zu is over the limit of %d bytes", i, TOKEN_BYTES_LIMIT);
        v->longest_bytes = MAX(v->longest_bytes, spelling.length);
        uint64_t hash = hash_bytes(v->seed, spelling.data, spelling.length);
        uint64_t *slot = index_probe(&v->token_index, v->spellings, hash, spelling, (key_text){0});
        if (!*slot)
            *slot = index_entry(hash, i);
    }
    return true;
}

static bool load_kinds(vocab *v, const source *file, error *err)
{
    const source_key *key = source_find_key(file, "tokenizer.ggml.token_type");
    v->kinds = arena_alloc(&v->memory, (size_t)v->size, 1);
    if (!v->kinds)
        return FAIL_NO_MEMORY(err);
    for (int i = 0; i < v->size; i++) {
        int64_t kind = TOKEN_NORMAL;
        if (key && (!key_integer(key, (size_t)i, &kind) || kind < 0 || kind > TOKEN_BYTE))
            return FAIL(err, HEARTH_INVALID, "tokenizer.ggml.token_type has no valid type for token %d", i);
        v->kinds[i] = kind ? (uint8_t)kind : TOKEN_UNUSED;
    }
    return true;
}

static bool load_merges(vocab *v, const source_key *key, error *err)
{
    if (key->count && (key->type != KEY_TEXT || key->count >= INT32_MAX))
        return FAIL(err, HEARTH_INVALID, "tokenizer.ggml.merges must be a list of texts");
    static const key_text none = {"", 0};
    v->merges = key->count ? key->items : &none;
    if (!index_reserve(&v->merge_index, &v->memory, key->count))
        return FAIL_NO_MEMORY(err);
    for (size_t i = 0; i < key->count; i++) {
        key_text merge = v->merges[i];
        const char *space = merge.length > 2 ? memchr(merge.data + 1, ' ', merge.length - 2) : NULL;
        if (!space)
            return FAIL(err, HEARTH_INVALID, "merge %zu of tokenizer.ggml.merges is not two tokens and a space", i);
        key_text left = {merge.data, (size_t)(space - merge.data)}, right = {space + 1, merge.length - left.length - 1};
        uint64_t hash = hash_pair(v, left, right);
        /* Of two equal merges the later counts, as in Hugging Face's tokenizers. */
        *index_probe(&v->merge_index, v->merges, hash, left, right) = index_entry(hash, i);
    }
    return true;
}

static bool load_scores(vocab *v, const source_key *key, error *err)
{
    v->ranks = arena_alloc(&v->memory, (size_t)v->size, sizeof *v->ranks);
    if (!v->ranks)
        return FAIL_NO_MEMORY(err);
    for (int i = 0; i < v->size; i++) {
        double score = 0;
        if (!key_number(key, (size_t)i, &score) || isnan(score))
            return FAIL(err, HEARTH_INVALID, "tokenizer.ggml.scores has no valid score for token %d", i);
        float cost = 0.0f - (float)score;
        uint32_t bits = 0;
        memcpy(&bits, &cost, sizeof bits);
        v->ranks[i] = bits >> 31 ? ~bits : bits | 1u << 31; /* ordered as the floats are */
    }
    return true;
}

static bool load_ranks(vocab *v, const source *file, error *err)
{
    const source_key *merges = source_find_key(file, "tokenizer.ggml.merges");
    if (merges && (merges->count || v->byte_level))
        return load_merges(v, merges, err);
    if (v->byte_level)
        return FAIL(err, HEARTH_INVALID, "tokenizer.ggml.merges is missing");
    return load_scores(v, source_find_key(file, "tokenizer.ggml.scores"), err);
}

/* Printable Latin-1 bytes stand for themselves, and the others take U+0100 and up in order. */
static void load_stand_ins(vocab *v, int16_t byte_of[STAND_IN_LIMIT])
{
    memset(byte_of, 0xff, STAND_IN_LIMIT * sizeof *byte_of);
    for (int byte = 0, spare = 0x100; byte < 256; byte++) {
        bool printable = (byte > ' ' && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
        int code = printable ? byte : spare++;
        char *spelling = v->byte_spellings[byte];
        spelling[0] = (char)(code < 0x80 ? code : 0xc0 | code >> 6);
        spelling[1] = (char)(code < 0x80 ? 0 : 0x80 | (code & 0x3f));
        byte_of[code] = (int16_t)byte;
        v->byte_tokens[byte] = vocab_find_plain(v, spelling, strlen(spelling));
    }
}

/* A spelling with a character that is no stand-in is taken as it is. */
static size_t read_stand_ins(key_text spelling, const int16_t *byte_of, char *piece)
{
    size_t length = 0;
    for (size_t at = 0; at < spelling.length; at++) {
        int code = (uint8_t)spelling.data[at];
        if (code >= 0x80) {
            bool two_bytes = (code & 0xe0) == 0xc0 && (spelling.data[at + 1] & 0xc0) == 0x80;
            code = two_bytes ? (code & 0x1f) << 6 | (spelling.data[++at] & 0x3f) : STAND_IN_LIMIT;
        }
        if (code >= STAND_IN_LIMIT || byte_of[code] < 0) {
            memcpy(piece, spelling.data, spelling.length);
            return spelling.length;
        }
        piece[length++] = (char)byte_of[code];
    }
    return length;
}

static size_t read_space_marks(vocab *v, key_text spelling, char *piece)
{
    size_t length = 0;
    for (size_t at = 0; at < spelling.length; at++) {
        bool is_space = spelling.length - at >= 3 && memcmp(spelling.data + at, SPACE_MARK, 3) == 0;
        if (is_space && at)
            v->precedes_space[(uint8_t)spelling.data[at - 1]] = true;
        piece[length++] = (char)(is_space ? ' ' : spelling.data[at]);
        at += is_space ? 2 : 0;
    }
    return length;
}

static void load_byte_tokens(vocab *v)
{
    for (int byte = 0; byte < 256; byte++) {
        char name[8];
        snprintf(name, sizeof name, "<0x%02X>", (unsigned)byte);
        int32_t token = v->byte_tokens[byte] = vocab_find(v, name, strlen(name));
        if (token < 0)
            continue;
        v->kinds[token] = TOKEN_BYTE;
        v->byte_spellings[byte][0] = (char)byte;
        v->pieces[token] = (key_text){v->byte_spellings[byte], 1};
    }
}

static bool load_pieces(vocab *v, error *err)
{
    size_t total_bytes = 0;
    for (int i = 0; i < v->size; i++)
        total_bytes += v->spellings[i].length + 1;
    v->pieces = arena_alloc(&v->memory, (size_t)v->size, sizeof *v->pieces);
    char *next = arena_alloc(&v->memory, total_bytes, 1);
    if (!v->pieces || !next)
        return FAIL_NO_MEMORY(err);

    int16_t byte_of[STAND_IN_LIMIT] = {0};
    if (v->byte_level)
        load_stand_ins(v, byte_of);
    for (int i = 0; i < v->size; i++) {
        key_text spelling = v->spellings[i];
        if (v->kinds[i] != TOKEN_NORMAL) {
            v->pieces[i] = v->kinds[i] == TOKEN_UNUSED ? (key_text){"", 0} : spelling;
            continue;
        }
        size_t length = v->byte_level ? read_stand_ins(spelling, byte_of, next) : read_space_marks(v, spelling, next);
        v->pieces[i] = (key_text){next, length};
        next += length + 1;
    }
    if (!v->byte_level)
        load_byte_tokens(v);
    return true;
}

bool vocab_load(vocab *v, const source *file, bool byte_level, error *err)
{
    uint64_t entropy = (uint64_t)clock_us() ^ (uintptr_t)v;
    v->seed = random_bits(&entropy);
    v->byte_level = byte_level;
    return load_spellings(v, file, err) && load_kinds(v, file, err) && load_ranks(v, file, err) && load_pieces(v, err);
}

void vocab_free(vocab *v)
{
    arena_free(&v->memory);
}
