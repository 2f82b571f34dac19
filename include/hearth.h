/* Hearth: large language models on your own machine. docs/library.md has a whole program.
 *
 * Failure.    A call that can fail returns false or NULL and fills `err`, which may be NULL.
 * Ownership.  Arguments are read or copied before a call returns; a callback's context stays the caller's. A result
 *             that is `const` belongs to the library. Each close, and hearth_free, accepts NULL.
 * Growth.     A struct that starts with `size` may gain fields: set `size` to its sizeof, also in a copy. A field left
 *             zero asks for the default. Structs that the library hands out by pointer may gain fields too, and enums
 *             values. The others keep their size: new fields take the place of `reserved`, which is zero until then.
 * Threads.    Any thread may make any call, but one thread at a time may wait on a request or use a model's rows. */
#ifndef HEARTH_H
#define HEARTH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#if defined(__GNUC__) && !defined(_WIN32)
#pragma GCC visibility push(default)
#endif

typedef enum hearth_status {
    HEARTH_OK,
    HEARTH_INVALID,     /* an argument, a request or a file's content is wrong */
    HEARTH_UNSUPPORTED, /* well formed, but not something that Hearth runs */
    HEARTH_TOO_LONG,    /* more tokens than the context holds */
    HEARTH_NO_MEMORY,
    HEARTH_IO,     /* a file or the network failed */
    HEARTH_DEVICE, /* a GPU or its driver failed */
    HEARTH_BUSY,   /* too many requests are waiting */
} hearth_status;

/* Filled by a call that fails. The message is one line that names the cause. */
typedef struct hearth_error {
    hearth_status status;
    char message[512];
} hearth_error;

const char *hearth_version(void);
void hearth_free(void *memory);

typedef enum hearth_log_level { HEARTH_LOG_DEBUG, HEARTH_LOG_INFO, HEARTH_LOG_NOTICE } hearth_log_level;
typedef void hearth_log_sink(int level, const char *line, void *context);

/* Call before any other thread uses the library. Without a sink, lines of `least` and above go to standard error. */
void hearth_log(hearth_log_level least, hearth_log_sink *sink, void *context);

/* Called on the caller's thread as long work goes on. `total_bytes` is 0 while unknown. */
typedef void hearth_progress(const char *what, uint64_t done_bytes, uint64_t total_bytes, void *context);

/* ---- Files ---- */

typedef struct hearth_fetch_options {
    size_t size;
    const char *name;  /* owner/repo[:quant] on Hugging Face */
    const char *file;  /* one file of the repository, instead of a quant */
    const char *token; /* default: HF_TOKEN */
    bool offline;      /* uses only what is in the cache */
    hearth_progress *progress;
    void *progress_context;
    char **projector; /* if given, gets the path of a GGUF model's image projector, or NULL. Free it likewise */
} hearth_fetch_options;

/* Downloads what the cache lacks. Returns a path for hearth_open, to be freed with hearth_free. */
char *hearth_fetch(const hearth_fetch_options *options, hearth_error *err);

typedef struct hearth_convert_options {
    size_t size;
    const char *input;  /* a checkpoint folder or a GGUF file */
    const char *output; /* appears only when it is whole */
    const char *type;   /* "F16", "Q8_0", "Q4_K_M" and so on */
    int threads;
    hearth_progress *progress;
    void *progress_context;
} hearth_convert_options;

bool hearth_convert(const hearth_convert_options *options, hearth_error *err);

/* ---- Devices ---- */

typedef struct hearth_device {
    char name[16]; /* "CUDA0", "CPU", "reference" */
    char description[128];
    uint64_t total_bytes, free_bytes;
    bool is_gpu;
    uint64_t reserved[8];
} hearth_device;

/* Describes up to `capacity` devices, best first, and returns how many. A card that two backends reach has a name in
 * each, and its memory is given only with the first. */
int hearth_devices(hearth_device *devices, int capacity);

