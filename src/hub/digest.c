#include "hub/digest.h"

#include "base/common.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static const uint32_t sha256_constants[64] = {
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2,
};

static uint32_t rotate_right(uint32_t x, int bits)
{
    return x >> bits | x << (32 - bits);
}

static void read_words(uint32_t words[16], const uint8_t *block)
{
    for (int i = 0; i < 16; i++, block += 4)
        words[i] = (uint32_t)block[0] << 24 | (uint32_t)block[1] << 16 | (uint32_t)block[2] << 8 | block[3];
}

static void sha1_block(uint32_t state[8], const uint8_t *block)
{
    uint32_t w[80];
    read_words(w, block);
    for (int i = 16; i < 80; i++)
        w[i] = rotate_right(w[i - 3] ^ w[i - 8] ^ w[i - 14] ^ w[i - 16], 31);
    uint32_t a = state[0], b = state[1], c = state[2], d = state[3], e = state[4];
    for (int i = 0; i < 80; i++) {
        uint32_t mix = i < 20   ? ((b & c) | (~b & d)) + 0x5a827999
                       : i < 40 ? (b ^ c ^ d) + 0x6ed9eba1
                       : i < 60 ? ((b & c) | (b & d) | (c & d)) + 0x8f1bbcdc
                                : (b ^ c ^ d) + 0xca62c1d6;
        uint32_t next = rotate_right(a, 27) + mix + e + w[i];
        e = d;
        d = c;
        c = rotate_right(b, 2);
        b = a;
        a = next;
    }
    const uint32_t result[5] = {a, b, c, d, e};
    for (int i = 0; i < 5; i++)
        state[i] += result[i];
}

static void sha256_block(uint32_t state[8], const uint8_t *block)
{
    uint32_t w[64];
    read_words(w, block);
    for (int i = 16; i < 64; i++) {
        uint32_t far = rotate_right(w[i - 15], 7) ^ rotate_right(w[i - 15], 18) ^ w[i - 15] >> 3;
        uint32_t near = rotate_right(w[i - 2], 17) ^ rotate_right(w[i - 2], 19) ^ w[i - 2] >> 10;
        w[i] = w[i - 16] + far + w[i - 7] + near;
    }
    uint32_t a = state[0], b = state[1], c = state[2], d = state[3];
    uint32_t e = state[4], f = state[5], g = state[6], h = state[7];
    for (int i = 0; i < 64; i++) {
        uint32_t choice = (e & f) ^ (~e & g), majority = (a & b) ^ (a & c) ^ (b & c);
        uint32_t sum =
            h + (rotate_right(e, 6) ^ rotate_right(e, 11) ^ rotate_right(e, 25)) + choice + sha256_constants[i] + w[i];
        uint32_t next = sum + (rotate_right(a, 2) ^ rotate_right(a, 13) ^ rotate_right(a, 22)) + majority;
        h = g;
        g = f;
        f = e;
        e = d + sum;
        d = c;
        c = b;
        b = a;
        a = next;
    }
    const uint32_t result[8] = {a, b, c, d, e, f, g, h};
    for (int i = 0; i < 8; i++)
        state[i] += result[i];
}

digest digest_start(digest_kind kind)
{
    if (kind == DIGEST_SHA1)
        return (digest){kind, {0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476, 0xc3d2e1f0}};
    return (digest){kind,
                    {0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19}};
}

void digest_add(digest *d, const void *data, size_t length)
{
    for (size_t at = 0; at < length;) {
        size_t filled = d->length % sizeof d->block, count = MIN(length - at, sizeof d->block - filled);
        memcpy(d->block + filled, (const uint8_t *)data + at, count);
        at += count;
        d->length += count;
        if (filled + count == sizeof d->block)
            (d->kind == DIGEST_SHA1 ? sha1_block : sha256_block)(d->state, d->block);
    }
}

void digest_finish(digest d, char text[DIGEST_SHA256_DIGITS + 1])
{
    uint64_t bits = d.length * 8;
    digest_add(&d, &(uint8_t){0x80}, 1);
    while (d.length % sizeof d.block != sizeof d.block - sizeof bits)
        digest_add(&d, &(uint8_t){0}, 1);
    for (int shift = 56; shift >= 0; shift -= 8)
        digest_add(&d, &(uint8_t){(uint8_t)(bits >> shift)}, 1);
    for (size_t i = 0; i < (d.kind == DIGEST_SHA1 ? 5u : 8u); i++)
        snprintf(text + 8 * i, 9, "%08" PRIx32, d.state[i]);
}
