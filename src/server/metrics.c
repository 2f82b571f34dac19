/* /metrics, in Prometheus's text format and with llama-server's names. */
#include "server/routes.h"

#include "base/common.h"
#include "server/experts.h"

static double per_second(uint64_t count, uint64_t us)
{
    return us ? 1e6 * (double)count / (double)us : 0;
}

bool route_metrics(exchange *x, error *err)
{
    const service *s = exchange_find_model(x, err);
    if (!s)
        return false;
    activity_totals t = activity_sum(s->activity);
    const struct {
        const char *name, *type, *help;
        double value;
    } metrics[] = {
        {"prompt_tokens_total", "counter", "Prompt tokens that were read.", (double)t.read_tokens},
        {"prompt_tokens_cached_total", "counter", "Prompt tokens that were cached.", (double)t.cached_tokens},
        {"prompt_seconds_total", "counter", "Time that requests spent on prompts.", (double)t.prompt_us / 1e6},
        {"tokens_predicted_total", "counter", "Tokens that were written.", (double)t.generated_tokens},
        {"tokens_predicted_seconds_total", "counter", "Time that requests spent writing.", (double)t.generate_us / 1e6},
        {"spec_decode_num_draft_tokens_total", "counter", "Drafted tokens that were verified.",
         (double)t.drafted_tokens},
        {"spec_decode_num_accepted_tokens_total", "counter", "Drafted tokens that were right.",
         (double)t.accepted_tokens},
        {"n_tokens_max", "counter", "Tokens in the longest conversation.", t.most_tokens},
        {"prompt_tokens_seconds", "gauge", "A request's mean rate of reading.", per_second(t.read_tokens, t.prompt_us)},
        {"predicted_tokens_seconds", "gauge", "A request's mean rate of writing.",
         per_second(t.decoded_tokens, t.generate_us)},
        {"requests_processing", "gauge", "Requests that have a slot.", t.running},
        {"requests_deferred", "gauge", "Requests that wait for a slot.", t.waiting},
    };
    for (size_t i = 0; i < COUNT_OF(metrics); i++) {
        const char *name = metrics[i].name;
        bytes_format(&x->reply, "# HELP llamacpp:%s %s\n# TYPE llamacpp:%s %s\nllamacpp:%s %.15g\n", name,
                     metrics[i].help, name, metrics[i].type, name, metrics[i].value);
    }
    experts_write_metrics(s, &x->reply);
    x->content_type = "text/plain; version=0.0.4; charset=utf-8";
    return !x->reply.failed || FAIL_NO_MEMORY(err);
}