typedef struct hearth_selftest_options {
    size_t size;
    const char *device; /* default: the best. Each of its sets of kernels runs, unless one is named: "CPU:avx2" */
    const char *filter; /* runs only the cases whose name contains this */
    int threads;
    uint64_t seed;
    /* After each case, by one thread at a time. */
    void (*report)(const char *name, bool passed, const char *detail, void *context);
    void *report_context;
    /* In place of `report`, for a case whose weights the device has no kernels for. It neither passes nor fails. */
    void (*report_refusal)(const char *name, const char *why, void *context);
    /* At the end, also after a failure of the device: a few lines for a bug report, with no path in them. */
    void (*report_summary)(const char *text, void *context);
} hearth_selftest_options;

/* Compares every step on a device with the reference. False if a case fails or none runs. */
bool hearth_selftest(const hearth_selftest_options *options, hearth_error *err);

/* ---- Models ---- */

typedef struct hearth_model hearth_model;
typedef struct hearth_cluster hearth_cluster; /* see "Several machines" */

typedef enum hearth_load {
    HEARTH_LOAD_ALL,
    HEARTH_LOAD_VOCABULARY, /* only the calls under "Text" work */
    HEARTH_LOAD_HEADER,     /* reads no weights; only the calls under "Models" work, even if it would not fit */
} hearth_load;

typedef struct hearth_adapter {
    const char *path; /* a LoRA adapter in GGUF */
    float scale;      /* for requests that give none; 0 loads it switched off */
} hearth_adapter;

typedef struct hearth_options {
    size_t size;
    const char *path; /* a GGUF file, the first part of a split one, or a checkpoint folder */
    hearth_load load;
    const char *device; /* names from hearth_devices, between commas, or "none" for the CPU; default: the best */
    int gpu_layers;     /* as -ngl; negative for none; default: all, or with a notice as many as fit */
    int threads, prompt_threads;
    int context;     /* tokens that the sequences share, and one may use; default: the trained length, or what fits */
    int sequences;   /* conversations in memory at once; default 1 */
    int batch_rows;  /* the most rows in one step; default: the device's best */
    bool all_logits; /* makes room for the logits of every row of a step, not one per sequence */
    const char *key_type, *value_type; /* of the cache: "f16" (default), "bf16", "f32", "q8_0", "q4_0" */
    const char *rope_scaling;          /* "none", "linear" or "yarn" */
    float rope_base, rope_factor;      /* the factor is how many times longer the context becomes */
    int yarn_original_context;
    float yarn_attention_factor, yarn_beta_fast, yarn_beta_slow;
    const char *const *overrides; /* each as --override-kv: KEY=TYPE:VALUE, the type int, float, bool or str */
    int override_count;
    const char *chat_template; /* Jinja text, in place of the model's own */
    const char *draft_path;    /* a smaller model with the same vocabulary, to draft tokens */
    hearth_progress *progress;
    void *progress_context;
    const hearth_adapter *adapters;
    int adapter_count;
    bool embeddings;     /* the model serves hearth_embed, and generates nothing */
    const char *pooling; /* "none", "mean", "cls" or "last"; default: the file's, or else "last" */
    int cache_ram_mib; /* for conversations that have left the caches; negative for none; default: suits the machine */
    const char *cache_folder; /* where conversations outlive the process; default: nothing is kept on disk */
    int cache_disk_mib;       /* for all that is in that folder; default: suits the disk */
    /* Drafts make replies faster and do not change them. */
    const char *draft_types;       /* as --spec-type; default: n-grams, and the draft model if there is one */
    int draft_most;                /* tokens in a draft; negative for none; default: 15, or 3 if fixed */
    int draft_least;               /* a shorter draft is dropped */
    float draft_least_probability; /* the draft model stops where its best token has less */
    bool draft_fixed;              /* drafts are as long as they can be, not as long as pays */
    const char *draft_store;       /* a file for what is learnt about that; default: one in `cache_folder` */
    const char *draft_device;      /* default: the main model's */
    int draft_gpu_layers;          /* negative for none; default: all */
    /* Routed experts that do not fit are kept in tiers: video memory, RAM and the model's file. */
    int expert_gpu_mib;                /* negative for none; default: what is free, and what the caches have not used */
    int expert_ram_mib;                /* default: what they need, or what is free */
    const char *expert_misses;         /* who works out what a GPU lacks: "fastest" (default), "gpu", "cpu", "shared" */
    const char *expert_profile_folder; /* for what is learnt about their use; default: `cache_folder` */
    /* In place of expert_gpu_mib: the bytes of experts that llama.cpp would keep on the GPU with these flags. */
    int cpu_expert_layers;               /* as --n-cpu-moe */
    const char *const *tensor_overrides; /* each as --override-tensor: PATTERN=CPU, and only for experts */
    int tensor_override_count;
    int moe_cache_mib; /* as --moe-cache-mib; alone, it is all of the budget */
    int gpu_mib;       /* the placement takes the GPU to have no more than this free */
    /* Gives an idle GPU a trifle of work this often, so that Windows leaves the model on it. Default: never. */
    float gpu_heartbeat_seconds;
    /* A model is split among the devices that are named. Otherwise it stays on one GPU for as long as it fits there. */
    const char *split_mode;    /* "layer" splits it in any case, and "none" never */
    const char *device_shares; /* as -ts: "3,1" are the devices' parts of the layers; default: by their memory */
    int main_device;           /* as -mg: the one, from 0, for a model that is not split, and for a draft model */
    hearth_cluster *cluster;   /* the model is split among its ranks too; borrowed */
    const char *vision_path;   /* the image encoder: an mmproj file or a checkpoint folder; default: that of `path` */
    bool no_vision;            /* leaves it out */
    bool vision_on_cpu;
    int image_least_tokens, image_most_tokens; /* for one image; default: the model's own rule */
} hearth_options;

