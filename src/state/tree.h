/* The inside of memory.h, for the files that implement it. Each calls only those listed before it.
 *
 * 1. A node is up to one page of tokens. Only a full one has children, and no node's tokens begin a sibling's.
 *    Siblings are in order of use, the latest first. There may be thousands.
 * 2. A piece is a node's page of one pool, or a checkpoint's rings and matrix states. It has up to three homes: the
 *    device, RAM and the disk. With none it is absent, and what needs it is computed again.
 * 3. A model that has rings, states or windows goes on only from a checkpoint. That holds the window pages before it.
 *    It serves every sibling whose tokens agree up to it.
 * 4. On the device a page is shared with sequences, which only ever add cells after those that the piece covers.
 *    A checkpoint is there only as the settled state of a sequence, until that runs again.
 * 5. A leaf that nothing can go on from is removed, unless it is pinned. */
#pragma once

#include "base/spare.h"
#include "state/folder.h"
#include "state/memory.h"

enum {
    CHECKPOINT_GAP = 256, /* an edit is to cost at most this many tokens */
    GAP_DIVISOR = 4,      /* and this part of those that follow it */
    MOST_STOPS = 128,
};

typedef struct node node;
typedef struct piece piece;

/* The lists that a piece can be in. The first three are in order of use. */
typedef enum piece_list { ON_DEVICE, IN_RAM, ON_DISK, UNWRITTEN, CHECKPOINTS, LIST_COUNT } piece_list;

typedef struct piece_links {
    piece *older, *newer;
    bool is_listed;
} piece_links;

typedef struct piece_ends {
    piece *oldest, *newest;
} piece_ends;

struct piece {
    node *owner;
    int part;
    int cells;    /* how many of the owner's tokens it covers; 0 for a page that is absent */
    int holds;    /* of a window's page: the checkpoints that need it */
    int32_t unit; /* on the device: its page or its sequence; else -1 */
    struct buffer *ram;
    struct write_order *order; /* while it is being written */
    int64_t touched_us;        /* its file; 0 if not by this process */
    piece_links links[LIST_COUNT];
    piece *next_checkpoint; /* of the owner */
};

/* The latest conversation that ran through a node. */
typedef struct visit {
    uint64_t stamp, request; /* counts of all visits, and of all attachments */
    int sequence;
    int end, turn; /* its length, and where its prompt's last checkpoint belongs */
} visit;

struct node {
    node *parent, *first_child, *next_sibling; /* a root has no parent and no tokens */
    node **link;                               /* what points to it among its siblings */
    fingerprint name;                          /* of a root or a full node */
    int start, count;
    int32_t tokens[PAGE_CELLS];
    int pins;
    visit last;
    piece *checkpoints;
    piece pages[]; /* for each pool */
};

/* What the memory knows of a sequence. */
typedef struct tenant {
    bool is_attached, is_shifted;
    node *cursor;  /* while attached: its last full node, pinned; NULL if memory was short */
    int published; /* tokens that the tree may share */
    int goal;      /* the length of the wish */
    int stops[MOST_STOPS], stop_count, next_stop; /* where checkpoints are due on the way there */
    int last_checkpoint;
    visit own;

    node *tip; /* the last conversation ends here, after `tip_length` tokens */
    int tip_length;
    piece *resident;
} tenant;

struct memory {
    memory_setup setup;
    sequence_set *sequences;
    int pool_count, whole_pool; /* the one without a window */
    size_t part_bytes[PART_COUNT];
    bool needs_checkpoints;
    tenant *tenants;
    node *roots;
    uint64_t stamps, requests;
    uint64_t guarded_stamp; /* of the conversation that is being fetched, of which nothing may be forgotten */
    piece *guarded_checkpoint;
    void *page_room[2]; /* each for the largest page */

    piece_ends device_lists[PART_COUNT], lists[LIST_COUNT]; /* ON_DEVICE has one for each part */
    size_t ram_bytes;
    size_t heap_bytes, most_heap_bytes;       /* of pieces too small to map; the most since the heap was trimmed */
    spare spares[PART_COUNT];                 /* for the parts that leave a GPU while a reply streams */
    size_t writing_bytes, most_writing_bytes; /* with the writer; it may have one piece more */
    folder *disk;
    uint64_t disk_bytes;
    int chores;
    bool is_loading;       /* files of no use are then left alone: another process may be adding what they lack */
    int64_t rest_until_us; /* after a write has failed */
};

static inline int node_end(const node *n)
{
    return n->start + n->count;
}

static inline int piece_end(const piece *p)
{
    return p->owner->start + p->cells;
}

static inline bool piece_is(const piece *p, piece_list list)
{
    return p->links[list].is_listed;
}

static inline bool piece_has_home(const piece *p)
{
    return piece_is(p, ON_DEVICE) || piece_is(p, IN_RAM) || piece_is(p, ON_DISK);
}

static inline int common_tokens(const int32_t *a, const int32_t *b, int most)
{
    int common = 0;
    while (common < most && a[common] == b[common])
        common++;
    return common;
}

