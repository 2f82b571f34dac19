/* How a query's sums become its result: the same arithmetic with a merge and without, so that the bits agree. */

READS(SLOT_SINKS, float, sinks);
WRITES(SLOT_RESULT, float, result);

/* One split's part of a query's result: its weighted sums, its top score, its total weight, and padding. */
const int PART_SIZE = VALUE_SIZE + 4;
const float NO_SCORE = -1e30;

int part_at(int row_number, int head, int split)
{
    return ((row_number * args.heads + head) * args.stored_parts + split) * PART_SIZE;
}

/* A score's weight beside the top one. */
float share_of(float score, float top)
{
    return score == top ? 1.0 : exp2(score - top);
}

float softmax_factor(int head, float top, float total)
{
    precise float whole = total;
    if (WITH(SINKS))
        whole += exp2(min(sinks[head] * 1.4426950409 - top, 120.0));
    precise float factor = 1.0 / whole;
    return factor;
}

float gate_of(int row_number, int head, int i)
{
    return WITH(GATES) ? q[query_at(row_number, head) + KEY_SIZE + i] : 0.0;
}

void write_result(int row_number, int head, int i, float sum, float factor, float gate)
{
    precise float y = sum * factor * (WITH(GATES) ? sigmoid(gate) : 1.0);
    result[row_number * args.out_pitch + args.out_offset + head * VALUE_SIZE + i] = y;
}
