#include "engine/convert_importance.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { STRIP_INPUTS = 256 }; /* a whole number of blocks of every type */

typedef struct input_survey {
    const source_tensor *tensor;
    const char *stored;
    float *squares, *peaks; /* for each input: the sum of its squared weights, and the largest of those */
} input_survey;

bool convert_importance_suits(const source_tensor *tensor)
{
    return strncmp(tensor->name, "blk.", 4) == 0 && !strstr(tensor->name, ".nextn.");
}

static void survey_strip(void *context, int strip, int worker)
{
    (void)worker;
    const input_survey *s = context;
    quant_type type = s->tensor->type;
    size_t inputs = (size_t)s->tensor->shape[0], first = (size_t)strip * STRIP_INPUTS;
    size_t count = MIN(inputs - first, STRIP_INPUTS);
    float line[STRIP_INPUTS] = {0}, squares[STRIP_INPUTS] = {0}, peaks[STRIP_INPUTS] = {0};
    for (size_t output = 0; output < (size_t)s->tensor->shape[1]; output++) {
        quant_describe(type)->decode(s->stored + quant_bytes(type, output * inputs + first), line, count);
        for (int i = 0; i < STRIP_INPUTS; i++) {
            float square = line[i] * line[i];
            squares[i] += square;
            peaks[i] = MAX(peaks[i], square);
        }
    }
    memcpy(s->squares + first, squares, count * sizeof(float));
    memcpy(s->peaks + first, peaks, count * sizeof(float));
}

/* Both arguments are squares, in units of the matrix's mean square. A usual input gets 4, which leaves room below.
 * The constants were the best of a few tried on SmolLM2-135M; docs/files.md has the check on another model. */
static float importance_of(double mean, double peak)
{
    double outlier = peak / 64;
    return (float)fmin(fmax(4 * (1 + outlier * outlier) / (mean + 0.005), 1), 1000);
}

float *convert_importance(const source_tensor *tensor, const char *stored, pool *threads, int thread_count, error *err)
{
    size_t inputs = (size_t)tensor->shape[0];
    float *result = malloc(2 * inputs * sizeof *result);
    if (!result) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    input_survey s = {.tensor = tensor, .stored = stored, .squares = result, .peaks = result + inputs};
    pool_run(threads, thread_count, (int)DIVIDE_UP(inputs, STRIP_INPUTS), survey_strip, &s);
    double usual = 0;
    for (size_t i = 0; i < inputs; i++)
        usual += s.squares[i] / (double)inputs;
    for (size_t i = 0; i < inputs; i++)
        result[i] = usual > 0 ? importance_of(s.squares[i] / usual, s.peaks[i] / usual * (double)tensor->shape[1]) : 1;
    return result;
}
