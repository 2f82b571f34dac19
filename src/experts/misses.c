#include "experts/misses.h"

/* In each period one share is timed afresh. That comes as a burst, since the CPU's threads are slow to wake for one. */
enum { FIRST_SAMPLES = 6, TRIAL_PERIOD = 8192 };

static miss_cost *costs_for(miss_sharing *m, int misses)
{
    return m->costs[misses <= 4 ? misses - 1 : misses <= 8 ? 4 : 5];
}

static int share_of(int misses, int quarters)
{
    return (misses * quarters + 2) / 4;
}

static int fastest_quarters(miss_sharing *m, int misses)
{
    const miss_cost *costs = costs_for(m, misses);
    if (++m->choices % TRIAL_PERIOD == 0)
        for (int size = 0; size < MISS_SIZES; size++)
            m->costs[size][m->choices / TRIAL_PERIOD % MISS_SHARES].samples = 0;
    int best = 0;
    for (int quarters = MISS_SHARES - 1; quarters >= 0; quarters--) {
        if (costs[quarters].samples < FIRST_SAMPLES)
            return quarters;
        best = costs[quarters].us_per_byte < costs[best].us_per_byte ? quarters : best;
    }
    return best;
}

int misses_cpu_share(miss_sharing *m, int misses)
{
    int quarters = m->route == MISSES_ON_CPU ? 4 : m->route == MISSES_SHARED ? 2 : 0;
    return share_of(misses, m->route == MISSES_FASTEST ? fastest_quarters(m, misses) : quarters);
}

/* The first samples include waking and paging, so the least of them counts. After them, one stall moves it little. */
static void add_sample(miss_cost *cost, double sample)
{
    double old = cost->us_per_byte;
    if (cost->samples < FIRST_SAMPLES)
        cost->us_per_byte = cost->samples++ ? MIN(old, sample) : sample;
    else
        cost->us_per_byte += (MIN(sample, 2 * old) - old) / 16;
}

void misses_took(miss_sharing *m, size_t expert_bytes, int misses, int on_cpu, double us)
{
    for (int quarters = 0; quarters < MISS_SHARES; quarters++)
        if (share_of(misses, quarters) == on_cpu)
            add_sample(costs_for(m, misses) + quarters, us / ((double)expert_bytes * misses));
}
