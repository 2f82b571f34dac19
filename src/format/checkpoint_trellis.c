/* ExLlamaV3's quantized matrices. KEY.trellis, its two vectors of scales and the marker of its codebook become
 * NAME.weight, NAME.rot_in and NAME.rot_out. The tiles keep their bytes and change their order. */
#include "base/file.h"
#include "format/checkpoint_parts.h"
#include "format/trellis_keys.h"

#include <stdio.h>
#include <string.h>

enum { NAME_BYTES = 256, MOST_TILES = 1 << 20 };

/* The scales on one side of each matrix. */
typedef struct side {
    const safetensor **stored; /* F16; or in old files one bit for each, set for -1 */
    block_order order;
} side;

typedef struct trellis_recipe {
    const safetensor *const *parts;
    size_t part_count;
    side in, out;
} trellis_recipe;

/* ---- The settings ---- */

void checkpoint_add_trellis_keys(checkpoint *c, const json_t *settings)
{
    const char *version = json_string_value(config_field(settings, "version"));
    const char *codebook = json_string_value(config_field(settings, "codebook"));
    c->is_trellis = true;
    c->codebook = codebook ? 0 : CODEBOOK_3INST;
    while (codebook && c->codebook < CODEBOOK_COUNT && strcmp(codebook, trellis_codebook_name(c->codebook)) != 0)
        c->codebook++;
    if (c->codebook == CODEBOOK_COUNT) {
        checkpoint_fail(c, HEARTH_UNSUPPORTED, "config.json: the codebook '%.40s' is not mul1, mcg or 3inst", codebook);
        return;
    }
    checkpoint_set_general(c, TRELLIS_VERSION_KEY, version ? version : "unknown");
    checkpoint_set_general(c, TRELLIS_CODEBOOK_KEY, trellis_codebook_name(c->codebook));
    if (json_is_number(config_field(settings, "bits")))
        checkpoint_put_key(c, (source_key){TRELLIS_BITS_KEY, KEY_F32, false, 1,
                                           &(float){(float)config_number_in(c, settings, "bits", 0)}});
}

/* ---- The tensors of one matrix ---- */

static int stem_length(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot ? (int)(dot - name) : 0;
}

static const safetensor *find_beside(const checkpoint *c, const safetensor *t, const char *ending)
{
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "%.*s%s", stem_length(t->name), t->name, ending);
    return safetensors_find(c->tensors, name);
}

static void fail_missing(checkpoint *c, const safetensor *t, const char *ending)
{
    checkpoint_fail(c, HEARTH_INVALID, "tensor %.*s%s is missing", stem_length(t->name), t->name, ending);
}

bool checkpoint_is_beside_trellis(checkpoint *c, const safetensor *t)
{
    static const char *const endings[] = {".suh", ".svh", ".su", ".sv", ".mul1", ".mcg"};
    for (size_t i = 0; c->is_trellis && i < COUNT_OF(endings); i++) {
        if (strcmp(t->name + stem_length(t->name), endings[i]) == 0) {
            if (!find_beside(c, t, ".trellis"))
                fail_missing(c, t, ".trellis");
            return true;
        }
    }
    return false;
}

static trellis_codebook find_codebook(checkpoint *c, const safetensor *t)
{
    const safetensor *mul1 = find_beside(c, t, ".mul1"), *mcg = find_beside(c, t, ".mcg"), *marker = mul1 ? mul1 : mcg;
    uint32_t factor = mul1 ? TRELLIS_MUL1_FACTOR : TRELLIS_MCG_FACTOR;
    if (!marker && c->codebook != CODEBOOK_3INST)
        fail_missing(c, t, c->codebook == CODEBOOK_MUL1 ? ".mul1" : ".mcg");
    else if (mul1 && mcg)
        checkpoint_fail(c, HEARTH_INVALID, "tensor %s has the markers of two codebooks", t->name);
    else if (marker && (marker->bytes != sizeof factor || memcmp(marker->data, &factor, sizeof factor) != 0))
        checkpoint_fail(c, HEARTH_UNSUPPORTED, "tensor %s is not 0x%08X, so its codebook is unknown", marker->name,
                        factor);
    return mul1 ? CODEBOOK_MUL1 : mcg ? CODEBOOK_MCG : CODEBOOK_3INST;
}

static bool is_whole_blocks(int64_t tiles)
{
    return tiles > 0 && tiles <= MOST_TILES && tiles % TRELLIS_SLAB_TILES == 0;
}

static quant_type find_type(checkpoint *c, const safetensor *t)
{
    quant_type type = QUANT_EXL3_M1;
    trellis_form form = {find_codebook(c, t), t->shape[2] % 8 ? 0 : (int)MIN(t->shape[2] / 8, INT16_MAX)};
    if (strcmp(t->dtype, "I16") != 0 || t->rank != 3 || !is_whole_blocks(t->shape[0]) || !is_whole_blocks(t->shape[1]))
        checkpoint_fail(c, HEARTH_INVALID, "tensor %s is not I16 tiles in whole blocks of 128 x 128", t->name);
    else if (!trellis_find_type(form, &type))
        checkpoint_fail(c, HEARTH_UNSUPPORTED, "tensor %s has %g bits for each weight, which the codebook %s lacks",
                        t->name, (double)t->shape[2] / 16, trellis_codebook_name(form.codebook));
    return type;
}

