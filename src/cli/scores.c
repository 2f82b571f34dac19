#include "cli/scores.h"

#include "base/common.h"
#include "cli/console.h"
#include "cli/logit_files.h"

#include <stdio.h>
#include <stdlib.h>

static bool compare_with_base(scores *s, const prediction *p, double surprise)
{
    const float least_counted = -16; /* below it, the file's values are too coarse */
    double divergence = 0;
    int best = 0, base_best = 0;
    float base_best_value = -INFINITY;
    for (int i = 0; i < p->vocabulary; i++) {
        float base = base_log_probability(p->base_row, i);
        if (!(base > -1e6f && base < 1))
            return false;
        if (base > least_counted)
            divergence += expf(base) * (base - (p->logits[i] - p->log_total));
        if (p->logits[i] > p->logits[best])
            best = i;
        if (base > base_best_value) {
            base_best = i;
            base_best_value = base;
        }
    }
    double base_surprise = -base_log_probability(p->base_row, p->truth);
    double probability_gap = exp(-surprise) - exp(-base_surprise);
    s->divergences[(size_t)s->divergence.count] = (float)divergence;
    statistic_add(&s->divergence, divergence);
    statistic_add(&s->base_surprise, base_surprise);
    statistic_add(&s->surprise_gap, surprise - base_surprise);
    statistic_add(&s->probability_gap, probability_gap);
    statistic_add(&s->squared_probability_gap, probability_gap * probability_gap);
    statistic_add(&s->same_best, best == base_best);
    return true;
}

bool scores_add(scores *s, const prediction *p)
{
    double surprise = p->log_total - p->logits[p->truth];
    statistic_add(&s->surprise, surprise);
    return !p->base_row || compare_with_base(s, p, surprise);
}

void scores_print_chunk(const scores *s, int chunk)
{
    if (s->divergences)
        printf("[%d] PPL %.4f, KLD %.6f\n", chunk, exp(s->surprise.mean), s->divergence.mean);
    else
        printf("[%d]%.4f,", chunk, exp(s->surprise.mean));
    fflush(stdout);
}

static int ascending(const void *a, const void *b)
{
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

static void sort_divergences(scores *s)
{
    qsort(s->divergences, (size_t)s->divergence.count, sizeof *s->divergences, ascending);
}

static double divergence_quantile(const scores *s, double share)
{
    double place = share * (s->divergence.count - 1);
    double below = s->divergences[(size_t)floor(place)], above = s->divergences[(size_t)ceil(place)];
    return below + (above - below) * (place - floor(place));
}

static void print_exponential(const char *label, const statistic *logarithm)
{
    printf("%-30s: %10.6f ± %10.6f\n", label, exp(logarithm->mean), exp(logarithm->mean) * statistic_error(logarithm));
}

void scores_print(scores *s)
{
    if (!s->divergences) {
        double perplexity = exp(s->surprise.mean);
        printf("\nFinal estimate: PPL = %.4f +/- %.5f\n", perplexity, perplexity * statistic_error(&s->surprise));
        return;
    }
    sort_divergences(s);
    putchar('\n');
    print_exponential("Mean PPL(Q)", &s->surprise);
    print_exponential("Mean PPL(base)", &s->base_surprise);
    print_exponential("Mean PPL(Q)/PPL(base)", &s->surprise_gap);
    printf("\nMean    KLD: %10.6f ± %10.6f\n", s->divergence.mean, statistic_error(&s->divergence));
    static const struct {
        const char *label;
        double share;
    } quantiles[] = {{"Maximum", 1},  {"99.9%", 0.999}, {"99.0%", 0.99},
                     {"95.0%", 0.95}, {"Median", 0.5},  {"Minimum", 0}};
    for (size_t i = 0; i < COUNT_OF(quantiles); i++)
        printf("%-7s KLD: %10.6f\n", quantiles[i].label, divergence_quantile(s, quantiles[i].share));
    printf("\nMean    Δp: %6.3f ± %5.3f %%\n", 100 * s->probability_gap.mean,
           100 * statistic_error(&s->probability_gap));
    printf("RMS Δp    : %6.3f %%\n", 100 * sqrt(s->squared_probability_gap.mean));
    printf("Same top p: %6.3f ± %5.3f %%\n", 100 * s->same_best.mean, 100 * statistic_error(&s->same_best));
}

bool scores_print_json(scores *s, error *err)
{
    double perplexity = exp(s->surprise.mean);
    json_t *out =
        json_pack("{sI so? so?}", "scored_tokens", (json_int_t)s->surprise.count, "perplexity", json_real(perplexity),
                  "perplexity_error", json_real(perplexity * statistic_error(&s->surprise)));
    if (out && s->divergences) {
        sort_divergences(s);
        json_t *more =
            json_pack("{so? sf sf sf sf sf}", "base_perplexity", json_real(exp(s->base_surprise.mean)), "mean_kl",
                      s->divergence.mean, "mean_kl_error", statistic_error(&s->divergence), "median_kl",
                      divergence_quantile(s, 0.5), "max_kl", divergence_quantile(s, 1), "same_top", s->same_best.mean);
        if (json_object_update_new(out, more)) {
            json_decref(out);
            out = NULL;
        }
    }
    return console_print_json(out, err);
}
