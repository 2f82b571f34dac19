#include "base/thread.h"

#include "base/system.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

struct thread {
    pthread_t handle;
    void (*body)(void *context);
    void *context;
};

struct monitor {
    pthread_mutex_t lock;
    pthread_cond_t changed;
};

static void *enter(void *argument)
{
    thread *t = argument;
    t->body(t->context);
    return NULL;
}

thread *thread_start(void (*body)(void *context), void *context, error *err)
{
    thread *t = malloc(sizeof *t);
    if (!t) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    *t = (thread){.body = body, .context = context};
    int code = pthread_create(&t->handle, NULL, enter, t);
    if (code) {
        error_set(err, HEARTH_NO_MEMORY, "cannot start a thread: %s", strerror(code));
        free(t);
        return NULL;
    }
    return t;
}

void thread_join(thread *t)
{
    if (t)
        pthread_join(t->handle, NULL);
    free(t);
}

void thread_give_way(void)
{
    sched_yield();
}

size_t thread_stack_to_ask(void)
{
    return 8 << 20;
}

static pthread_mutex_t the_lock = PTHREAD_MUTEX_INITIALIZER;

void system_lock(void)
{
    pthread_mutex_lock(&the_lock);
}

void system_unlock(void)
{
    pthread_mutex_unlock(&the_lock);
}

monitor *monitor_open(error *err)
{
    monitor *m = malloc(sizeof *m);
    if (!m) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    pthread_condattr_t steady;
    pthread_condattr_init(&steady);
    pthread_condattr_setclock(&steady, CLOCK_MONOTONIC);
    pthread_mutex_init(&m->lock, NULL);
    pthread_cond_init(&m->changed, &steady);
    pthread_condattr_destroy(&steady);
    return m;
}

void monitor_close(monitor *m)
{
    if (!m)
        return;
    pthread_cond_destroy(&m->changed);
    pthread_mutex_destroy(&m->lock);
    free(m);
}

void monitor_lock(monitor *m)
{
    pthread_mutex_lock(&m->lock);
}

void monitor_unlock(monitor *m)
{
    pthread_mutex_unlock(&m->lock);
}

void monitor_wake_all(monitor *m)
{
    pthread_cond_broadcast(&m->changed);
}

void monitor_wake_one(monitor *m)
{
    pthread_cond_signal(&m->changed);
}

void monitor_wait(monitor *m, int64_t timeout_us)
{
    if (timeout_us < 0) {
        pthread_cond_wait(&m->changed, &m->lock);
        return;
    }
    int64_t end_us = clock_us() + timeout_us;
    struct timespec end = {.tv_sec = end_us / 1000000, .tv_nsec = end_us % 1000000 * 1000};
    pthread_cond_timedwait(&m->changed, &m->lock, &end);
}

int64_t clock_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}
