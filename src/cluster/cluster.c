#include "cluster/cluster.h"

#include "base/log.h"
#include "base/thread.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum {
    PIECE_BYTES = 4 << 20,   /* a message goes in pieces, so that beats pass between them; a shorter one is its last */
    BACKLOG_BYTES = 1 << 20, /* on the ring, beyond one message that waits at each end */
    BEATS_PER_TIMEOUT = 10,
    LAST_WORDS_US = 2000000, /* after a loss, for the program to answer its clients and stop by itself */
    TAG_BEAT = CHANNEL_COUNT,

    /* Between the polls of the polling thread. */
    AWAITING_POLL_US = 20,  /* while a thread sleeps until a message comes */
    MOVING_POLL_US = 500,   /* while this rank computes and a message is on its way: a socket's buffer lasts longer */
    WORKING_POLL_US = 2000, /* while it only computes, since each poll takes a core from that */
    IDLE_POLL_US = 5000,
    EAGER_US = 2000000, /* after the last message, the job counts as idle */
};

typedef struct letter {
    struct letter *next;
    int peer;
    channel way;
    bytes text;
    size_t sent_bytes;
    transfer *piece; /* under way */
    bool is_last_piece;
} letter;

typedef struct beat {
    int64_t work_us; /* for which the sender's oldest piece of work has been running */
    int64_t is_last;
} beat;

/* For whoever polls. */
typedef struct peer {
    int64_t heard_us, told_us;
    beat told;
    transfer *telling;
    bool has_left, knows_we_leave;
    bytes partial[CHANNEL_COUNT]; /* the pieces so far */
} peer;

typedef struct arrival {
    transfer *piece;
    int from, byte_count;
} arrival;

struct hearth_cluster {
    const transport *link;
    int rank, size;
    char machines[MAX_RANKS][MACHINE_NAME_BYTES];
    cluster_patience patience;
    thread *poller;

    monitor *lock;          /* guards this group, and is given up for each call to `link` */
    letter *outbox, *inbox; /* oldest first */
    int64_t work_starts_us[MAX_RANKS];
    uint64_t ended_works;
    int spin_us;
    int awaiting, held_up; /* threads that wait to receive, and to send */
    bool has_started, is_taken, is_loading, is_closing, has_news;
    bool is_polled, is_spun; /* a thread is in a poll; one that waits makes poll after poll */
    error loss;              /* its status is set once a rank is lost */

    monitor *bell; /* wakes the polling thread; guards `is_rung` */
    bool is_rung;

    peer peers[MAX_RANKS];
    arrival arrivals[CHANNEL_COUNT + 1];
    beat heard;
    int64_t polled_us, active_us, lost_us;

    cluster *abandoned_before;
};

static void append(letter **list, letter *l)
{
    while (*list)
        list = &(*list)->next;
    *list = l;
}

static void drop(letter **link)
{
    letter *l = *link;
    *link = l->next;
    bytes_free(&l->text);
    free(l);
}

static void drop_all(letter **list)
{
    while (*list)
        drop(list);
}

static bool has_backlog(const letter *list)
{
    size_t total = 0;
    for (const letter *l = list; l; l = l->next)
        total += l->way == CHANNEL_RING ? l->text.length : 0;
    return total > BACKLOG_BYTES;
}

/* ---- The watch. From here on, static functions are called with the lock ---- */

static void lose(cluster *c, int rank, const char *how, int64_t us)
{
    if (c->loss.status)
        return;
    if (us)
        error_set(&c->loss, HEARTH_IO, "rank %d on %s %s %.1f s", rank, c->machines[rank], how, (double)us / 1e6);
    else
        error_set(&c->loss, HEARTH_IO, "rank %d on %s %s", rank, c->machines[rank], how);
    log_line(LOG_NOTICE, "%s, so the job ends", c->loss.message);
    c->lost_us = clock_us();
    monitor_wake_all(c->lock);
}

static bool is_watched(const cluster *c, int rank)
{
    return (c->rank == 0) != (rank == 0);
}

static int64_t longest_work_us(const cluster *c, int64_t now_us)
{
    int64_t longest = 0;
    for (int i = 0; i < MAX_RANKS; i++)
        longest = MAX(longest, c->work_starts_us[i] ? now_us - c->work_starts_us[i] : 0);
    return longest;
}

static void judge_work(cluster *c, int rank, int64_t work_us)
{
    if (work_us > c->patience.work_us)
        lose(c, rank, "has been in one step for", work_us);
}

