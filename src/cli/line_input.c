#include "cli/line_input.h"

#include "base/process.h"

#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef HAVE_LIBEDIT
#include <histedit.h>
#endif

struct line_input {
    bool is_interactive;
    const char *prompt;
#ifdef HAVE_LIBEDIT
    EditLine *editor;
    History *earlier;
#endif
};

static bool read_plain(const line_input *in, bytes *line)
{
    if (in->is_interactive) {
        fputs(in->prompt, stdout);
        fflush(stdout);
    }
    size_t start = line->length;
    int next = 0;
    while (!line->failed && (next = stream_next_input()) != EOF && next != '\n')
        bytes_append(line, &(char){(char)next}, 1);
    bool has_line = next != EOF || line->length > start;
    if (line->length > start && line->data[line->length - 1] == '\r')
        bytes_truncate(line, line->length - 1);
    return has_line && !ferror(stdin);
}

#ifdef HAVE_LIBEDIT
enum { HISTORY_LINES = 1000 };

static const char *prompt_of(EditLine *editor)
{
    void *in;
    el_get(editor, EL_CLIENTDATA, &in);
    return ((const line_input *)in)->prompt;
}

/* Not through libedit's readline(), which goes on reading after a signal. */
static bool open_editor(line_input *in)
{
    setlocale(LC_CTYPE, "");
    in->earlier = history_init();
    in->editor = el_init("hearth", stdin, stdout, stderr);
    if (!in->earlier || !in->editor)
        return false;
    history(in->earlier, &(HistEvent){0}, H_SETSIZE, HISTORY_LINES);
    el_set(in->editor, EL_CLIENTDATA, in);
    el_set(in->editor, EL_PROMPT, prompt_of);
    el_set(in->editor, EL_EDITOR, "emacs");
    el_set(in->editor, EL_SIGNAL, 1);
    el_set(in->editor, EL_HIST, history, in->earlier);
    el_set(in->editor, EL_BIND, "^R", "em-inc-search-prev", NULL);
    el_set(in->editor, EL_BIND, "^W", "ed-delete-prev-word", NULL);
    el_set(in->editor, EL_BIND, "\\e[3~", "ed-delete-next-char", NULL);
    el_source(in->editor, NULL);
    return true;
}

static bool read_edited(line_input *in, bytes *line)
{
    int count;
    const char *typed = el_gets(in->editor, &count);
    if (!typed)
        return false;
    size_t length = strcspn(typed, "\n");
    if (length)
        history(in->earlier, &(HistEvent){0}, H_ENTER, typed);
    bytes_append(line, typed, length);
    return true;
}
#endif

line_input *line_input_open(bool is_interactive, error *err)
{
    line_input *in = malloc(sizeof *in);
    if (in)
        *in = (line_input){.is_interactive = is_interactive, .prompt = ""};
#ifdef HAVE_LIBEDIT
    if (in && is_interactive && !open_editor(in)) {
        line_input_close(in);
        in = NULL;
    }
#endif
    if (!in)
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
    return in;
}

void line_input_close(line_input *in)
{
#ifdef HAVE_LIBEDIT
    if (in && in->editor)
        el_end(in->editor);
    if (in && in->earlier)
        history_end(in->earlier);
#endif
    free(in);
}

bool line_input_read(line_input *in, const char *prompt, bytes *line)
{
    in->prompt = prompt;
    bytes_append_text(line, "");
#ifdef HAVE_LIBEDIT
    if (in->editor)
        return read_edited(in, line);
#endif
    return read_plain(in, line);
}