hearth_model *hearth_open(const hearth_options *options, hearth_error *err);
void hearth_close(hearth_model *model); /* after its requests */

/* What a model takes on one device. */
typedef struct hearth_memory {
    hearth_device device; /* as it was before loading */
    int layers;
    uint64_t weight_bytes, cache_bytes, buffer_bytes, draft_bytes;
    int64_t left_bytes;    /* negative if it does not fit */
    uint64_t expert_bytes; /* for experts in tiers, which are not among the weights */
    uint64_t lent_bytes;   /* of the cache, which they may use too until the context needs it */
    int token_dispatches;  /* the most that one token takes on a Vulkan device; else 0 */
    int rank;
    char machine[64];      /* the rank's; empty without a cluster */
    uint64_t vision_bytes; /* the image encoder, with its buffers */
} hearth_memory;

/* What a robot policy takes and gives. */
typedef struct hearth_policy_info {
    const char *const *cameras; /* their names, in the order of the views */
    int camera_count;
    int image_side;                /* views are scaled to fit a square of this many pixels along */
    int state_size, action_size;   /* a policy whose file names no robot also takes a shorter state */
    int chunk_length;              /* actions from one observation */
    int noise_size, denoise_steps; /* each action starts as this many values of noise */
} hearth_policy_info;

typedef struct hearth_info {
    const char *name, *architecture;
    const char *weight_type; /* the one that holds the most bytes */
    uint64_t parameters, file_bytes;
    int vocabulary;
    int32_t begin_token, end_token; /* or -1 */
    bool adds_begin;
    /* The rest is zero with HEARTH_LOAD_VOCABULARY. */
    int layers, width, experts, experts_used, trained_context;
    int context, sequences, batch_rows, logit_rows, threads, gpu_layers; /* as chosen */
    int exact_rows; /* in steps of up to this many rows, a row's logits do not depend on the others, bit for bit */
    const char *device, *key_type, *value_type;
    bool fits;
    int adapters;
    const char *pooling; /* NULL unless opened for embeddings */
    bool can_shift;      /* `shift` and `least_reuse` work */
    bool can_infill;
    int draft_tokens;            /* the most in a draft; 0 without drafts */
    uint64_t conversation_bytes; /* the most RAM that remembered conversations take, beyond the hearth_memory sums */
    int tiered_layers;           /* those whose experts are in tiers; 0 if every expert stays with its layer */
    uint64_t tiered_bytes;       /* their routed experts, in the file */
    int shares;                  /* the devices that it is split among, which can work at once; else 1 */
    int image_tokens;            /* the most that one image takes; 0 if the model sees none */
    /* NULL unless the model is a robot policy. That serves hearth_act, and generates no text. */
    const hearth_policy_info *policy;
    const char *shortage; /* unless it `fits`: what is short, and what helps */
} hearth_info;

