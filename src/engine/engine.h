/* An open model, for the files that implement hearth.h. */
#pragma once

#include "base/thread.h"
#include "engine/division.h"
#include "engine/picture_shelf.h"
#include "engine/scheduler.h"
#include "model/model.h"
#include "reply/prompter.h"

/* Opened at its first use, since a model with a broken template can still complete text. */
typedef struct lazy_template {
    monitor *lock;
    prompter *open;
} lazy_template;

/* The numbers are those of a file's `pooling_type`. */
typedef enum pooling { POOLING_NONE, POOLING_MEAN, POOLING_CLS, POOLING_LAST, POOLING_COUNT } pooling;

typedef struct draft_parts {
    bool uses_ngrams, uses_model;
    source *mtp_file; /* NULL without an MTP block; else the model's file, or `file` */
    draft_block block;
    tuner_settings lengths;
    drafting *rounds; /* NULL without drafts */

    source *file; /* as -md names it */

    /* Of the draft model. */
    model_options shapes;
    model *network;
    backend *own_device, *own_host; /* where the main model's do not serve */
    placement_wish wish;
    placement where;
    runner *steps;
    memory *conversations;
    draft_model *drafter;
} draft_parts;

typedef struct expert_parts {
    expert_wish wish;
    bool is_implied; /* the wish for video memory comes from llama.cpp's flags */
    miss_route misses;
    expert_tiers *tiers[MAX_STAGES]; /* NULL for a stage without */
} expert_parts;

typedef struct device_parts {
    backend *each[MAX_OWN_SHARES]; /* those that may get a share */
    int count;
    proportions asked;
    bool may_spread; /* to other GPUs, if the one does not hold the model */
} device_parts;

/* With which rank 0 has the others open a model. Its path follows. */
typedef struct summons {
    char build[32];
    hearth_load load;
    int context, sequences, batch_rows, least_rows;
    bool all_logits, embeddings, has_drafts, has_mtp, has_mtp_file, takes_images;
    proportions asked;
} summons;

/* All is zero without an image encoder. */
typedef struct vision_parts {
    const char *path; /* the caller's, so only while the model opens */
    source *file;
    tower *network;
    tower_wish wish;
    int least_rows; /* in a step of the text model */
    picture_terms terms;
    encoder *steps;
    picture_shelf *shelf;
} vision_parts;

typedef struct policy policy;

struct hearth_model {
    hearth_load load;
    hearth_info info;
    error shortage;
    arena memory;
    source *file;

    tokenizer *words; /* NULL if the file has none */
    int32_t *end_tokens;
    int end_count;
    _Atomic(lexicon *) lexicon; /* built for the first grammar */
    lazy_template *chat;

    policy *policy; /* for a robot policy, which of what follows has only `device` */

    /* Unless only the vocabulary was asked for. */
    model *network;
    adapter *adapters;
    int adapter_count;
    float *adapter_scales;        /* as opened; NULL without adapters */
    uint64_t *adapter_identities; /* with HEARTH_LOAD_ALL: a hash of each one's content */
    device_parts devices;
    backend *device, *host; /* the main one of those; the CPU beside them, or NULL */
    cluster *ranks;         /* borrowed, or NULL */
    bool has_followers;     /* the other ranks have opened their shares */
    division *shares;       /* NULL on one device */
    placement where;
    draft_parts draft;
    expert_parts experts;
    vision_parts vision;
    pooling pooling;               /* if opened for embeddings */
    double bandwidths[MAX_STAGES]; /* in bytes per second; 0 until measured */

    /* With HEARTH_LOAD_ALL. */
    runner *steps;
    memory *conversations;
    scheduler *requests;
    int32_t *best;    /* for hearth_output */
    bool *in_batch;   /* for each sequence, while a batch is checked */
    double *step_us;  /* the profile */
    hearth_step step; /* for hearth_profile_at */
    char step_shape[64];

    /* On another rank than 0, in place of that group. */
    memory_stage compiled[2 * MAX_OWN_SHARES];
    lane_set *own_lanes;
};

/* hearth_open for a source that is open already. Takes `file`, also when it fails. */
hearth_model *engine_open(source *file, const hearth_options *options, error *err);

/* Another rank's side of it. NULL if the model does not open, here or anywhere; rank 0 is told why. */
hearth_model *engine_open_share(const hearth_options *own, const summons *call);

/* Opens the devices that the options name, or else the best. With `may_spread`, its peers can be added later. */
bool engine_open_devices(hearth_model *m, const hearth_options *options, error *err);
bool engine_open_more_devices(hearth_model *m, const hearth_options *options, error *err);
void engine_close_devices(hearth_model *m);

/* For rank 0. After a summons, all ranks go through division_open. */
bool engine_summon_ranks(hearth_model *m, const hearth_options *options, error *err);
void engine_dismiss_ranks(hearth_model *m);

/* For all ranks together, as in division.h: whether each has the weights that rank 0 sees for its share. */
bool engine_compare_weights(hearth_model *m, const hearth_options *options, const error *failure,
                            fingerprint *own_weights, error *err);

