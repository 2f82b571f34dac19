/* A workgroup's share of a product: where its lines are, and what becomes of their sums. */

READS(SLOT_TABLE, ivec2, expert_table);
READS(SLOT_BIASES, float, biases_0);
READS(8, float, biases_1);
READS(9, float, biases_2); /* or the scales of part 0 */
READS(10, float, biases_3); /* or those of part 1 */

#ifndef OUTPUT_GROUP
#define OUTPUT_GROUP GROUP.x
#endif

/* With splits, the grid's last side counts those and there is one group. */
#ifndef INPUT_GROUP
#define INPUT_GROUP (WITH(SPLITS) ? 0 : GROUP.z)
#endif

struct job {
    int part, form;
    int matrix;  /* the group or the expert */
    int first;   /* output of the part */
    address gate, up; /* line 0; `up` only with pairs */
};

/* Workgroups take `outputs` each, and the parts in turn. */
job dense_job(int outputs)
{
    job j = job(0, FORM_0, INPUT_GROUP, OUTPUT_GROUP * outputs, address(0, 0), address(1, 0));
    ivec4 forms = ivec4(FORM_0, FORM_1, FORM_2, FORM_3);
    [[unroll]] for (int p = 1; p < 4; p++) {
        int taken = divide_up(args.lines[p - 1], outputs) * outputs;
        if (forms[p] != 0 && j.part == p - 1 && j.first >= taken) {
            j.first -= taken;
            j.part = j.gate.bank = p;
            j.form = forms[p];
        }
    }
    j.gate.at = j.matrix * args.lines[0] * line_bytes_of(FORM_0);
    return j;
}

job job_at(int expert, ivec2 place, int outputs)
{
    return job(0, FORM_0, expert, OUTPUT_GROUP * outputs, address(place.x, place.y + args.gate_at),
               address(place.x, place.y + args.up_at));
}

job expert_job(int expert, int outputs)
{
    return job_at(expert, expert_table[expert], outputs);
}

int lines_of(job j)
{
    if (FORM_1 == 0)
        return args.lines[0];
    return j.part == 0 ? args.lines[0] : j.part == 1 ? args.lines[1] : j.part == 2 ? args.lines[2] : args.lines[3];
}

/* Past the end it is the last line, whose sum is then dropped. */
address line_of(job j, int form, bool up, int line)
{
    address first = j.gate;
    if (up)
        first = j.up;
    return address(first.bank, first.at + min(line, lines_of(j) - 1) * line_bytes_of(form));
}

/* With the matrix's factor and its bias. */
float product_of(job j, int part, int line, float sum)
{
    float factor = args.factors[part], bias = 0;
    if (part < 2 && HAS_TERM(TERM_SCALES << part))
        factor = part == 0 ? biases_2[j.matrix] : biases_3[j.matrix];
    int at = j.matrix * args.lines[0] + line;
    if (HAS_TERM(1 << part))
        bias = part == 0 ? biases_0[at] : part == 1 ? biases_1[at] : part == 2 ? biases_2[at] : biases_3[at];
    precise float y = fma(sum, factor, bias);
    return y;
}

/* The other factor of a GLU without pairs. Experts have their routes in that slot, and add nothing. */
float up_value(int row, int column)
{
    return USED > 0 ? residual[row * args.add_pitch + column]
                    : routes[args.side_offset + row * args.side_pitch + column];
}

int column_of(job j, int line)
{
    return args.columns[j.part] + line + (USED > 0 ? 0 : j.matrix * args.group_outputs);
}

#define ADDS (USED == 0 && HAS_TERM(TERM_ADD))

float residual_of(job j, int row, int line)
{
    return ADDS ? residual[args.add_offset + row * args.add_pitch + column_of(j, line)] : 0;
}

void finish(job j, int row, int line, float sum, float up_sum, float added)
{
    int column = column_of(j, line);
    precise float y = product_of(j, j.part, line, sum);
    if (WITH(PAIRS))
        y = apply_glu(GLU, y, product_of(j, 1, line, up_sum));
    else if (HAS_TERM(TERM_UP))
        y = apply_glu(GLU, y, up_value(row, column));
    if (USED == 0) {
        y *= args.scale;
        if (HAS_TERM(TERM_SOFT_CAP))
            y = args.soft_cap * bounded_tanh(y / args.soft_cap);
        if (ADDS)
            y += added;
    }
    outputs[row * args.out_pitch + column] = y;
}

/* Where a split leaves a row's sums of this workgroup's lines. */
int split_at(int split, int row, int lines)
{
    return ((row * args.count + split) * args.tiles + GROUP.x) * lines;
}

/* What a group has beyond its matrix's inputs goes to the output unchanged. */
void pass_rest(int first_row, int rows)
{
    int rest = args.group_inputs - INPUTS;
    for (int i = THREAD; HAS_TERM(TERM_REST) && OUTPUT_GROUP == 0 && i < rows * rest; i += THREADS) {
        int row = first_row + i / rest;
        outputs[row * args.out_pitch + GROUP.z * args.group_outputs + args.lines[0] + i % rest] =
            inputs[args.in_offset + row * args.in_pitch + GROUP.z * args.group_inputs + INPUTS + i % rest];
    }
}

/* Calls `function(j, form)` with the job's form as a constant. A driver expands each call with every type before it
 * drops the unused ones, so parts of several types have shaders of their own. */
#ifdef MIXED_FORMS
#define CALL_WITH_FORM(function, j)                                                                                    \
    if (FORM_1 != 0 && FORM_1 != FORM_0 && j.form == FORM_1)                                                           \
        function(j, FORM_1);                                                                                           \
    else if (FORM_2 != 0 && FORM_2 != FORM_0 && FORM_2 != FORM_1 && j.form == FORM_2)                                  \
        function(j, FORM_2);                                                                                           \
    else if (FORM_3 != 0 && FORM_3 != FORM_0 && FORM_3 != FORM_1 && FORM_3 != FORM_2 && j.form == FORM_3)              \
        function(j, FORM_3);                                                                                           \
    else                                                                                                               \
        function(j, FORM_0)
#else
#define CALL_WITH_FORM(function, j) function(j, FORM_0)
#endif