const hearth_info *hearth_describe(const hearth_model *model);

/* Each device that the model uses, rank by rank and a GPU before its CPU; NULL past the last. */
const hearth_memory *hearth_memory_at(const hearth_model *model, int index);

/* What memory bandwidth allows for one sequence. */
typedef struct hearth_speed {
    uint64_t token_bytes;     /* weights and cache that one token reads */
    double bytes_per_second;  /* measured; of two devices, their mean weighted by time */
    double tokens_per_second; /* the one over the other */
    uint64_t reserved[4];
} hearth_speed;

/* The limit with `depth` tokens in the cache. The first call measures the devices, which takes a moment. */
bool hearth_speed_limit(hearth_model *model, int depth, hearth_speed *speed, hearth_error *err);

/* ---- Several machines: mpirun starts a program for each rank. Rank 0 opens models, and the others follow. ---- */

typedef struct hearth_cluster_options {
    size_t size;
    float timeout_seconds; /* a rank is lost after this long a silence, or 60 times as long in one step; default 5 */
} hearth_cluster_options;

/* Once in a process. `*joined` is NULL, which the other calls accept, unless mpirun has started several ranks. */
bool hearth_cluster_join(const hearth_cluster_options *options, hearth_cluster **joined, hearth_error *err);
int hearth_cluster_rank(const hearth_cluster *ranks);

/* Runs this rank's share of each model that rank 0 opens, one at a time, until rank 0 leaves. The options give this
 * rank's devices, threads and budgets, and its own path if they have one. Sizes come from rank 0. */
bool hearth_cluster_follow(hearth_cluster *ranks, const hearth_options *options, hearth_error *err);

/* False once a rank is lost, with a message that names it. All work then fails in the same way, and unless the program
 * leaves within two seconds, MPI ends it. */
bool hearth_cluster_check(hearth_cluster *ranks, hearth_error *err);
void hearth_cluster_leave(hearth_cluster *ranks); /* after its models */

/* ---- Experts in tiers, of this rank. These calls do not wait for a step. ---- */

typedef enum hearth_tier { HEARTH_TIER_GPU, HEARTH_TIER_RAM, HEARTH_TIER_FILE, HEARTH_TIER_COUNT } hearth_tier;

/* Sums since the model was opened. A use is one expert in one step; the wide steps of a prompt are left out. */
typedef struct hearth_expert_counts {
    uint64_t uses[HEARTH_TIER_COUNT];       /* by where the expert was when it was needed */
    uint64_t cpu_uses;                      /* of those, what the CPU worked out for a GPU */
    uint64_t filled_bytes;                  /* copied to video memory, to stay there */
    uint64_t streamed_bytes;                /* that a GPU read from RAM for one step */
    uint64_t file_bytes, file_us;           /* read from the file, and the time during which a read was under way */
    uint64_t held_bytes[HEARTH_TIER_COUNT]; /* not a sum: now. Of the file, what is nowhere else */
    uint64_t room_bytes[HEARTH_TIER_COUNT]; /* likewise */
    uint64_t reserved[8];
} hearth_expert_counts;

/* The sums less those of `since`, which may be NULL. All is zero without tiers. */
hearth_expert_counts hearth_count_experts(const hearth_model *model, const hearth_expert_counts *since);

/* For each of the `experts` in one of the `tiered_layers`, gives its fastest hearth_tier and how much it has been used
 * of late, from 0 to 1. Returns the layer's number in the model, or -1 past the last. */
int hearth_map_experts(const hearth_model *model, int index, uint8_t *tiers, float *heats);

/* ---- Images ---- */

typedef struct hearth_image {
    int width, height;     /* as the model sees it */
    const int32_t *tokens; /* they stand for it in a prompt. All are negative, and follow from its pixels */
    size_t token_count;
    const char *opening, *closing; /* the text before and after them, to be tokenized with the text around */
} hearth_image;

