#include "cli/chat_reply.h"

#include "base/log.h"
#include "base/process.h"
#include "cli/console.h"

enum { INTERRUPT_CHECK_US = 50000 };

static FILE *reasoning_stream(void)
{
    return stream_is_terminal(stdout) ? stdout : stderr;
}

static void print_reasoning(chat_reply *r, const char *text, size_t length)
{
    FILE *out = reasoning_stream();
    bool dims = stream_has_styles(out);
    fputs(dims ? "\033[2m" : "", out);
    console_print_text(out, text, length);
    fputs(dims ? "\033[22m" : "", out);
    bytes_append(&r->reasoning, text, length);
}

static void print_text(chat_reply *r, const char *text, size_t length)
{
    if (length && r->reasoning.length && !r->text.length)
        fputs("\n\n", reasoning_stream());
    console_print_text(stdout, text, length);
    bytes_append(&r->text, text, length);
}

static bool print_event(chat_reply *r, const hearth_event *event, error *err)
{
    if (!r->reader)
        print_text(r, event->text, event->length);
    else if (!hearth_reader_feed(r->reader, event->text, event->length, event->finish != HEARTH_RUNNING, err))
        return false;
    for (const hearth_part *part; r->reader && (part = hearth_reader_next(r->reader));)
        (part->kind == HEARTH_PART_REASONING ? print_reasoning : print_text)(r, part->text, part->length);
    fflush(stderr);
    fflush(stdout);
    return !(r->text.failed || r->reasoning.failed) || FAIL_NO_MEMORY(err);
}

/* The last event; NULL after a failure. */
static const hearth_event *follow(chat_reply *r, hearth_request *request, error *err)
{
    for (;;) {
        if (interrupt_seen() || ferror(stdout))
            hearth_cancel(request);
        const hearth_event *event = hearth_wait(request, INTERRUPT_CHECK_US);
        if (event && !print_event(r, event, err))
            return NULL;
        if (event && event->finish == HEARTH_FINISH_FAILED) {
            *err = *event->error;
            return NULL;
        }
        if (event && event->finish != HEARTH_RUNNING)
            return event;
    }
}

static void report_end(const chat_reply *r, const hearth_event *last)
{
    if (last->finish == HEARTH_FINISH_CONTEXT)
        log_line(LOG_NOTICE, "the reply stopped because the context of %d tokens is full; -c sets its size",
                 hearth_describe(r->model)->context);
    if (last->generated_tokens > 1 && last->prompt_us > 0 && last->generate_us > 0) {
        int read = last->prompt_tokens - last->cached_tokens;
        log_line(r->shows_rates ? LOG_INFO : LOG_DEBUG, "read %d tokens at %.1f/s, wrote %d at %.1f/s", read,
                 1e6 * read / (double)last->prompt_us, last->generated_tokens,
                 1e6 * (last->generated_tokens - 1) / (double)last->generate_us);
    }
}

bool chat_reply_run(chat_reply *r, const hearth_generate_options *options, error *err)
{
    hearth_request *request = hearth_generate(r->model, options, err);
    if (!request)
        return false;
    interrupt_catch(CATCH_CTRL_C);
    const hearth_event *last = follow(r, request, err);
    interrupt_catch(CATCH_NOTHING);
    if (r->reasoning.length && !r->text.length)
        fputc('\n', reasoning_stream());
    if (r->text.length || last)
        putchar('\n');
    fflush(stdout);
    if (last)
        report_end(r, last);
    hearth_request_close(request);
    return last;
}