/* If this process has stood still itself, as when the whole job is suspended, the others' silence says nothing. */
static void keep_watch(cluster *c)
{
    int64_t now_us = clock_us(), gap_us = now_us - c->polled_us;
    c->polled_us = now_us;
    for (int i = 0; gap_us > c->patience.silence_us / 2 && i < MAX_RANKS; i++) {
        c->peers[i].heard_us = now_us;
        c->work_starts_us[i] = c->work_starts_us[i] ? now_us : 0;
    }
    for (int rank = 0; rank < c->size; rank++) {
        int64_t silence_us = now_us - c->peers[rank].heard_us;
        if (is_watched(c, rank) && !c->peers[rank].has_left &&
            silence_us > (c->is_loading ? c->patience.work_us : c->patience.silence_us))
            lose(c, rank, "has not answered for", silence_us);
    }
    if (!c->rank)
        judge_work(c, 0, longest_work_us(c, now_us));
}

/* ---- A poll. Only this removes letters from the outbox, so they stay while it calls without the lock ---- */

static bool is_done(cluster *c, transfer **t, int rank)
{
    bool failed = false;
    monitor_unlock(c->lock);
    bool done = !*t || c->link->is_done(*t, &failed);
    monitor_lock(c->lock);
    if (failed)
        lose(c, rank, "cannot be reached", 0);
    if (done)
        *t = NULL;
    return done && !failed;
}

static transfer *start_send(cluster *c, int to, int tag, const void *data, size_t byte_count)
{
    monitor_unlock(c->lock);
    transfer *t = c->link->send(to, tag, data, (int)byte_count);
    monitor_lock(c->lock);
    if (!t)
        lose(c, to, "cannot be reached", 0);
    return t;
}

static void send_beats(cluster *c)
{
    int64_t now_us = clock_us();
    bool leaves = c->is_closing && !c->outbox;
    for (int rank = 0; rank < c->size; rank++) {
        peer *p = &c->peers[rank];
        if (!is_watched(c, rank) || (p->telling && !is_done(c, &p->telling, rank)) || p->knows_we_leave ||
            (!leaves && now_us - p->told_us < MIN(c->patience.silence_us, c->patience.work_us) / BEATS_PER_TIMEOUT))
            continue;
        p->told = (beat){longest_work_us(c, now_us), leaves};
        p->told_us = now_us;
        p->knows_we_leave = leaves;
        p->telling = start_send(c, rank, TAG_BEAT, &p->told, sizeof p->told);
    }
}

/* True once all of it has gone. */
static bool send_pieces(cluster *c, letter *l)
{
    while (!c->loss.status && (!l->piece || is_done(c, &l->piece, l->peer))) {
        c->has_news = true;
        if (l->is_last_piece)
            return true;
        size_t count = MIN(l->text.length - l->sent_bytes, PIECE_BYTES);
        l->is_last_piece = count < PIECE_BYTES;
        l->piece = start_send(c, l->peer, (int)l->way, count ? l->text.data + l->sent_bytes : "", count);
        l->sent_bytes += count;
    }
    return false;
}

static void send_letters(cluster *c)
{
    bool is_busy[MAX_RANKS][CHANNEL_COUNT] = {{false}};
    for (letter **link = &c->outbox; *link;) {
        letter *l = *link;
        if (!is_busy[l->peer][l->way] && send_pieces(c, l)) {
            drop(link);
            if (c->held_up)
                monitor_wake_all(c->lock);
        } else {
            is_busy[l->peer][l->way] = true;
            link = &l->next;
        }
    }
}

static bool begin_arrival(cluster *c, int tag)
{
    arrival *a = &c->arrivals[tag];
    transfer *piece = NULL;
    monitor_unlock(c->lock);
    bool has_come = c->link->probe(tag, &a->from, &a->byte_count);
    if (has_come) {
        void *room = tag != TAG_BEAT ? bytes_extend(&c->peers[a->from].partial[tag], (size_t)a->byte_count)
                     : a->byte_count == sizeof c->heard ? &c->heard
                                                        : NULL;
        piece = room ? c->link->receive(a->from, tag, room, a->byte_count) : NULL;
    }
    monitor_lock(c->lock);
    a->piece = piece;
    if (has_come && !piece)
        lose(c, c->rank, "cannot take in a message", 0);
    return piece != NULL;
}