/* Reads a JPEG or PNG file and resizes it. It is encoded later, and only if its tokens are not cached.
 * HEARTH_UNSUPPORTED if the model has no image encoder. A request holds its images, so they may be closed at once. */
const hearth_image *hearth_image_open(const hearth_model *model, const void *file, size_t length, hearth_error *err);
void hearth_image_close(const hearth_image *opened);

/* ---- Text ---- */

enum {
    HEARTH_ADD_SPECIAL = 1,   /* BOS and EOS, where the model wants them */
    HEARTH_PARSE_SPECIAL = 2, /* the text of a control token becomes that token */
};

/* Takes any bytes. Free the result with hearth_free. */
int32_t *hearth_tokenize(const hearth_model *model, const char *text, size_t length, unsigned flags, size_t *count,
                         hearth_error *err);

/* The bytes of a token, which may be part of a character and need not end in a NUL. NULL if there is no such token. */
const char *hearth_piece(const hearth_model *model, int32_t token, size_t *length);

/* The Jinja text in use. NULL if it cannot be read. */
const char *hearth_chat_template(const hearth_model *model, hearth_error *err);

/* What a reply has to keep to. */
typedef struct hearth_rules {
    size_t size;
    const char *grammar; /* GBNF, starting at `root` */
    /* If any, the grammar sleeps until one appears outside the reasoning, and starts on it. An empty one appears at
     * once. */
    const char *const *triggers;
    int trigger_count;
    const int32_t *spelt_tokens; /* control tokens that count as their text, in the reply and for the grammar */
    int spelt_count;
    const char *const *stops; /* besides those of the request */
    int stop_count;
    const char *reasoning_start, *reasoning_end; /* the texts around the model's reasoning, if it has any */
    bool reasoning_is_open;                      /* the prompt ends inside it */
} hearth_rules;

/* GBNF for the JSON values that a JSON Schema allows. Free the result with hearth_free. */
char *hearth_schema_grammar(const char *schema, hearth_error *err);

typedef struct hearth_chat {
    size_t size;
    const char *messages;      /* JSON: an array in OpenAI's form */
    const char *tools;         /* JSON: an array */
    const char *variables;     /* JSON: an object for the template, as chat_template_kwargs */
    bool no_generation_prompt; /* leaves out the opening of the assistant's turn */
    bool prefill;              /* a last message from the assistant is the start of the reply */
    const char *tool_choice;   /* "auto" (default), "none" or "required" */
    const char *tool_name;     /* the reply must call this one */
    bool single_call;          /* at most one call in the reply */
    const char *schema;        /* a JSON Schema for the reply's text, after any reasoning */
    bool reasoning_in_text;    /* a reader leaves the reasoning in the text, with its tags */
    /* One for each part of the type "image" or "image_url" in the messages, in their order. */
    const hearth_image *const *images;
    int image_count;
} hearth_chat;

#define HEARTH_IMAGE_MARKER "<__media__>"

typedef struct hearth_prompt {
    const char *text; /* followed by a NUL; an image is HEARTH_IMAGE_MARKER */
    size_t length;
    const int32_t *tokens; /* with one BOS, if the model wants it */
    size_t token_count;
    const hearth_rules *rules; /* for hearth_generate */
} hearth_prompt;

/* Renders the chat template. Control tokens spelt out in a tool's result stay text.
 * Free the result, all at once, with hearth_free. */
hearth_prompt *hearth_chat_prompt(const hearth_model *model, const hearth_chat *chat, hearth_error *err);

typedef struct hearth_infill {
    size_t size;
    const char *prefix, *suffix; /* the text before and after the gap */
    const char *start;           /* of what fills it */
    const char *files;           /* JSON: an array of {"filename", "text"}, for context */
} hearth_infill;

/* Lays out a fill-in-the-middle prompt. Free the result with hearth_free. */
hearth_prompt *hearth_infill_prompt(const hearth_model *model, const hearth_infill *infill, hearth_error *err);

/* Splits a reply, as it arrives, into reasoning, text and tool calls. One thread at a time. */
typedef struct hearth_reader hearth_reader;

