/* Everything that the command line and the environment can say. flag_table.c tells which flag sets which field. */
#pragma once

#include "cli/reply_flags.h"

enum { MAX_LIST_NUMBERS = 64, MAX_OPERANDS = 3 };

typedef struct number_list {
    int items[MAX_LIST_NUMBERS];
    int count;
} number_list;

typedef enum { FORMAT_TEXT, FORMAT_JSON, FORMAT_JSONL } output_format;

typedef struct settings {
    arena memory; /* of the lists, and of text that is not in argv */
    const char *operands[MAX_OPERANDS];
    int operand_count;
    bool help, version, list_devices, verbose, quiet;
    bool leaves_work; /* set by a command: a thread still uses these settings, so the process ends abruptly */
    const char *log_file;
    output_format format;

    hearth_options model; /* completed by open_model, from the rest of this group */
    hearth_fetch_options fetch;
    hearth_cluster_options cluster;
    const char *draft_repository;
    bool shows_images;           /* set by a command that may: only then is an image encoder fetched and loaded */
    const char *found_projector; /* beside the model, and named by no flag */
    int batch_rows, micro_batch_rows;
    text_list overrides, tensor_overrides;
    const char *template_file;
    text_list adapters; /* each as PATH:SCALE */
    bool adapters_are_off, no_cache_disk, cpu_moe;

    reply_settings reply;

    const char *prompt, *prompt_file, *binary_file, *system_prompt, *system_file, *token_file;
    text_list images;
    bool read_input, no_escape, no_conversation;

    struct {
        bool ids, no_begin, no_parse_special, show_count;
    } tokenize;
    struct {
        const char *filter;
        uint32_t seed;
    } selftest;
    struct {
        number_list prompts, replies, pairs, depths, sequences, drafts;
        int repetitions, views;
        bool profile, no_warmup, progress;
    } bench;
    struct {
        const char *logit_file, *base_file;
        int chunks;
        bool divergence;
    } perplexity;
    struct {
        const char *host, *alias, *prefix, *key_file, *tls_key_file, *tls_certificate_file;
        const char *slot_folder, *model_folder;
        text_list keys, origins, hosts;
        int port, timeout_seconds, most_models, idle_seconds;
        bool no_page, no_slots, no_autoload;
    } serve;
} settings;