/* ---- parts.c: all caches of one part, as one run of bytes ---- */

void parts_measure(memory *m);

/* `copy->cache` is not read. A failure is logged. */
bool parts_copy(const memory *m, int part, const cache_copy *copy);

/* The same in two halves, between which the stages may go on working. */
void parts_begin_copy(const memory *m, int part, const cache_copy *copy, receipt *outcome);
bool parts_end_copy(const memory *m, const receipt *outcome);

/* Zeroes the cells from `cells` on, which hold whatever used the page before. */
void parts_blank(const memory *m, int part, void *stored, int cells);

/* ---- pieces.c: homes ---- */

void piece_enlist(memory *m, piece *p, piece_list list);
void piece_unlist(memory *m, piece *p, piece_list list);
record piece_record(const memory *m, const piece *p);

/* What a copy in RAM is charged. */
size_t piece_ram_bytes(const memory *m, int part);

/* Takes the spares out of the budget of RAM. */
void pieces_set_spares_aside(memory *m);

/* Says that a page or sequence holds `cells` of the owner's tokens. It becomes the piece if that is more than the
 * piece covered, and a home if it is as many. */
void piece_offer(memory *m, piece *p, int32_t unit, int cells);

/* The same for a file. False if it is of no use. */
bool piece_offer_file(memory *m, piece *p, int cells);

/* Its bytes, from its nearest home: in RAM, or else read into `room`. NULL, with a log line, if it cannot be read. */
const void *piece_fetch(memory *m, piece *p, void *room);

/* Copies it from the device to RAM, which has room. */
bool piece_spill(memory *m, piece *p);

/* Hands it to the folder's writer; the disk has room. */
bool piece_write(memory *m, piece *p);

/* Gives up one home, or all of them. */
void piece_leave(memory *m, piece *p, piece_list home);
void piece_clear(memory *m, piece *p);

/* Makes it the last to be given up. */
void piece_touch(memory *m, piece *p);

/* Takes note of what the writer has done. With `wait`, of at least one chore if any is left. */
void pieces_collect(memory *m, bool wait);

/* ---- tree.c ---- */

/* NULL if there is none, or with `make` if memory is short. */
node *tree_root(memory *m, fingerprint name, bool make);

/* A child that begins with these tokens, if possible one with all pages for them. It is made or lengthened if need be.
 * NULL if memory is short. While loading, the calls for one parent come in the order of their tokens, long before
 * short. */
node *tree_insert(memory *m, node *parent, const int32_t *tokens, int count);

/* The checkpoint after `cells` of the node's tokens. A new one has no home yet. NULL if memory is short. */
piece *tree_checkpoint(memory *m, node *n, int cells);

/* Whether the pages that it needs are there. */
bool tree_checkpoint_is_whole(const memory *m, const piece *checkpoint);

/* Gives up all homes of a piece, and whatever is of no use without it. That may include its node. */
void tree_forget(memory *m, piece *p);

/* Removes a leaf that is of no use, and so on upwards. */
void tree_prune(memory *m, node *n);
void tree_unpin(memory *m, node *n);

/* Marks the way to a node as just used. */
void tree_visit(memory *m, node *n, visit *by);

typedef struct match {
    node *last; /* it has the last of the `length` tokens that need not run; NULL if there are none */
    int length;
    piece *checkpoint;
    int known;
} match;

match tree_match(const memory *m, const node *root, const int32_t *tokens, int count);

/* Visits all nodes, children before parents, so that the caller may free the one at hand once it has the next. */
node *tree_first(const memory *m);
node *tree_next(const node *n);

/* ---- thinning.c ---- */

/* A checkpoint that would be missed least, of those on the disk or of the others. NULL if all are needed now. On the
 * disk, the latest conversation keeps those that bound the cost of an edit. */
piece *thinning_choose(const memory *m, bool on_disk);

/* ---- room.c: budgets ---- */

/* Makes that many pages of a pool spare. False if the sequences have not left room for them. */
bool room_on_device(memory *m, int pool, int pages);

/* Moves a sequence's checkpoint out of it. */
void room_in_sequence(memory *m, int sequence);

/* Whether a checkpoint could be kept anywhere but in its sequence. */
bool room_for_checkpoints(const memory *m);

/* ---- recall.c: filling an empty sequence ---- */

/* False if a piece turned out to be lost; the tree then knows. */
bool recall_match(memory *m, int sequence, const match *found, const int32_t *tokens);

/* A spare page with these bytes in it, or -1. */
int32_t recall_page(memory *m, int part, const void *stored);

/* ---- shift.c ---- */

/* Fills the sequence with moved runs of the sequences' last conversations, if that gives more than `least` tokens.
 * `roots` are the two that it may take from. */
bool shift_recall(memory *m, int sequence, const memory_wish *wish, const fingerprint roots[2], int least);

/* ---- saved.c ---- */

/* Puts what the folder holds into the tree. */
void saved_load_folder(memory *m);