typedef enum hearth_part_kind {
    HEARTH_PART_TEXT,
    HEARTH_PART_REASONING,
    HEARTH_PART_CALL,      /* a call begins; the text is the tool's whole name */
    HEARTH_PART_ARGUMENTS, /* of the latest call. Joined, they are a JSON object, unless the reply was cut off */
} hearth_part_kind;

typedef struct hearth_part {
    hearth_part_kind kind;
    const char *text; /* whole characters, never none, then a NUL */
    size_t length;
    const char *call_id; /* with HEARTH_PART_CALL, if the model gave one */
} hearth_part;

/* For one reply to a prompt from hearth_chat_prompt. Borrows nothing. */
hearth_reader *hearth_reader_open(const hearth_prompt *prompt, hearth_error *err);
void hearth_reader_close(hearth_reader *reader);

/* Takes each event's text. Fails only for lack of memory: what cannot be read as a call comes out as text. */
bool hearth_reader_feed(hearth_reader *reader, const char *text, size_t length, bool is_last, hearth_error *err);

/* The next part that is ready, valid until the reader's next call; or NULL. */
const hearth_part *hearth_reader_next(hearth_reader *reader);

/* ---- Generating ---- */

#define HEARTH_RANDOM_SEED UINT32_MAX

typedef struct hearth_bias {
    int32_t token;
    float bias; /* -INFINITY bans the token */
} hearth_bias;

/* Each field means what it does in llama.cpp, zero included, so start from hearth_default_sampling. */
typedef struct hearth_sampling {
    size_t size;
    const hearth_bias *biases;
    int bias_count;
    bool ignore_end;   /* bans the tokens that end a reply */
    int repeat_last_n; /* how many tokens the penalties look back on, the prompt's too; -1 for all */
    float repeat_penalty, presence_penalty, frequency_penalty;
    int top_k;
    float typical_p, top_p, min_p;
    float temperature; /* 0 always takes the best token */
    uint32_t seed;
    const char *order; /* llama.cpp's names between semicolons; one left out is off. NULL for its default order */
    int min_keep;
    float dynamic_range, dynamic_exponent; /* of the temperature */
    float top_n_sigma;
    float xtc_probability, xtc_threshold;
    float dry_multiplier, dry_base;
    int dry_allowed_length, dry_last_n;
    const char *const *dry_breakers;
    int dry_breaker_count;
    float adaptive_target, adaptive_decay;
    int mirostat;
    float mirostat_tau, mirostat_eta;
    const char *const *banned; /* texts that the reply never holds, in any letter case of ASCII */
    int banned_count;
} hearth_sampling;

/* Fills every field but `size`, which the caller has set, with llama.cpp's defaults. */
void hearth_default_sampling(hearth_sampling *sampling);

typedef struct hearth_request hearth_request;

typedef struct hearth_generate_options {
    size_t size;
    const int32_t *prompt;
    size_t prompt_count;
    int max_tokens;   /* default: until the reply ends or the context is full */
    bool prompt_only; /* reads the prompt into the cache and generates nothing */
    bool no_reuse;    /* reads all of the prompt, whatever is cached */
    bool special;     /* the text of control tokens is part of the reply */
    const hearth_sampling *sampling;
    const char *const *stops; /* the reply ends before the first of these texts */
    int stop_count;
    void (*notify)(void *context); /* an event is ready. Runs on the engine's thread: be quick, call nothing here */
    void *notify_context;
    const hearth_rules *rules;
    int reasoning_tokens;          /* after this many the reasoning is closed; negative for none; default: no limit */
    const char *reasoning_message; /* put in before it is closed */
    bool chances;                  /* events give their token's probability */
    int top_chances;               /* and those of this many of the likeliest */
    bool sampled_chances;          /* as the samplers left them, not as the model gave them */
    bool progress;                 /* events without a token tell how far the prompt has been read */
    const float *adapter_scales;   /* one for each adapter; default: those it was opened with */
    int slot;                      /* 1 + the sequence to run on; default: any */
    int least_reuse;               /* cached runs of this many tokens are moved up to close a gap in the prompt */
    bool shift;                    /* a full context drops the older half of its tokens */
    int shift_keep;                /* but not this many first ones; negative for the whole prompt */
    const hearth_image *const *images; /* those whose tokens are in the prompt, in any order; not with `shift` */
    int image_count;
} hearth_generate_options;

