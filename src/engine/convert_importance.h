/* Guesses from a matrix alone which of its inputs are large when the model runs, since errors there cost the most.
 *
 * Two kinds stand out. Training shrinks the weights of an input that is always large. And the few inputs that are
 * thousands of times larger than the rest have a weight among theirs that is far larger than the matrix's others. */
#pragma once

#include "base/pool.h"
#include "format/source.h"

/* False for embeddings and the output matrix, whose large inputs have large weights. */
bool convert_importance_suits(const source_tensor *tensor);

/* For the one matrix of `tensor` at `stored`: a factor from 1 to 1000 for each input, from malloc.
 * It does not depend on the number of threads. */
float *convert_importance(const source_tensor *tensor, const char *stored, pool *threads, int thread_count, error *err);
