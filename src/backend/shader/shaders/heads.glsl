/* What all the shaders of attention start with. */
#include "attend_args.h"

ARGS(attend_args);
CONSTANT(0, KEY_SIZE);
CONSTANT(1, VALUE_SIZE);
READS(SLOT_ROWS, row, rows);
READS(SLOT_PAGES, int, pages);
READS(SLOT_Q, float, q);

const int LONGEST = KEY_SIZE > VALUE_SIZE ? KEY_SIZE : VALUE_SIZE;

#define WITH(option) ((args.options & WITH_##option) != 0)

/* A head's gates follow its query. */
int query_at(int row_number, int head)
{
    return row_number * args.q.pitch + args.q.offset + head * (WITH(GATES) ? KEY_SIZE + VALUE_SIZE : KEY_SIZE);
}