typedef enum hearth_finish {
    HEARTH_RUNNING,
    HEARTH_FINISH_END,     /* the model ended its reply */
    HEARTH_FINISH_STOP,    /* a stop text appeared */
    HEARTH_FINISH_LIMIT,   /* max_tokens */
    HEARTH_FINISH_CONTEXT, /* the context is full */
    HEARTH_FINISH_CANCELLED,
    HEARTH_FINISH_FAILED,
} hearth_finish;

typedef struct hearth_chance {
    int32_t token;
    float log_probability;
} hearth_chance;

/* One event for each token, then a last one that has no token and says why the reply ended. */
typedef struct hearth_event {
    hearth_finish finish;
    int32_t token;    /* -1 in the last event and in those of progress */
    const char *text; /* whole UTF-8 characters, U+FFFD for bad bytes, then a NUL; empty while a stop text may follow */
    size_t length;
    const char *stop;          /* with HEARTH_FINISH_STOP, the text that appeared */
    const hearth_error *error; /* with HEARTH_FINISH_FAILED */
    int sequence;              /* where it ran, or -1 */
    uint32_t seed;
    int prompt_tokens, cached_tokens, generated_tokens; /* the prompt's count includes the cached ones */
    int64_t prompt_us, generate_us;                     /* up to the first token; from then on */
    int read_tokens;                                    /* of the prompt so far, the cached ones too */
    int known_tokens; /* where the prompt first differs from every remembered conversation */
    bool shifted;     /* tokens have been dropped from the context */
    float log_probability;
    const hearth_chance *top; /* likeliest first */
    int top_count;
    int drafted_tokens, accepted_tokens; /* drafted tokens that have been verified; those of them that were right */
} hearth_event;

/* Queues a request. A prompt that is too long or a wrong field fails here, not later. */
hearth_request *hearth_generate(hearth_model *model, const hearth_generate_options *options, hearth_error *err);

/* The next event, valid until the next wait; the last one repeats, without text.
 * NULL if `timeout_us` passes; negative never does. */
const hearth_event *hearth_wait(hearth_request *request, int64_t timeout_us);

/* Stops the work within a step. Any thread may call it, also while another waits. */
void hearth_cancel(hearth_request *request);

/* Cancels if need be. After it returns, `notify` is not called again. */
void hearth_request_close(hearth_request *request);

/* ---- Embeddings ---- */

typedef struct hearth_embed_options {
    size_t size;
    const int32_t *tokens;
    size_t token_count;
    bool (*is_cancelled)(void *context); /* asked between steps; true makes the call fail */
    void *context;
} hearth_embed_options;

/* `width` values, not normalized; with the pooling "none", that many for each token. Free them with hearth_free. */
float *hearth_embed(hearth_model *model, const hearth_embed_options *options, hearth_error *err);

/* ---- Robot policies: docs/policy.md ---- */

/* Whether hearth_open would find a policy there. False also for a path that it cannot read. */
bool hearth_is_policy(const char *path);

typedef struct hearth_view {
    const void *data; /* rows from the top, of three bytes R, G, B for each pixel; NULL if the camera is absent */
    size_t length;
    int width, height; /* both 0 if `data` is a JPEG or PNG file instead */
} hearth_view;

typedef struct hearth_observation {
    size_t size;
    const hearth_view *views; /* for the first cameras, at any resolution; at least one is not absent */
    int view_count;
    const char *instruction;
    const float *state; /* in the robot's units */
    int state_count;
    uint32_t seed;      /* of the noise, or HEARTH_RANDOM_SEED */
    const float *noise; /* in place of that: chunk_length times noise_size values */
    bool profile;       /* times the phases and adds each step's time to the profile, which slows the run */
} hearth_observation;

