#include "base/process.h"

#include "base/common.h"
#include "base/environment.h"
#include "base/win32/wide.h"

#include <fcntl.h>
#include <io.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <windows.h>

/* What the C library would have given to `wmain`. It has no header. */
// NOLINTNEXTLINE(bugprone-reserved-identifier)
__declspec(dllimport) int __wgetmainargs(int *count, wchar_t ***words, wchar_t ***environment, int expands_wildcards,
                                         int *startup);

static _Atomic interrupt_kinds caught;
static atomic_bool seen;
static HANDLE noted;
static UINT first_code_page;

static HANDLE handle_of(FILE *stream)
{
    return (HANDLE)_get_osfhandle(_fileno(stream));
}

/* The console outlives the program. */
static void restore_console(void)
{
    if (first_code_page)
        SetConsoleOutputCP(first_code_page);
}

/* Windows runs this on a thread of its own. */
static BOOL WINAPI on_event(DWORD event)
{
    interrupt_kinds kinds = atomic_exchange(&caught, CATCH_NOTHING);
    if (kinds == CATCH_NOTHING || (event != CTRL_C_EVENT && kinds != CATCH_CTRL_C_AND_TERMINATE)) {
        restore_console();
        return FALSE;
    }
    seen = true;
    SetEvent(noted);
    /* Only a console ends a read by itself, and only one that has begun. */
    while (kinds == CATCH_CTRL_C_IN_READ && seen && !CancelIoEx(GetStdHandle(STD_INPUT_HANDLE), NULL))
        Sleep(10);
    if (event != CTRL_C_EVENT && event != CTRL_BREAK_EVENT)
        Sleep(INFINITE); /* the process would end on return; now it has a few seconds to end itself */
    return TRUE;
}

static void prepare_output(FILE *stream)
{
    DWORD mode;
    _setmode(_fileno(stream), _O_BINARY);
    if (!GetConsoleMode(handle_of(stream), &mode))
        return;
    SetConsoleMode(handle_of(stream), mode | ENABLE_PROCESSED_OUTPUT | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
    first_code_page = first_code_page ? first_code_page : GetConsoleOutputCP();
    SetConsoleOutputCP(CP_UTF8);
}

bool process_start(int *argc, char ***argv)
{
    _setmode(_fileno(stdin), _O_BINARY);
    prepare_output(stdout);
    prepare_output(stderr);
    setvbuf(stderr, NULL, _IOFBF, 4096); /* or else each byte of a line would be a write */
    atexit(restore_console);
    noted = CreateEventW(NULL, TRUE, FALSE, NULL);
    SetConsoleCtrlHandler(on_event, TRUE);

    wchar_t **words, **environment;
    if (!noted || __wgetmainargs(argc, &words, &environment, 0, &(int){0}) < 0)
        return false;
    *argv = calloc((size_t)*argc + 1, sizeof **argv);
    bool ok = *argv != NULL;
    for (int i = 0; ok && i < *argc; i++)
        ok = ((*argv)[i] = narrow_text(words[i])) != NULL;
    return ok;
}

void interrupt_catch(interrupt_kinds kinds)
{
    seen = false;
    ResetEvent(noted);
    caught = kinds;
}

bool interrupt_seen(void)
{
    return seen;
}

void interrupt_wait(int64_t timeout_us)
{
    WaitForSingleObject(noted, timeout_us < 0 ? INFINITE : (DWORD)MIN(DIVIDE_UP(timeout_us, 1000), INT32_MAX));
}

/* The number of bytes, which is 0 after Ctrl-C, or Ctrl-D or Ctrl-Z at the start of a line. */
static int read_console(char *to, int capacity)
{
    enum { MOST_UNITS = 4096, CTRL_D = 4, CTRL_Z = 26, HANDLER_MS = 1000 };
    wchar_t typed[MOST_UNITS + 1];
    DWORD count = 0, more = 0;
    SetLastError(0);
    if (!ReadConsoleW(handle_of(stdin), typed, MOST_UNITS, &count, NULL) || !count) {
        if (GetLastError() == ERROR_OPERATION_ABORTED) /* the read ends before the handler has run */
            WaitForSingleObject(noted, HANDLER_MS);
        return 0;
    }
    if (IS_HIGH_SURROGATE(typed[count - 1]))
        ReadConsoleW(handle_of(stdin), typed + count, 1, &more, NULL);
    if (typed[0] == CTRL_D || typed[0] == CTRL_Z)
        return 0;
    return WideCharToMultiByte(CP_UTF8, 0, typed, (int)(count + more), to, capacity, NULL, NULL);
}

/* A console that is asked for UTF-8 gives zeros for whatever is not ASCII. */
int stream_next_input(void)
{
    static char typed[16 << 10];
    static int length, taken;
    if (taken == length) {
        if (seen)
            return EOF;
        if (!stream_is_terminal(stdin))
            return getchar();
        length = read_console(typed, sizeof typed);
        taken = 0;
    }
    return taken < length ? (unsigned char)typed[taken++] : EOF;
}

/* Not _isatty, which is true of NUL too. */
bool stream_is_terminal(FILE *stream)
{
    return _isatty(_fileno(stream)) && GetConsoleMode(handle_of(stream), &(DWORD){0});
}

bool stream_has_styles(FILE *stream)
{
    DWORD mode;
    const char *forbidden = environment_get("NO_COLOR");
    return GetConsoleMode(handle_of(stream), &mode) && (mode & ENABLE_VIRTUAL_TERMINAL_PROCESSING) &&
           !(forbidden && *forbidden);
}
