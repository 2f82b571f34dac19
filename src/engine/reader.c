/* hearth_reader. */
#include "reply/prompt_block.h"

hearth_reader *hearth_reader_open(const hearth_prompt *prompt, hearth_error *err)
{
    if (prompt)
        return prompt_block_reader(prompt, err);
    error_set(err, HEARTH_INVALID, "a reader needs a prompt");
    return NULL;
}

void hearth_reader_close(hearth_reader *reader)
{
    reply_reader_close(reader);
}

bool hearth_reader_feed(hearth_reader *reader, const char *text, size_t length, bool is_last, hearth_error *err)
{
    return reply_reader_feed(reader, text, length, is_last, err);
}

const hearth_part *hearth_reader_next(hearth_reader *reader)
{
    return reply_reader_next(reader);
}
