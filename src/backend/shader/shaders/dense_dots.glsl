/* Dense products with few rows. The grid is runs of ROWS rows, by outputs, by groups: the workgroups that need the same
 * weights start together, so that all but one find them in a cache. */
#define OUTPUT_GROUP GROUP.y
#include "product.glsl"

#include "pieces.glsl"
#include "unpack.glsl"

#include "job.glsl"

const int STAGED_ROWS = ROWS;

int row_count()
{
    return ROWS == 1 ? 1 : min(args.rows - GROUP.x * ROWS, ROWS);
}

int input_row(int r)
{
    return GROUP.x * ROWS + r;
}

#define output_row input_row
#include "dots.glsl"
#include "matvec.glsl"

void main()
{
    job j = dense_job(OUTPUTS);
    load_pass(0, row_count());
    load_residual(j);
    CALL_WITH_FORM(multiply, j);
    finish_rows(j);
    pass_rest(input_row(0), row_count());
}