typedef struct hearth_actions {
    const float *values; /* `count` actions, one after another, in the robot's units; all finite */
    int count, action_size;
    uint32_t seed;
    int prefix_tokens;                       /* of the views and the prompt */
    int64_t prepare_us, run_us;              /* on the host; on the device. Waiting for another call is in neither */
    double vision_us, prefix_us, denoise_us; /* with `profile` */
} hearth_actions;

/* One chunk. Nothing carries over between calls, which take turns. Free the result with hearth_free. */
hearth_actions *hearth_act(hearth_model *model, const hearth_observation *observation, hearth_error *err);

/* ---- Saved conversations: the last one that ran on a sequence. These calls wait until its request has ended. ---- */

typedef struct hearth_saved {
    int tokens;
    uint64_t bytes;
    uint64_t reserved[4];
} hearth_saved;

/* The file appears only when it is whole, and includes the points to go back to. */
bool hearth_save(hearth_model *model, int sequence, const char *path, hearth_saved *saved, hearth_error *err);
bool hearth_restore(hearth_model *model, int sequence, const char *path, hearth_saved *saved, hearth_error *err);

/* Forgets it, in memory and in the cache folder, except for what it shares with others. */
bool hearth_erase(hearth_model *model, int sequence, hearth_saved *erased, hearth_error *err);

/* ---- Rows: stepping sequences by hand. These calls wait until no request is left. ---- */

typedef struct hearth_span {
    int sequence; /* each at most once in a batch */
    const int32_t *tokens;
    int count;
    int wanted;    /* how many of the last rows give logits */
    int tentative; /* how many of the last rows hearth_rollback is sure to take back, up to 16 */
} hearth_span;

/* At most `batch_rows` rows, of which `logit_rows` are wanted; see hearth_info. */
typedef struct hearth_batch {
    size_t size;
    const hearth_span *spans;
    int span_count;
    bool best_only;              /* brings back the best token of each wanted row, not its logits */
    bool profile;                /* adds each step's time to the profile, which slows the run */
    const float *adapter_scales; /* as for a request */
    bool as_draft; /* for timing: an MTP block first runs as it would to draft each span's tokens but the first */
    /* With no wanted row, the call may return before the step has run, so that a model's shares work at once. A failure
     * is then that of a later step, and clears these sequences too. */
    bool may_lag;
    const hearth_image *const *images; /* as for a request. A span holds all of an image's tokens, or none */
    int image_count;
} hearth_batch;

/* For the wanted rows in order. Valid until the model next runs. */
typedef struct hearth_output {
    const float *logits; /* `vocabulary` for each row, or NULL */
    const int32_t *best; /* with best_only */
    uint64_t reserved[4];
} hearth_output;

/* Appends each span's tokens to its sequence, in one step. Fails if a best token's logit is NaN. */
bool hearth_evaluate(hearth_model *model, const hearth_batch *batch, hearth_output *output, hearth_error *err);

/* Keeps the first `length` tokens. 0 clears the sequence and always works. If the caches do not reach back that far,
 * the status is HEARTH_UNSUPPORTED and nothing changes: clear the sequence and evaluate it again. */
bool hearth_rollback(hearth_model *model, int sequence, int length, hearth_error *err);

typedef struct hearth_step {
    const char *name;   /* "project", "attend" */
    const char *weight; /* the largest that it reads, or "" */
    const char *shape;  /* that weight's type and size, as "Q4_K 4096x6144", or the heads of attention */
    const char *device;
    int layer;             /* -1 before the first, the layer count after the last */
    uint64_t weight_bytes; /* that one row reads */
    uint64_t cache_bytes;  /* likewise, at the end of sequence 0 */
    double total_us;       /* over the profiled runs since hearth_profile_reset */
    const char *phase;     /* of a policy: "vision", "prefix" or "denoise"; else NULL */
} hearth_step;

/* The steps in order; NULL past the last. Valid until the next call. */
const hearth_step *hearth_profile_at(hearth_model *model, int index);
void hearth_profile_reset(hearth_model *model);

#if defined(__GNUC__) && !defined(_WIN32)
#pragma GCC visibility pop
#endif
#ifdef __cplusplus
}
#endif
#endif
