#include "cli/input.h"

#include "base/common.h"
#include "base/file.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

enum { LIMIT_BYTES = 1 << 30 };

static bool read_bytes(const char *path, bytes *out, error *err)
{
    if (path)
        return file_read(path, LIMIT_BYTES, out, err);
    char block[1 << 16];
    do {
        bytes_append(out, block, fread(block, 1, sizeof block, stdin));
        if (out->length > LIMIT_BYTES)
            return FAIL(err, HEARTH_INVALID, "standard input is larger than the limit of 1 GiB for text");
    } while (!out->failed && !feof(stdin) && !ferror(stdin));
    if (ferror(stdin))
        return FAIL(err, HEARTH_IO, "cannot read standard input: %s", strerror(errno));
    return !out->failed || FAIL_NO_MEMORY(err);
}

static int32_t utf16_unit(const bytes *text, size_t at)
{
    const unsigned char *c = (const unsigned char *)text->data;
    bool big_endian = c[0] == 0xfe;
    return at + 1 < text->length ? c[at + !big_endian] << 8 | c[at + big_endian] : 0xfffd;
}

static void convert_utf16(bytes *text)
{
    bytes out = {0};
    bytes_append_text(&out, "");
    for (size_t at = 2; at < text->length; at += 2) {
        int32_t code = utf16_unit(text, at), low = utf16_unit(text, at + 2);
        if ((code & 0xfc00) == 0xd800 && (low & 0xfc00) == 0xdc00) {
            code = 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
            at += 2;
        }
        uint8_t encoded[4];
        bytes_append(&out, encoded,
                     (size_t)utf8proc_encode_char(utf8proc_codepoint_valid(code) ? code : 0xfffd, encoded));
    }
    bytes_free(text);
    *text = out;
}

static void make_newlines_plain(bytes *text)
{
    size_t kept = 0;
    for (size_t i = 0; i < text->length; i++) {
        bool is_return = text->data[i] == '\r';
        if (!is_return || text->data[i + 1] != '\n')
            text->data[kept++] = (char)(is_return ? '\n' : text->data[i]);
    }
    bytes_truncate(text, kept);
}

bool input_read_file(const char *path, unsigned options, bytes *out, error *err)
{
    if (!read_bytes(path, out, err))
        return false;
    if (!strncmp(out->data, "\xef\xbb\xbf", 3)) {
        memmove(out->data, out->data + 3, out->length - 3);
        bytes_truncate(out, out->length - 3);
    } else if (!strncmp(out->data, "\xff\xfe", 2) || !strncmp(out->data, "\xfe\xff", 2)) {
        convert_utf16(out);
        if (out->failed)
            return FAIL_NO_MEMORY(err);
    }
    if (options & TEXT_PLAIN_NEWLINES)
        make_newlines_plain(out);
    if (options & TEXT_TRIM_NEWLINE && out->length && out->data[out->length - 1] == '\n')
        bytes_truncate(out, out->length - 1);
    return true;
}

/* Takes one character, or one escape that stands for it. A backslash before anything else stays. */
static char take_escaped(const char **text)
{
    static const char letters[] = "nrt'\"\\", meanings[] = "\n\r\t'\"\\";
    const char *at = (*text)++;
    if (at[0] != '\\' || !at[1])
        return at[0];
    const char *letter = strchr(letters, at[1]);
    if (letter) {
        *text = at + 2;
        return meanings[letter - letters];
    }
    if (at[1] == 'x' && isxdigit((unsigned char)at[2]) && isxdigit((unsigned char)at[3])) {
        *text = at + 4;
        return (char)strtol((char[]){at[2], at[3], 0}, NULL, 16);
    }
    return '\\';
}

bool input_read_flag(const char *text, unsigned options, bytes *out, error *err)
{
    bytes_append_text(out, options & TEXT_ESCAPES ? "" : text);
    while (options & TEXT_ESCAPES && *text)
        bytes_append(out, (char[]){take_escaped(&text)}, 1);
    return !out->failed || FAIL_NO_MEMORY(err);
}

static int count_prompts(const settings *s)
{
    return !!s->prompt + !!s->prompt_file + !!s->binary_file + s->read_input;
}

bool input_has_prompt(const settings *s)
{
    return count_prompts(s) > 0;
}

bool input_read_prompt(const settings *s, unsigned options, bytes *out, error *err)
{
    if (count_prompts(s) != 1)
        return FAIL(err, HEARTH_INVALID, "give the text with one of -p TEXT, -f FILE and --stdin");
    if (s->prompt)
        return input_read_flag(s->prompt, options, out, err);
    if (s->binary_file)
        return read_bytes(s->binary_file, out, err);
    return input_read_file(s->prompt_file, options, out, err);
}

static bool parse_tokens(const char *path, const bytes *text, int32_t *tokens, size_t *count, error *err)
{
    static const char between[] = " \t\r\n,;[]";
    const char *end = text->data + text->length;
    for (const char *at = text->data; (at += strspn(at, between)) < end;) {
        size_t length = strcspn(at, between);
        if (length < 1 || length > 9 || strspn(at, "0123456789") != length)
            return FAIL(err, HEARTH_INVALID, "%s: '%.*s' is not a token id", path, (int)MIN(length, 20), at);
        tokens[(*count)++] = (int32_t)strtol(at, NULL, 10);
        at += length;
    }
    return *count || FAIL(err, HEARTH_INVALID, "%s holds no token ids", path);
}

int32_t *input_read_tokens(settings *s, size_t *count, error *err)
{
    bytes text = {0};
    int32_t *tokens = NULL;
    *count = 0;
    bool ok = input_read_file(s->token_file, 0, &text, err) &&
              ((tokens = arena_alloc(&s->memory, text.length / 2 + 1, sizeof *tokens)) || FAIL_NO_MEMORY(err)) &&
              parse_tokens(s->token_file, &text, tokens, count, err);
    bytes_free(&text);
    return ok ? tokens : NULL;
}
