/* Three ranks in one process, on a transport that copies through a list. */
#include "support/unit.h"

#include "base/thread.h"
#include "cluster/cluster.h"

#include <stdio.h>
#include <stdlib.h>

enum { RANKS = 3, PATIENCE_US = 60000000, PIECE_BYTES = 4 << 20 };

struct transfer {
    transfer *next;
    int from, to, tag;
    bytes data;
};

static monitor *lock; /* guards this group */
static transfer *mail;
static int started, finished;
static int stalling_tag = -1; /* its transfers never end */
static const void *stalled[2];
static int stalled_count;

static _Thread_local int own_rank; /* a thread sets it before it calls for that rank */
static transfer over, endless;

static bool start(int *rank, int *size, char machines[MAX_RANKS][MACHINE_NAME_BYTES])
{
    monitor_lock(lock);
    *rank = own_rank = started++;
    monitor_unlock(lock);
    *size = RANKS;
    for (int i = 0; i < RANKS; i++)
        snprintf(machines[i], MACHINE_NAME_BYTES, "board%d", i);
    return true;
}

static transfer **find(int from, int tag)
{
    transfer **link = &mail;
    while (*link && ((*link)->to != own_rank || (*link)->tag != tag || (from >= 0 && (*link)->from != from)))
        link = &(*link)->next;
    return link;
}

static void discard(transfer **link)
{
    transfer *t = *link;
    *link = t->next;
    bytes_free(&t->data);
    free(t);
}

static bool probe(int tag, int *from, int *byte_count)
{
    monitor_lock(lock);
    const transfer *t = *find(-1, tag);
    if (t)
        *from = t->from, *byte_count = (int)t->data.length;
    monitor_unlock(lock);
    return t != NULL;
}

/* With the lock. */
static transfer *begin(int tag, const void *data)
{
    if (tag != stalling_tag)
        return &over;
    stalled[stalled_count++] = data;
    monitor_wake_all(lock);
    return &endless;
}

static transfer *send_piece(int to, int tag, const void *data, int byte_count)
{
    transfer *t = malloc(sizeof *t);
    if (!t)
        return NULL;
    monitor_lock(lock);
    *t = (transfer){NULL, own_rank, to, tag};
    bytes_append(&t->data, data, (size_t)byte_count);
    *find(-1, -1) = t;
    transfer *begun = begin(tag, data);
    monitor_unlock(lock);
    return begun;
}

static transfer *receive_piece(int from, int tag, void *data, int byte_count)
{
    monitor_lock(lock);
    transfer **link = find(from, tag);
    if (*link) {
        memcpy(data, (*link)->data.data, (size_t)byte_count);
        discard(link);
    }
    transfer *begun = begin(tag, data);
    monitor_unlock(lock);
    return begun;
}

static bool is_done(transfer *t, bool *failed)
{
    *failed = false;
    return t == &over;
}

static void finish(void)
{
    monitor_lock(lock);
    finished++;
    monitor_unlock(lock);
}

static void end_job(void)
{
}

static cluster *ranks[RANKS];

static void open_ranks(cluster_patience patience)
{
    static const transport in_memory = {"", start, probe, send_piece, receive_piece, is_done, finish, end_job};
    started = finished = 0;
    for (int i = 0; i < RANKS; i++)
        assert_non_null(ranks[i] = cluster_open(&in_memory, RANKS, patience, NULL));
}

static void leave_after_rank_0(void *context)
{
    own_rank = cluster_rank(context);
    cluster_receive(context, 0, CHANNEL_OPENING, &(bytes){0}, NULL);
    cluster_close(context);
}

static void close_ranks(bool in_order)
{
    thread *others[RANKS] = {0};
    for (int i = 1; in_order && i < RANKS; i++)
        others[i] = thread_start(leave_after_rank_0, ranks[i], NULL);
    for (int i = 0; i < (in_order ? 1 : RANKS); i++)
        cluster_close(ranks[i]);
    for (int i = 1; i < RANKS; i++)
        thread_join(others[i]);
    while (mail)
        discard(&mail);
}

static void messages_of_any_length_come_whole_and_in_order(void **unused)
{
    (void)unused;
    const size_t lengths[] = {PIECE_BYTES, 0, 2 * PIECE_BYTES + 1, 5, PIECE_BYTES - 1};
    open_ranks((cluster_patience){PATIENCE_US, PATIENCE_US});
    cluster_spin(ranks[0], 1000);
    bytes message = {0};
    for (size_t i = 0; i < 2 * COUNT_OF(lengths); i++) {
        uint8_t *data = bytes_extend(&message, lengths[i / 2]);
        for (size_t at = 0; at < lengths[i / 2]; at += 1000)
            data[at] = (uint8_t)(at / 1000 + i);
        own_rank = 1 + (int)(i % 2);
        cluster_send(ranks[own_rank], 0, CHANNEL_CACHES, &message);
    }
    own_rank = 0;
    for (size_t i = 0; i < 2 * COUNT_OF(lengths); i++) {
        assert_true(cluster_receive(ranks[0], 1 + (int)(i % 2), CHANNEL_CACHES, &message, NULL));
        assert_int_equal(message.length, lengths[i / 2]);
        for (size_t at = 0; at < message.length; at += 1000)
            assert_int_equal((uint8_t)message.data[at], (uint8_t)(at / 1000 + i));
    }
    bytes_free(&message);
    close_ranks(true);
    assert_int_equal(finished, RANKS);
}

static void a_step_that_never_ends_is_named(void **unused)
{
    (void)unused;
    for (int rank = 0; rank < RANKS; rank += 2) {
        char expected[64];
        snprintf(expected, sizeof expected, "rank %d on board%d has been in one step for", rank, rank);
        open_ranks((cluster_patience){PATIENCE_US, 1000});
        cluster_mark_work(ranks[rank], 1, true);
        error err;
        assert_false(cluster_receive(ranks[0], 1, CHANNEL_RING, &(bytes){0}, &err));
        assert_contains(err.message, expected);
        assert_false(cluster_check(ranks[0], NULL));
        close_ranks(false);
        assert_int_equal(finished, 0);
    }
}

/* Rank 0 has lost a rank, and rank 1 leaves before it is told to. */
static void the_bytes_of_an_unfinished_transfer_outlive_the_cluster(void **unused)
{
    (void)unused;
    const char text[] = "a message that is still on its way";
    stalling_tag = CHANNEL_CACHES;
    open_ranks((cluster_patience){PATIENCE_US, 1000});
    bytes message = {0};
    bytes_append(&message, text, sizeof text);
    own_rank = 1;
    cluster_send(ranks[1], 0, CHANNEL_CACHES, &message);
    monitor_lock(lock);
    while (stalled_count < 2)
        monitor_wait(lock, -1);
    monitor_unlock(lock);

    own_rank = 0;
    cluster_mark_work(ranks[0], 0, true);
    assert_false(cluster_receive(ranks[0], 1, CHANNEL_CACHES, &message, NULL));
    close_ranks(false);
    stalling_tag = -1;
    assert_memory_equal(stalled[0], text, sizeof text);
    assert_memory_equal(stalled[1], text, sizeof text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(messages_of_any_length_come_whole_and_in_order),
        cmocka_unit_test(a_step_that_never_ends_is_named),
        cmocka_unit_test(the_bytes_of_an_unfinished_transfer_outlive_the_cluster),
    };
    lock = monitor_open(NULL);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    monitor_close(lock);
    return failures;
}
