/* DeepSeek V4's quantized matrices: KEY.weight, with KEY.scale beside it. FP4 becomes MXFP4, which has the same
 * values. FP8 has a scale for each square tile and becomes BF16, which loses nothing where scales are powers of two. */
#include "base/file.h"
#include "format/checkpoint_parts.h"
#include "quant/half.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { NAME_BYTES = 256, TILE = 128, FP4_BLOCK = 32, FP4_CODE_BYTES = 16 };

typedef struct scaled_part {
    const safetensor *codes, *scales;
} scaled_part;

static const safetensor *find_with_ending(const checkpoint *c, const safetensor *t, const char *own, const char *other)
{
    const char *dot = strrchr(t->name, '.');
    if (!c->family->has_scales || !dot || strcmp(dot, own) != 0)
        return NULL;
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "%.*s%s", (int)(dot - t->name), t->name, other);
    return safetensors_find(c->tensors, name);
}

bool checkpoint_is_scaled(const checkpoint *c, const safetensor *t)
{
    return find_with_ending(c, t, ".weight", ".scale") != NULL;
}

bool checkpoint_is_scale(const checkpoint *c, const safetensor *t)
{
    return find_with_ending(c, t, ".scale", ".weight") != NULL;
}

static bool is_type(const safetensor *t, const char *dtype)
{
    return strcmp(t->dtype, dtype) == 0;
}

static float scale_at(const safetensor *scales, size_t index)
{
    if (!is_type(scales, "F32"))
        return ldexpf(1, ((const uint8_t *)scales->data)[index] - 127);
    float scale;
    memcpy(&scale, (const char *)scales->data + index * sizeof scale, sizeof scale);
    return scale;
}

static void expand_fp8(const scaled_part *part, uint16_t *to)
{
    size_t lines = (size_t)part->codes->shape[0], columns = (size_t)part->codes->shape[1];
    for (size_t line = 0; line < lines; line++) {
        for (size_t first = 0; first < columns; first += TILE) {
            float values[TILE], scale = scale_at(part->scales, line / TILE * DIVIDE_UP(columns, TILE) + first / TILE);
            size_t count = MIN(columns - first, TILE);
            quant_describe(QUANT_F8_E4M3)
                ->decode((const char *)part->codes->data + line * columns + first, values, count);
            for (size_t i = 0; i < count; i++)
                *to++ = bf16_from_float(values[i] * scale);
        }
    }
}

static bool make(void *context, const source_tensor *tensor, void *data, error *err)
{
    (void)err;
    size_t matrices = (size_t)tensor->shape[2];
    for (size_t matrix = 0; matrix < matrices; matrix++) {
        const scaled_part *part = (const scaled_part *)context + matrix;
        void *to = (char *)data + matrix * (tensor->bytes / matrices);
        if (tensor->type == QUANT_MXFP4)
            checkpoint_pack_mxfp4(part->codes->data, part->scales->data, part->scales->count, to);
        else
            expand_fp8(part, to);
        file_release_pages(part->codes->data, part->codes->bytes);
    }
    return true;
}

static void check_part(checkpoint *c, const scaled_part *part, bool is_fp4)
{
    const safetensor *t = part->codes, *scales = part->scales;
    int64_t lines = is_fp4 ? t->shape[0] : DIVIDE_UP(t->shape[0], TILE);
    int64_t columns = DIVIDE_UP(t->shape[1], is_fp4 ? FP4_CODE_BYTES : TILE);
    if (!is_fp4 && !is_type(t, "F8_E4M3"))
        checkpoint_fail(c, HEARTH_UNSUPPORTED, "tensor %s has scales but is %s, not FP8 or FP4", t->name, t->dtype);
    else if (!scales)
        checkpoint_fail(c, HEARTH_INVALID, "the scales of tensor %s are missing", t->name);
    else if (t->rank != 2 || t->count == 0 || (is_fp4 && t->shape[1] % FP4_CODE_BYTES))
        checkpoint_fail(c, HEARTH_INVALID, "tensor %s is not a matrix of whole blocks", t->name);
    else if (!is_type(scales, "F8_E8M0") && !is_type(scales, "U8") && (is_fp4 || !is_type(scales, "F32")))
        checkpoint_fail(c, HEARTH_UNSUPPORTED, "tensor %s is %s, not F8_E8M0", scales->name, scales->dtype);
    else if (scales->rank != 2 || scales->shape[0] != lines || scales->shape[1] != columns)
        checkpoint_fail(c, HEARTH_INVALID, "tensor %s must be %lld x %lld scales", scales->name, (long long)lines,
                        (long long)columns);
}

void checkpoint_add_scaled(checkpoint *c, const char *name, const safetensor *const *parts, int part_count)
{
    scaled_part *all = checkpoint_alloc(c, (size_t)part_count, sizeof *all);
    if (!all)
        return;
    const safetensor *t = parts[0];
    bool is_fp4 = is_type(t, "I8") || is_type(t, "U8");
    for (int i = 0; i < part_count; i++) {
        all[i] = (scaled_part){parts[i], find_with_ending(c, parts[i], ".weight", ".scale")};
        check_part(c, &all[i], is_fp4);
    }
    source_tensor tensor = {name, is_fp4 ? QUANT_MXFP4 : QUANT_BF16, part_count > 1 ? 3 : 2};
    tensor.shape[0] = t->shape[1] * (is_fp4 ? FP4_BLOCK / FP4_CODE_BYTES : 1);
    tensor.shape[1] = t->shape[0];
    tensor.shape[2] = part_count;
    checkpoint_put_tensor(c, &tensor, (tensor_origin){.make = make, .context = all});
}