static const safetensor *find_scales(checkpoint *c, const safetensor *t, bool of_outputs)
{
    const char *ending = of_outputs ? ".svh" : ".suh";
    const safetensor *halves = find_beside(c, t, ending);
    const safetensor *found = halves ? halves : find_beside(c, t, of_outputs ? ".sv" : ".su");
    const char *dtype = halves ? "F16" : "I16";
    size_t count = (size_t)t->shape[of_outputs] * (halves ? TRELLIS_SIDE : 1);
    if (!found)
        fail_missing(c, t, ending);
    else if (strcmp(found->dtype, dtype) != 0 || found->count != count)
        checkpoint_fail(c, HEARTH_INVALID, "tensor %s must be %zu values of %s", found->name, count, dtype);
    return found;
}

/* ---- Making the data ---- */

static bool make_tiles(void *context, const source_tensor *tensor, void *data, error *err)
{
    (void)err;
    const trellis_recipe *r = context;
    size_t slab_bytes = TRELLIS_SLAB_TILES * (size_t)trellis_tile_bytes(trellis_form_of(tensor->type));
    size_t stored_bands = (size_t)r->parts[0]->shape[1] / TRELLIS_SLAB_TILES;
    char *to = data;
    for (const safetensor *const *part = r->parts; part < r->parts + r->part_count; part++) {
        for (size_t band = 0; band < r->out.order.count; band++) {
            const char *from = (const char *)(*part)->data + r->out.order.from[band] * slab_bytes;
            for (size_t slab = 0; slab < r->in.order.count * TRELLIS_SLAB_TILES; slab++, to += slab_bytes) {
                size_t stored = r->in.order.from[slab / TRELLIS_SLAB_TILES] * TRELLIS_SLAB_TILES;
                memcpy(to, from + (stored + slab % TRELLIS_SLAB_TILES) * stored_bands * slab_bytes, slab_bytes);
            }
        }
        file_release_pages((*part)->data, (*part)->bytes);
    }
    return true;
}

static bool make_scales(void *context, const source_tensor *tensor, void *data, error *err)
{
    (void)err;
    const side *s = context;
    uint16_t *to = data;
    for (const safetensor **stored = s->stored; stored < s->stored + tensor->shape[1]; stored++) {
        const uint8_t *from = (*stored)->data;
        for (size_t i = 0; i < (size_t)tensor->shape[0]; i++, to++) {
            size_t at = s->order.from[i / TRELLIS_BLOCK] * TRELLIS_BLOCK + i % TRELLIS_BLOCK;
            if ((*stored)->is_float)
                memcpy(to, from + at * sizeof *to, sizeof *to);
            else
                *to = f16_from_float(from[at / 8] >> at % 8 & 1 ? -1 : 1);
        }
    }
    return true;
}

static trellis_recipe *new_recipe(checkpoint *c, const safetensor *const *parts, size_t count)
{
    trellis_recipe *r = checkpoint_alloc(c, 1, sizeof *r);
    const safetensor **scales = checkpoint_alloc(c, 2 * count, sizeof(const safetensor *));
    if (!r || !scales)
        return NULL;
    *r = (trellis_recipe){parts, count, {scales}, {scales + count}};
    return r;
}

void checkpoint_add_trellis(checkpoint *c, const char *name, const safetensor *const *parts, int part_count,
                            tensor_change change)
{
    quant_type type = find_type(c, parts[0]);
    trellis_recipe *r = new_recipe(c, parts, (size_t)part_count);
    for (int i = 0; i < part_count && !c->failed; i++) {
        if (find_type(c, parts[i]) != type)
            checkpoint_fail(c, HEARTH_UNSUPPORTED, "tensor %s has another codebook than the first expert's",
                            parts[i]->name);
        r->in.stored[i] = find_scales(c, parts[i], false);
        r->out.stored[i] = find_scales(c, parts[i], true);
    }
    if (c->failed)
        return;
    r->in.order.count = (size_t)parts[0]->shape[0] / TRELLIS_SLAB_TILES;
    r->out.order.count = (size_t)parts[0]->shape[1] / TRELLIS_SLAB_TILES;
    if (!checkpoint_move_blocks(c, change, &r->in.order, &r->out.order))
        checkpoint_fail(c, HEARTH_UNSUPPORTED, "tensor %s cannot be EXL3: this model needs it cut within a block",
                        parts[0]->name);
    source_tensor tiles = {name, type, part_count > 1 ? 3 : 2};
    tiles.shape[0] = (int64_t)r->in.order.count * TRELLIS_BLOCK;
    tiles.shape[1] = (int64_t)r->out.order.count * TRELLIS_BLOCK;
    tiles.shape[2] = part_count;
    checkpoint_put_tensor(c, &tiles, (tensor_origin){.make = make_tiles, .context = r});
    for (int of_outputs = 0; of_outputs < 2; of_outputs++) {
        char side_name[TRELLIS_NAME_BYTES];
        source_tensor scales = trellis_side_tensor(&tiles, of_outputs, side_name);
        checkpoint_put_tensor(c, &scales,
                              (tensor_origin){.make = make_scales, .context = of_outputs ? &r->out : &r->in});
    }
}
