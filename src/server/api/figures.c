#include "server/api/figures.h"

#include "base/common.h"
#include "base/log.h"
#include "text/json.h"

#include <math.h>

static const float NEVER = -9999; /* OpenAI's stand-in for the logarithm of 0 */

static double per_second(int count, int64_t us)
{
    return us > 0 ? 1e6 * count / (double)us : 0;
}

/* The first token comes out of the prompt's last step, so it takes none of the generating time. */
static int decoded_tokens(const hearth_event *event)
{
    return MAX(0, event->generated_tokens - 1);
}

void figures_log(const hearth_event *last)
{
    int read = last->prompt_tokens - last->cached_tokens;
    log_line(LOG_INFO, "%d tokens known, %d cached, %d read at %.1f/s, %d written at %.1f/s", last->known_tokens,
             last->cached_tokens, read, per_second(read, last->prompt_us), last->generated_tokens,
             per_second(decoded_tokens(last), last->generate_us));
}

static void write_phase(bytes *out, const char *name, int count, int timed_count, int64_t us)
{
    double ms = (double)us / 1e3;
    bytes_format(out, ",\"%s_n\":%d,\"%s_ms\":%.3f,\"%s_per_token_ms\":%.4f,\"%s_per_second\":%.2f", name, count, name,
                 ms, name, timed_count ? ms / timed_count : 0, name, per_second(timed_count, us));
}

void figures_write_timings(const hearth_event *event, bytes *out)
{
    int read = event->prompt_tokens - event->cached_tokens;
    bytes_format(out, ",\"timings\":{\"cache_n\":%d,\"known_n\":%d", event->cached_tokens, event->known_tokens);
    write_phase(out, "prompt", read, read, event->prompt_us);
    write_phase(out, "predicted", event->generated_tokens, decoded_tokens(event), event->generate_us);
    bytes_format(out, ",\"draft_n\":%d,\"draft_n_accepted\":%d}", event->drafted_tokens, event->accepted_tokens);
}

void figures_write_running_timings(const job *j, const choice *c, bytes *out)
{
    if (j->generation.timings_per_token)
        figures_write_timings(&c->latest, out);
}

void figures_write_progress(const hearth_event *event, bytes *out)
{
    bytes_format(out, ",\"prompt_progress\":{\"total\":%d,\"cache\":%d,\"processed\":%d,\"time_ms\":%lld}",
                 event->prompt_tokens, event->cached_tokens, event->read_tokens, (long long)event->prompt_us / 1000);
}

void figures_write_usage(const job *j, bytes *out)
{
    long long prompted = 0, cached = 0, generated = 0;
    for (const choice *c = j->choices; c < j->choices + j->count; c++) {
        generated += c->latest.generated_tokens;
        if (c->index % j->generation.choices == 0) {
            prompted += c->latest.prompt_tokens;
            cached += c->latest.cached_tokens;
        }
    }
    bytes_format(out,
                 ",\"usage\":{\"prompt_tokens\":%lld,\"completion_tokens\":%lld,\"total_tokens\":%lld,"
                 "\"prompt_tokens_details\":{\"cached_tokens\":%lld}}",
                 prompted, generated, prompted + generated, cached);
}

static const char *piece_of(const job *j, const chance *at, size_t *length)
{
    const char *piece = hearth_piece(j->exchange->service->model, at->of.token, length);
    *length = piece ? *length : 0;
    return piece ? piece : "";
}

static void write_piece(const job *j, const chance *at, bytes *out)
{
    size_t length;
    const char *piece = piece_of(j, at, &length);
    json_write_string(out, piece, length);
}

static double logarithm(const chance *at)
{
    return fmaxf(at->of.log_probability, NEVER);
}

/* Leaves the object open. */
static void write_chance(const job *j, const chance *at, bytes *out)
{
    size_t length;
    const char *piece = piece_of(j, at, &length);
    bytes_format(out, "{\"id\":%d,\"token\":", at->of.token);
    json_write_string(out, piece, length);
    bytes_append_text(out, ",\"bytes\":[");
    for (size_t i = 0; i < length; i++)
        bytes_format(out, i ? ",%d" : "%d", (unsigned char)piece[i]);
    if (j->generation.sampled_chances)
        bytes_format(out, "],\"prob\":%.7g", exp(logarithm(at)));
    else
        bytes_format(out, "],\"logprob\":%.7g", logarithm(at));
}

void figures_write_chances(const job *j, const choice *c, size_t first, size_t end, bytes *out)
{
    const chance *all = (const chance *)c->chances.data;
    bytes_append_text(out, "[");
    for (size_t at = first; at < end; at += 1 + (size_t)all[at].top_count) {
        bytes_append_text(out, at > first ? "," : "");
        write_chance(j, &all[at], out);
        bytes_append_text(out, j->generation.sampled_chances ? ",\"top_probs\":[" : ",\"top_logprobs\":[");
        for (int i = 1; i <= all[at].top_count; i++) {
            write_chance(j, &all[at] + i, out);
            bytes_append_text(out, i < all[at].top_count ? "}," : "}");
        }
        bytes_append_text(out, "]}");
    }
    bytes_append_text(out, "]");
}

void figures_send_chances(const job *j, choice *c, bytes *out)
{
    figures_write_chances(j, c, c->sent_chances, choice_chance_count(c), out);
    c->sent_chances = choice_chance_count(c);
}

typedef enum { COLUMN_TOKENS, COLUMN_LOGARITHMS, COLUMN_TOPS, COLUMN_OFFSETS, COLUMN_COUNT } column;

static void write_cell(const job *j, choice *c, column which, const chance *at, bytes *out)
{
    if (which == COLUMN_TOKENS) {
        write_piece(j, at, out);
    } else if (which == COLUMN_LOGARITHMS) {
        bytes_format(out, "%.7g", logarithm(at));
    } else if (which == COLUMN_TOPS) {
        bytes_append_text(out, "{");
        for (int i = 1; i <= at->top_count; i++) {
            write_piece(j, at + i, out);
            bytes_format(out, ":%.7g%s", logarithm(at + i), i < at->top_count ? "," : "");
        }
        bytes_append_text(out, "}");
    } else {
        size_t length;
        const char *piece = piece_of(j, at, &length);
        bytes_format(out, "%d", c->sent_offset);
        for (size_t i = 0; i < length; i++)
            c->sent_offset += (piece[i] & 0xC0) != 0x80;
    }
}

void figures_write_chance_columns(const job *j, choice *c, bytes *out)
{
    static const char *const names[COLUMN_COUNT] = {"tokens", "token_logprobs", "top_logprobs", "text_offset"};
    const chance *all = (const chance *)c->chances.data;
    for (column which = 0; which < COLUMN_COUNT; which++) {
        bytes_format(out, "\"%s\":[", names[which]);
        for (size_t at = c->sent_chances; at < choice_chance_count(c); at += 1 + (size_t)all[at].top_count) {
            bytes_append_text(out, at > c->sent_chances ? "," : "");
            write_cell(j, c, which, &all[at], out);
        }
        bytes_append_text(out, "],");
    }
}