/* Likewise: ranks that have cores of their own stay awake between two steps. */
bool engine_agree_on_spinning(hearth_model *m, const hearth_options *options, const error *failure, error *err);

/* For another rank, over `compiled`. */
lane_set *engine_open_lanes(hearth_model *m, error *err);

/* Passes the progress of loading on to the caller of hearth_open. */
typedef struct load_meter {
    const hearth_options *options;
    uint64_t done_bytes, total_bytes;
} load_meter;

void engine_advance_meter(void *context, size_t more_bytes);

/* The rest of hearth_open, for a file that holds a robot policy. */
bool engine_holds_policy(const source *file);
bool engine_open_policy(hearth_model *m, const hearth_options *options, model_options settings, error *err);
void engine_close_policy(hearth_model *m);

/* Applies one --override-kv. */
bool engine_override_key(source *file, const char *override, error *err);

/* Opens the tokenizer and the chat template, as far as `load` needs them. */
bool engine_open_text(hearth_model *m, const char *template_override, error *err);
void engine_close_text(hearth_model *m);

/* The host memory that the file's keys and the tokenizer take. */
size_t engine_text_bytes(const hearth_model *m);

/* Fills the part of `info` that the file and the tokenizer tell. */
void engine_describe_file(hearth_model *m);

/* Opens the adapters' files. The model's plan then checks that they fit it. */
bool engine_open_adapters(hearth_model *m, const hearth_options *options, error *err);
void engine_close_adapters(hearth_model *m);

/* False, with a message, if an adapter's scale is not finite. Accepts NULL. */
bool engine_check_scales(const hearth_model *m, const float *scales, error *err);

/* Settles the pooling, from the options or else the file. */
bool engine_choose_pooling(hearth_model *m, const hearth_options *options, error *err);

/* False, with a message, unless this is a language model that was opened with HEARTH_LOAD_ALL. */
bool engine_has_weights(const hearth_model *m, error *err);

/* The same, and false also for a model that gives embeddings in place of logits. */
bool engine_can_run(const hearth_model *m, error *err);

/* Of the model's keys and weights. Reads those, so call it before they are released. */
fingerprint engine_identify_file(const hearth_model *m, const hearth_options *options);

/* For the ranks to compare: the file's keys and shapes, the plan's, and samples of the weights of some steps. */
fingerprint engine_identify_header(const hearth_model *m);
fingerprint engine_identify_plan(const plan *p);
fingerprint engine_identify_steps(const hearth_model *m, step_range steps);

/* Frees the matrices that only other ranks use. Afterwards nothing can be identified. */
void engine_release_others(hearth_model *m);

/* Adds to the file's `sum` all else that decides what the caches hold for given tokens. */
fingerprint engine_identify(const hearth_model *m, const hearth_options *options, fingerprint sum);
/* The path of a folder's file of some kind about `subject`. It lives as long as the model. */
const char *engine_name_file(hearth_model *m, const char *folder, const char *kind, fingerprint subject, error *err);

size_t engine_conversation_bytes(const hearth_model *m, int asked_mib);
bool engine_open_conversations(hearth_model *m, const hearth_options *options, fingerprint identity, error *err);

/* Reads the options about drafts and a draft model's shapes, once the devices are open. An MTP block is added to
 * `shapes` and to the model's plan. Later, loads and starts. */
bool engine_plan_drafts(hearth_model *m, const hearth_options *options, model_options *shapes, error *err);
bool engine_start_drafts(hearth_model *m, const hearth_options *options, fingerprint identity, error *err);
void engine_close_drafts(hearth_model *m);

/* Reads the image encoder's shapes, once the devices are open, and gives `shapes` and the model's plan an input for
 * its results. Later, loads it. */
bool engine_plan_vision(hearth_model *m, const hearth_options *options, model_options *shapes, error *err);
bool engine_start_vision(hearth_model *m, const hearth_options *options, error *err);
void engine_close_vision(hearth_model *m);

/* Of all that decides what an image adds to the caches. Reads the weights, so call it before they are released. */
fingerprint engine_identify_tower(source *file, const char *path, const tower *t);

/* Reads the options about experts, once the devices are open; after the placement, says what came of them. */
bool engine_plan_experts(hearth_model *m, const hearth_options *options, error *err);
void engine_report_experts(const hearth_model *m, const hearth_options *options);

/* Gives each stage with tiers its source of experts. Close them after the runner. */
bool engine_open_tiers(hearth_model *m, const hearth_options *options, fingerprint file, error *err);
void engine_close_tiers(hearth_model *m);

/* The most rows in a step with drafts. */
int engine_verified_rows(const hearth_model *m);

bool engine_check_sequence(const hearth_model *m, int sequence, error *err);

/* False, with a message, if one of the tokens is not in the vocabulary. */
bool engine_check_tokens(const hearth_model *m, const int32_t *tokens, int count, error *err);
