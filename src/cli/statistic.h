/* The mean and spread of a stream of numbers (Welford's method). A zeroed one is empty. */
#pragma once

#include <math.h>

typedef struct statistic {
    double count, mean;
    double squares; /* of the distances from the mean */
} statistic;

static inline void statistic_add(statistic *s, double value)
{
    double before = value - s->mean;
    s->count++;
    s->mean += before / s->count;
    s->squares += before * (value - s->mean);
}

/* Of one sample. */
static inline double statistic_deviation(const statistic *s)
{
    return s->count > 1 ? sqrt(s->squares / (s->count - 1)) : 0;
}

/* Of the mean. */
static inline double statistic_error(const statistic *s)
{
    return s->count > 1 ? statistic_deviation(s) / sqrt(s->count) : 0;
}
