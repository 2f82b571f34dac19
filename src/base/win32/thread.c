#include "base/thread.h"

#include "base/system.h"

#include <errno.h>
#include <process.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>

enum { STACK_BYTES = 8 << 20 };

struct thread {
    HANDLE handle;
    void (*body)(void *context);
    void *context;
};

struct monitor {
    SRWLOCK lock;
    CONDITION_VARIABLE changed;
};

static unsigned __stdcall enter(void *argument)
{
    thread *t = argument;
    t->body(t->context);
    return 0;
}

thread *thread_start(void (*body)(void *context), void *context, error *err)
{
    thread *t = malloc(sizeof *t);
    if (!t) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    *t = (thread){.body = body, .context = context};
    t->handle = (HANDLE)_beginthreadex(NULL, STACK_BYTES, enter, t, STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    if (!t->handle) {
        error_set(err, HEARTH_NO_MEMORY, "cannot start a thread: %s", strerror(errno));
        free(t);
        return NULL;
    }
    return t;
}

void thread_join(thread *t)
{
    if (!t)
        return;
    WaitForSingleObject(t->handle, INFINITE);
    CloseHandle(t->handle);
    free(t);
}

void thread_give_way(void)
{
    SwitchToThread();
}

/* Windows would commit a size that is named. The default, which the linker sets, is only reserved. */
size_t thread_stack_to_ask(void)
{
    return 0;
}

static SRWLOCK the_lock = SRWLOCK_INIT;

void system_lock(void)
{
    AcquireSRWLockExclusive(&the_lock);
}

void system_unlock(void)
{
    ReleaseSRWLockExclusive(&the_lock);
}

monitor *monitor_open(error *err)
{
    monitor *m = malloc(sizeof *m);
    if (m)
        *m = (monitor){SRWLOCK_INIT, CONDITION_VARIABLE_INIT};
    else
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
    return m;
}

void monitor_close(monitor *m)
{
    free(m);
}

void monitor_lock(monitor *m)
{
    AcquireSRWLockExclusive(&m->lock);
}

void monitor_unlock(monitor *m)
{
    ReleaseSRWLockExclusive(&m->lock);
}

void monitor_wake_all(monitor *m)
{
    WakeAllConditionVariable(&m->changed);
}

void monitor_wake_one(monitor *m)
{
    WakeConditionVariable(&m->changed);
}

void monitor_wait(monitor *m, int64_t timeout_us)
{
    DWORD ms = timeout_us < 0 ? INFINITE : (DWORD)DIVIDE_UP(MIN(timeout_us, INT64_C(1000) * INT32_MAX), 1000);
    SleepConditionVariableSRW(&m->changed, &m->lock, ms, 0);
}

int64_t clock_us(void)
{
    LARGE_INTEGER now, rate;
    QueryPerformanceCounter(&now);
    QueryPerformanceFrequency(&rate);
    return now.QuadPart / rate.QuadPart * 1000000 + now.QuadPart % rate.QuadPart * 1000000 / rate.QuadPart;
}
