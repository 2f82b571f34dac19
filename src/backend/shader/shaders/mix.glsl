/* The end of an experts step. The includer defines expert_result(row, choice, column). */

READS(SLOT_SHARED, float, shared_results);
READS(SLOT_SHARED_GATE, float, shared_logits);

void mix_experts(int row, int column)
{
    precise float sum = ZERO;
    for (int i = 0; i < USED; i++)
        sum = fma(routes[args.side_offset + row * args.side_pitch + USED + i], expert_result(row, i, column), sum);
    if (HAS_TERM(TERM_SHARED)) {
        int at = args.SHARED_GATE_OFFSET + row * args.SHARED_GATE_PITCH;
        float share = HAS_TERM(TERM_SHARED_GATE) ? sigmoid(shared_logits[at]) : 1;
        sum = fma(share, shared_results[row * args.SHARED_PITCH + column], sum);
    }
    sum *= args.scale;
    if (HAS_TERM(TERM_ADD))
        sum += residual[args.add_offset + row * args.add_pitch + column];
    outputs[row * args.out_pitch + column] = sum;
}
