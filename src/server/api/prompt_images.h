/* The images of a prompt, from the forms that requests have them in. */
#pragma once

#include "server/api/prompt.h"

/* Opens one more image for the prompt; `data` is as for image_data_read. Fails once they alone overfill the context. */
bool prompt_add_image(exchange *x, const json_t *data, bool must_be_url, prompt *p, error *err);

/* Opens the images of messages in OpenAI's form: parts of the type "image_url", and those of the type "image", which
 * have bare base64 as their "data". Messages in the array are replaced by copies without that data. */
bool prompt_take_images(exchange *x, json_t *messages, prompt *p, error *err);
