#include "engine/utf8_stream.h"

#include <stdint.h>

/* 0 for a byte that begins no character. */
static size_t character_bytes(uint8_t lead)
{
    if (lead < 0x80)
        return 1;
    if (lead < 0xc2 || lead > 0xf4)
        return 0;
    return lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
}

/* The second byte's range rules out overlong forms, surrogates and numbers past U+10FFFF. */
static bool may_follow(uint8_t lead, size_t index, uint8_t next)
{
    if (index > 1)
        return next >= 0x80 && next <= 0xbf;
    uint8_t least = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    uint8_t most = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    return next >= least && next <= most;
}

size_t utf8_stream_take(const char *data, size_t length, bool last, bytes *out)
{
    size_t used = 0;
    while (used < length) {
        const uint8_t *start = (const uint8_t *)data + used;
        size_t whole = character_bytes(start[0]), good = 1;
        while (good < whole && used + good < length && may_follow(start[0], good, start[good]))
            good++;
        if (good == whole)
            bytes_append(out, start, good);
        else if (whole && used + good == length && !last)
            break;
        else
            bytes_append_text(out, "\xef\xbf\xbd");
        used += good;
    }
    return used;
}
