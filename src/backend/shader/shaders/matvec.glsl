/* A job with few rows, from its input to its outputs.
 * The includer defines row_count(), output_row(r) and INPUT_GROUP. */

const int TEAM_OUTPUTS = WITH(PAIRS) ? LINES / 2 : LINES, OUTPUTS = TEAMS * TEAM_OUTPUTS;

void multiply(job j, int form)
{
    address lines[LINES];
    [[unroll]] for (int i = 0; i < LINES; i++)
        lines[i] = line_of(j, form, i >= TEAM_OUTPUTS, j.first + i % TEAM_OUTPUTS * TEAMS + TEAM);
    touch_lines(form, lines);
    stage_input(type_of(form), INPUT_GROUP, row_count());
    [[unroll]] for (int r = 0; r < ROWS; r++)
        rows_at[r] = locate_row(min(r, row_count() - 1), INPUT_GROUP);
    clear_sums();
    multiply_lines(type_of(form), lines, row_count());
}

void finish_rows(job j)
{
    total_sums(row_count());
    for (uint i = THREAD; i < row_count() * OUTPUTS; i += THREADS) {
        int r = int(i / OUTPUTS), line = j.first + int(i % OUTPUTS);
        int team = int(i % TEAMS), own = int(i % OUTPUTS / TEAMS);
        precise vec2 both = vec2(total_of(r, team, own), WITH(PAIRS) ? total_of(r, team, own + TEAM_OUTPUTS) : 0);
        both *= row_factor(r, INPUT_GROUP);
        if (line < lines_of(j))
            finish(j, output_row(r), line, both.x, both.y);
    }
}
