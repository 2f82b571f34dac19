#include "server/api/prompt_images.h"

#include "server/api/errors.h"
#include "server/api/fields.h"
#include "server/api/image_data.h"
#include "text/json.h"

bool prompt_add_image(exchange *x, const json_t *data, bool must_be_url, prompt *p, error *err)
{
    if (!check_still_wanted(x, err))
        return false;
    bytes file = {0};
    const hearth_image *image = image_data_read(data, must_be_url, &file, err)
                                    ? hearth_image_open(x->service->model, file.data, file.length, err)
                                    : NULL;
    bytes_free(&file);
    if (!image) {
        error_prefix(err, "image %d", prompt_image_count(p) + 1);
        return false;
    }
    bytes_append(&p->images, &image, sizeof(const hearth_image *));
    if (p->images.failed) {
        hearth_image_close(image);
        return FAIL_NO_MEMORY(err);
    }
    p->image_tokens += image->token_count;
    return p->image_tokens <= (size_t)x->service->info->context || refuse_length(x, p->image_tokens, false, err);
}

static bool take_from_content(exchange *x, json_t *content, prompt *p, error *err)
{
    for (size_t i = 0; i < json_array_size(content); i++) {
        const json_t *part = json_array_get(content, i), *type = field_get(part, "type");
        bool is_url = value_is_text(type, "image_url");
        if (!is_url && !value_is_text(type, "image"))
            continue;
        const json_t *data = field_get(part, is_url ? "image_url" : "data");
        if (!prompt_add_image(x, json_is_object(data) ? field_get(data, "url") : data, is_url, p, err))
            return false;
        if (json_array_set_new(content, i, json_pack("{ss}", "type", "image")))
            return FAIL_NO_MEMORY(err);
    }
    return true;
}

bool prompt_take_images(exchange *x, json_t *messages, prompt *p, error *err)
{
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i), *content = field_get(message, "content");
        if (!json_array_size(content))
            continue;
        message = json_shallow_copy(message);
        content = json_shallow_copy(content);
        bool is_short = json_object_set_new(message, "content", content) != 0;
        if (json_array_set_new(messages, i, message) || is_short)
            return FAIL_NO_MEMORY(err);
        if (!take_from_content(x, content, p, err))
            return false;
    }
    return true;
}
