#include "engine/task.h"

#include <string.h>

enum { LEAST_SHIFTED_RUN = 16 };

const int32_t *task_tokens(const task *t, int index, int *count)
{
    if (t->dropped && index < t->kept)
        *count = MIN(*count, t->kept - index);
    return t->work->tokens + index + (index < t->kept ? 0 : t->dropped);
}

memory_wish task_wish(const task *t, int32_t *room)
{
    const job *j = t->work;
    memory_wish wish = {j->tokens,
                        task_length(t),
                        j->adapter_scales,
                        j->no_reuse && !t->has_read_prompt,
                        j->shift || j->least_reuse,
                        j->least_reuse};
    if (t->dropped) {
        memcpy(room, j->tokens, (size_t)t->kept * sizeof *room);
        memcpy(room + t->kept, j->tokens + t->kept + t->dropped, (size_t)(wish.count - t->kept) * sizeof *room);
        wish.tokens = room;
        wish.least_reuse = LEAST_SHIFTED_RUN;
    }
    return wish;
}

int task_update(task *t, int context)
{
    job *j = t->work;
    t->has_read_prompt = true;
    int unchanged = j->unchanged > t->kept + t->dropped ? j->unchanged - t->dropped : MIN(j->unchanged, t->kept);
    if (j->count <= t->kept + t->dropped) /* it went back into the gap */
        t->dropped = 0;
    if (task_length(t) <= context)
        return unchanged;
    /* The first token stays in any case: models lean on it. */
    t->kept = MIN(MAX(j->shift_keep < 0 ? j->prompt_count : j->shift_keep, 1), context - DIVIDE_UP(context, 4));
    t->dropped = j->count - t->kept - DIVIDE_UP(context - t->kept, 2);
    j->shifted = true;
    return MIN(unchanged, t->kept);
}