static void end_arrival(cluster *c, int tag)
{
    const arrival *a = &c->arrivals[tag];
    peer *p = &c->peers[a->from];
    p->heard_us = clock_us();
    if (tag == TAG_BEAT) {
        p->has_left = c->heard.is_last;
        if (!c->rank)
            judge_work(c, a->from, c->heard.work_us);
        if (p->has_left)
            monitor_wake_all(c->lock);
        return;
    }
    c->has_news = true;
    if (a->byte_count == PIECE_BYTES)
        return;
    letter *l = malloc(sizeof *l);
    if (!l) {
        lose(c, c->rank, "cannot take in a message", 0);
        return;
    }
    *l = (letter){.peer = a->from, .way = (channel)tag, .text = p->partial[tag]};
    p->partial[tag] = (bytes){0};
    append(&c->inbox, l);
    monitor_wake_all(c->lock);
}

static void receive_all(cluster *c)
{
    for (int tag = 0; tag <= TAG_BEAT; tag++) {
        arrival *a = &c->arrivals[tag];
        while (!c->loss.status &&
               (a->piece || ((tag != CHANNEL_RING || !c->rank || !has_backlog(c->inbox)) && begin_arrival(c, tag))) &&
               is_done(c, &a->piece, a->from))
            end_arrival(c, tag);
    }
}

/* Does nothing while another thread does the same. */
static void poll_once(cluster *c)
{
    if (c->is_polled || c->loss.status)
        return;
    c->is_polled = true;
    send_letters(c);
    receive_all(c);
    send_beats(c);
    keep_watch(c);
    c->is_polled = false;
}

/* ---- The polling thread ---- */

static int64_t choose_sleep_us(cluster *c)
{
    int64_t now_us = clock_us();
    if (c->has_news)
        c->active_us = now_us;
    c->has_news = false;
    bool is_moving = c->outbox, is_working = longest_work_us(c, now_us + 1);
    for (int tag = 0; tag < CHANNEL_COUNT; tag++)
        is_moving |= c->arrivals[tag].piece != NULL;
    if (c->is_spun)
        return WORKING_POLL_US;
    if (is_working)
        return is_moving ? MOVING_POLL_US : WORKING_POLL_US;
    if (now_us - c->active_us > EAGER_US)
        return is_moving ? WORKING_POLL_US : IDLE_POLL_US;
    return c->awaiting || is_moving ? AWAITING_POLL_US : WORKING_POLL_US;
}

static void doze(cluster *c, int64_t us)
{
    monitor_unlock(c->lock);
    monitor_lock(c->bell);
    if (!c->is_rung)
        monitor_wait(c->bell, us);
    c->is_rung = false;
    monitor_unlock(c->bell);
    monitor_lock(c->lock);
}

static void ring(cluster *c)
{
    monitor_lock(c->bell);
    c->is_rung = true;
    monitor_wake_all(c->bell);
    monitor_unlock(c->bell);
}

static bool all_have_left(const cluster *c)
{
    for (int rank = 0; rank < c->size; rank++) {
        const peer *p = &c->peers[rank];
        if (is_watched(c, rank) && (!p->has_left || !p->knows_we_leave || p->telling))
            return false;
    }
    return true;
}

/* A rank that leaves before rank 0 has failed. It only exits, and the launcher or the watch does the rest. */
static bool deserts(const cluster *c)
{
    return c->is_closing && c->rank && !c->peers[0].has_left;
}

static bool join(cluster *c)
{
    int size = 0;
    bool joined = c->link->start(&c->rank, &size, c->machines);
    monitor_lock(c->lock);
    if (!joined)
        error_set(&c->loss, HEARTH_IO, "MPI did not start");
    else if (size != c->size)
        error_set(&c->loss, HEARTH_IO,
                  "the launcher has started %d ranks, but MPI knows %d: they are of different makes", c->size, size);
    c->polled_us = c->active_us = clock_us();
    for (int rank = 0; rank < c->size; rank++)
        c->peers[rank].heard_us = c->polled_us;
    c->has_started = true;
    monitor_wake_all(c->lock);
    return !c->loss.status;
}

static void poll_until_closed(void *context)
{
    cluster *c = context;
    bool joined = join(c);
    while (!c->loss.status && !deserts(c) && !all_have_left(c)) {
        poll_once(c);
        doze(c, choose_sleep_us(c));
    }
    while (joined && c->loss.status && !c->is_closing && clock_us() - c->lost_us < LAST_WORDS_US)
        doze(c, IDLE_POLL_US);
    bool is_over = joined && !c->loss.status && all_have_left(c), lingers = joined && c->loss.status && !c->is_closing;
    monitor_unlock(c->lock);
    if (is_over)
        c->link->finish();
    if (lingers)
        c->link->end_job();
}

/* ---- For the other threads ---- */

