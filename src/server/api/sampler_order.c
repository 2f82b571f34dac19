#include "server/api/sampler_order.h"

#include "base/common.h"

#include <string.h>

typedef enum { PENALTIES, TOP_K, TYPICAL, TOP_P, MIN_P, TEMPERATURE, SAMPLER_COUNT } sampler;

static sampler find_sampler(const char *name, size_t length)
{
    static const struct {
        const char *name;
        sampler is;
    } names[] = {
        {"penalties", PENALTIES}, {"top_k", TOP_K},       {"top-k", TOP_K},
        {"typ_p", TYPICAL},       {"typ-p", TYPICAL},     {"typ", TYPICAL},
        {"typical", TYPICAL},     {"typical_p", TYPICAL}, {"typical-p", TYPICAL},
        {"top_p", TOP_P},         {"top-p", TOP_P},       {"nucleus", TOP_P},
        {"min_p", MIN_P},         {"min-p", MIN_P},       {"temperature", TEMPERATURE},
        {"temp", TEMPERATURE},
    };
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strlen(names[i].name) == length && !memcmp(names[i].name, name, length))
            return names[i].is;
    return SAMPLER_COUNT;
}

static void turn_off_unlisted(hearth_sampling *s, const bool listed[SAMPLER_COUNT])
{
    if (!listed[PENALTIES])
        s->repeat_last_n = 0;
    if (!listed[TOP_K])
        s->top_k = 0;
    if (!listed[TYPICAL])
        s->typical_p = 1;
    if (!listed[TOP_P])
        s->top_p = 1;
    if (!listed[MIN_P])
        s->min_p = 0;
    if (!listed[TEMPERATURE])
        s->temperature = 1;
}

bool sampler_order_apply(const char *names, hearth_sampling *s, error *err)
{
    const bool is_on[SAMPLER_COUNT] = {
        [PENALTIES] =
            s->repeat_last_n && (s->repeat_penalty != 1 || s->presence_penalty != 0 || s->frequency_penalty != 0),
        [TOP_K] = s->top_k > 0,
        [TYPICAL] = s->typical_p < 1,
        [TOP_P] = s->top_p<1, [MIN_P] = s->min_p> 0,
        [TEMPERATURE] = s->temperature != 1,
    };
    bool listed[SAMPLER_COUNT] = {0};
    sampler latest = PENALTIES;
    for (size_t length; *(names += strspn(names, "; ")); names += length) {
        length = strcspn(names, "; ");
        sampler next = find_sampler(names, length);
        if (next == SAMPLER_COUNT || !is_on[next])
            continue;
        if (next < latest)
            return FAIL(err, HEARTH_UNSUPPORTED,
                        "the only order supported is penalties, top_k, typ_p, top_p, min_p, temperature");
        listed[next] = true;
        latest = next;
    }
    for (sampler i = 0; i < SAMPLER_COUNT; i++)
        listed[i] |= !is_on[i];
    turn_off_unlisted(s, listed);
    return true;
}
