/* A job with few rows, from its input to its outputs. The includer defines row_count() and output_row(r). */

const int TEAM_OUTPUTS = WITH(PAIRS) ? LINES / 2 : LINES, OUTPUTS = TEAMS * TEAM_OUTPUTS;

/* Of the thread's first output. */
float first_residual;

void load_residual(job j)
{
    int line = j.first + int(uint(THREAD) % OUTPUTS);
    if (ADDS && THREAD < row_count() * OUTPUTS && line < lines_of(j))
        first_residual = residual_of(j, output_row(int(uint(THREAD) / OUTPUTS)), line);
}

/* After load_pass. */
void multiply(job j, int form)
{
    address lines[LINES];
    [[unroll]] for (int i = 0; i < LINES; i++)
        lines[i] = line_of(j, form, i >= TEAM_OUTPUTS, j.first + i % TEAM_OUTPUTS * TEAMS + TEAM);
    multiply_lines(type_of(form), lines, 0, row_count(), row_count());
}

void finish_rows(job j)
{
    total_sums(row_count());
    for (uint i = THREAD; i < row_count() * OUTPUTS; i += THREADS) {
        int r = int(i / OUTPUTS), line = j.first + int(i % OUTPUTS);
        int team = int(i % TEAMS), own = int(i % OUTPUTS / TEAMS);
        precise vec2 both = vec2(total_of(r, team, own), WITH(PAIRS) ? total_of(r, team, own + TEAM_OUTPUTS) : 0);
        both *= row_factor(r);
        if (line < lines_of(j))
            finish(j, output_row(r), line, both.x, both.y,
                   ROWS * OUTPUTS <= THREADS || i < THREADS ? first_residual : residual_of(j, output_row(r), line));
        if (ROWS * OUTPUTS <= THREADS)
            break;
    }
}