cluster *cluster_open(const transport *t, int size, cluster_patience patience, error *err)
{
    if (size > MAX_RANKS) {
        error_set(err, HEARTH_UNSUPPORTED, "a job has at most %d ranks, not %d", MAX_RANKS, size);
        return NULL;
    }
    cluster *c = malloc(sizeof *c);
    if (!c) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    *c = (cluster){.link = t, .size = size, .patience = patience, .lock = monitor_open(err)};
    c->bell = c->lock ? monitor_open(err) : NULL;
    c->poller = c->bell ? thread_start(poll_until_closed, c, err) : NULL;
    if (c->poller) {
        monitor_lock(c->lock);
        while (!c->has_started)
            monitor_wait(c->lock, -1);
        monitor_unlock(c->lock);
    }
    if (c->poller && cluster_check(c, err))
        return c;
    cluster_close(c);
    return NULL;
}

static bool has_transfers(const cluster *c)
{
    bool any = false;
    for (const letter *l = c->outbox; l; l = l->next)
        any |= l->piece != NULL;
    for (int tag = 0; tag <= TAG_BEAT; tag++)
        any |= c->arrivals[tag].piece != NULL;
    for (int rank = 0; rank < c->size; rank++)
        any |= c->peers[rank].telling != NULL;
    return any;
}

/* A transfer that a broken job leaves behind can be neither awaited nor safely cancelled, and another rank or a network
 * card may yet touch its bytes. So the cluster that holds those stays until the process ends. */
static void abandon(cluster *c)
{
    static _Atomic(cluster *) latest;
    c->abandoned_before = atomic_exchange(&latest, c);
}

void cluster_close(cluster *c)
{
    if (!c)
        return;
    if (c->poller) {
        monitor_lock(c->lock);
        c->is_closing = true;
        monitor_unlock(c->lock);
        ring(c);
        thread_join(c->poller);
    }
    monitor_close(c->bell);
    monitor_close(c->lock);
    drop_all(&c->inbox);
    if (has_transfers(c)) {
        abandon(c);
        return;
    }
    drop_all(&c->outbox);
    for (int i = 0; i < MAX_RANKS * CHANNEL_COUNT; i++)
        bytes_free(&c->peers[i / CHANNEL_COUNT].partial[i % CHANNEL_COUNT]);
    free(c);
}

int cluster_rank(const cluster *c)
{
    return c ? c->rank : 0;
}

int cluster_size(const cluster *c)
{
    return c ? c->size : 1;
}

const char *cluster_machine(const cluster *c, int rank)
{
    return c ? c->machines[rank] : "";
}

static bool goes_on(const cluster *c, error *err)
{
    if (c->loss.status)
        return FAIL(err, c->loss.status, "%s", c->loss.message);
    return !c->rank || !c->peers[0].has_left || FAIL(err, HEARTH_IO, "rank 0 has ended the job");
}

bool cluster_check(cluster *c, error *err)
{
    monitor_lock(c->lock);
    bool is_well = goes_on(c, err);
    monitor_unlock(c->lock);
    return is_well;
}

bool cluster_has_ended(cluster *c)
{
    monitor_lock(c->lock);
    bool has_ended = c->rank && c->peers[0].has_left && !c->loss.status;
    monitor_unlock(c->lock);
    return has_ended;
}

void cluster_send(cluster *c, int to, channel way, bytes *message)
{
    letter *l = message->failed ? NULL : malloc(sizeof *l);
    monitor_lock(c->lock);
    c->held_up++;
    while (way == CHANNEL_RING && has_backlog(c->outbox) && goes_on(c, NULL))
        monitor_wait(c->lock, -1);
    c->held_up--;
    if (!l)
        lose(c, c->rank, "is out of memory", 0);
    if (goes_on(c, NULL) && l) {
        *l = (letter){.peer = to, .way = way, .text = *message};
        *message = (bytes){0};
        append(&c->outbox, l);
        l = NULL;
        poll_once(c);
    }
    if (c->outbox && !c->is_spun)
        ring(c);
    monitor_unlock(c->lock);
    free(l);
    bytes_free(message);
}

static letter **find_letter(cluster *c, int from, channel way)
{
    letter **link = &c->inbox;
    while (*link && ((*link)->peer != from || (*link)->way != way))
        link = &(*link)->next;
    return link;
}

/* Waking a thread takes longer than a message between two ranks of one machine. So the caller polls for itself, for as
 * long as its core has nothing else to do. */
