/* The end of an experts step. The includer defines expert_result(row, choice, column). */

READS(SLOT_SHARED, float, shared_results);
READS(SLOT_SHARED_GATE, float, shared_logits);

float shares[CHOICES], shared_logit, shared_result, added;

/* All that does not depend on the experts' results. */
void load_mix(int row, int column)
{
    [[unroll]] for (int i = 0; i < USED; i++)
        shares[i] = routes[args.side_offset + row * args.side_pitch + USED + i];
    if (HAS_TERM(TERM_SHARED_GATE))
        shared_logit = shared_logits[args.SHARED_GATE_OFFSET + row * args.SHARED_GATE_PITCH];
    if (HAS_TERM(TERM_SHARED))
        shared_result = shared_results[row * args.SHARED_PITCH + column];
    if (HAS_TERM(TERM_ADD))
        added = residual[args.add_offset + row * args.add_pitch + column];
}

void mix_experts(int row, int column)
{
    precise float sum = ZERO;
    [[unroll]] for (int i = 0; i < USED; i++)
        sum = fma(shares[i], expert_result(row, i, column), sum);
    if (HAS_TERM(TERM_SHARED))
        sum = fma(HAS_TERM(TERM_SHARED_GATE) ? sigmoid(shared_logit) : 1, shared_result, sum);
    sum *= args.scale;
    if (HAS_TERM(TERM_ADD))
        sum += added;
    outputs[row * args.out_pitch + column] = sum;
}