static void spin_for(cluster *c, int from, channel way)
{
    if (c->is_spun)
        return;
    c->is_spun = true;
    int64_t end_us = clock_us() + c->spin_us;
    while (!*find_letter(c, from, way) && goes_on(c, NULL)) {
        poll_once(c);
        int64_t now_us = clock_us();
        if (*find_letter(c, from, way) || now_us >= end_us || longest_work_us(c, now_us + 1))
            break;
        monitor_unlock(c->lock);
        thread_give_way();
        monitor_lock(c->lock);
    }
    c->is_spun = false;
}

void cluster_spin(cluster *c, int us)
{
    monitor_lock(c->lock);
    c->spin_us = us;
    monitor_unlock(c->lock);
}

bool cluster_receive(cluster *c, int from, channel way, bytes *message, error *err)
{
    bytes_free(message);
    monitor_lock(c->lock);
    for (uint64_t works = c->ended_works - 1; !*find_letter(c, from, way) && goes_on(c, err);) {
        if (works != c->ended_works) {
            works = c->ended_works;
            spin_for(c, from, way);
            continue;
        }
        c->awaiting++;
        ring(c);
        monitor_wait(c->lock, -1);
        c->awaiting--;
    }
    if (c->outbox)
        ring(c);
    letter **link = find_letter(c, from, way);
    bool has_come = *link != NULL;
    if (has_come) {
        *message = (*link)->text;
        (*link)->text = (bytes){0};
        drop(link);
    }
    monitor_unlock(c->lock);
    return has_come;
}

/* A verdict, and then `byte_count` bytes. */
static void send_share(cluster *c, int to, const error *verdict, const void *data, size_t byte_count)
{
    bytes message = {0};
    bytes_append(&message, verdict, sizeof *verdict);
    bytes_append(&message, data, byte_count);
    cluster_send(c, to, CHANNEL_OPENING, &message);
}

static void receive_share(cluster *c, int from, error *verdict, void *data, size_t byte_count)
{
    bytes message = {0};
    if (!cluster_receive(c, from, CHANNEL_OPENING, &message, verdict))
        return;
    if (message.length == sizeof *verdict + byte_count) {
        memcpy(verdict, message.data, sizeof *verdict);
        verdict->message[sizeof verdict->message - 1] = '\0';
        if (byte_count)
            memcpy(data, message.data + sizeof *verdict, byte_count);
    } else {
        error_set(verdict, HEARTH_INVALID, "rank %d on %s has another build of Hearth", from, c->machines[from]);
    }
    bytes_free(&message);
}

bool cluster_share(cluster *c, const error *failure, const void *own, size_t byte_count, void *all, error *err)
{
    error verdict = failure ? *failure : (error){0};
    int size = cluster_size(c);
    if (cluster_rank(c)) {
        if (failure)
            error_prefix(&verdict, "rank %d on %s", c->rank, c->machines[c->rank]);
        send_share(c, 0, &verdict, own, byte_count);
        receive_share(c, 0, &verdict, all, (size_t)size * byte_count);
    } else {
        if (byte_count)
            memcpy(all, own, byte_count);
        for (int rank = 1; rank < size; rank++) {
            error other = {0};
            receive_share(c, rank, &other, byte_count ? (char *)all + (size_t)rank * byte_count : NULL, byte_count);
            if (!verdict.status)
                verdict = other;
        }
        for (int rank = 1; rank < size; rank++)
            send_share(c, rank, &verdict, all, (size_t)size * byte_count);
    }
    return !verdict.status || FAIL(err, verdict.status, "%s", verdict.message);
}

void cluster_mark_work(cluster *c, int worker, bool is_working)
{
    if (!c)
        return;
    monitor_lock(c->lock);
    c->work_starts_us[worker] = is_working ? clock_us() : 0;
    c->has_news = true;
    c->ended_works += !is_working;
    if (!is_working && c->awaiting)
        monitor_wake_all(c->lock);
    monitor_unlock(c->lock);
}

bool cluster_take(cluster *c)
{
    monitor_lock(c->lock);
    bool was_free = !c->is_taken;
    c->is_taken = true;
    c->is_loading |= was_free;
    monitor_unlock(c->lock);
    return was_free;
}

/* A silence that began under the longer limit is not held to the shorter one. */
void cluster_loaded(cluster *c)
{
    monitor_lock(c->lock);
    c->is_loading = false;
    for (int rank = 0; rank < c->size; rank++)
        c->peers[rank].heard_us = clock_us();
    monitor_unlock(c->lock);
}

void cluster_give_back(cluster *c)
{
    cluster_loaded(c);
    monitor_lock(c->lock);
    c->is_taken = false;
    monitor_unlock(c->lock);
}
