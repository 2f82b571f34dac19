/* Hearth's own flags. docs/commands.md describes each. */
#include "cli/flags.h"

#include "base/common.h"

#include <limits.h>

enum {
    SERVE = COMMAND_SERVE,
    CHAT = COMMAND_CHAT,
    BENCH = COMMAND_BENCH,
    PERPLEXITY = COMMAND_PERPLEXITY,
    TOKENIZE = COMMAND_TOKENIZE,
    CONVERT = COMMAND_CONVERT,
    INFO = COMMAND_INFO,
    DEVICES = COMMAND_DEVICES,
    SELFTEST = COMMAND_SELFTEST,
    GENERATES = SERVE | CHAT,
    DRAFTS = GENERATES | INFO,
    RUNS = GENERATES | BENCH | PERPLEXITY | INFO,
    OPENS = RUNS | TOKENIZE,
    ALL = OPENS | CONVERT | DEVICES | SELFTEST,

    MOST_TOKENS = 1 << 24,
    MOST_THREADS = 1024,
    MOST_SEQUENCES = 256,
};

#define AT(field) offsetof(settings, field)
#define CACHE_TYPES "f16|bf16|f32|q8_0|q4_0"

/* clang-format off */
static const flag model_flags[] = {
    {"-m --model", "PATH", OPENS, "LLAMA_ARG_MODEL", "a GGUF file or a checkpoint folder", set_text, AT(model.path)},
    {"-hf --hf-repo -hfr", "OWNER/REPO[:QUANT]", OPENS, "LLAMA_ARG_HF_REPO", "a model on Hugging Face",
     set_text, AT(fetch.name)},
    {"-hff --hf-file", "FILE", OPENS, "LLAMA_ARG_HF_FILE", NULL, set_text, AT(fetch.file)},
    {"-hft --hf-token", "TOKEN", OPENS, NULL, NULL, set_text, AT(fetch.token)},
    {"--offline", NULL, OPENS, "LLAMA_ARG_OFFLINE", "use only what is already downloaded",
     set_switch, AT(fetch.offline)},
    {"--override-kv", "KEY=TYPE:VALUE", OPENS, NULL, NULL,
     add_text, AT(overrides)},
    {"--lora", "FILE,...", RUNS, "LLAMA_ARG_LORA", "LoRA adapters", add_adapters, AT(adapters)},
    {"--lora-scaled", "FILE:SCALE,...", RUNS, "LLAMA_ARG_LORA_SCALED", NULL, add_adapters, AT(adapters), -1000, 1000},
    {"--lora-init-without-apply", NULL, SERVE, "LLAMA_ARG_LORA_INIT_WITHOUT_APPLY", NULL,
     set_switch, AT(adapters_are_off)},
    {"--embedding --embeddings", NULL, SERVE | INFO, "LLAMA_ARG_EMBEDDINGS", "embed text, and generate none",
     set_switch, AT(model.embeddings)},
    {"--pooling", "none|mean|cls|last", SERVE | INFO, "LLAMA_ARG_POOLING", NULL, set_choice, AT(model.pooling)},
    {"--rope-scaling", "none|linear|yarn", RUNS, "LLAMA_ARG_ROPE_SCALING_TYPE", NULL,
     set_choice, AT(model.rope_scaling)},
    {"--rope-scale", "N", RUNS, "LLAMA_ARG_ROPE_SCALE", NULL, set_float, AT(model.rope_factor), 0, 1e6},
    {"--rope-freq-scale", "N", RUNS, "LLAMA_ARG_ROPE_FREQ_SCALE", NULL, set_reciprocal, AT(model.rope_factor), 0, 1e6},
    {"--rope-freq-base", "N", RUNS, "LLAMA_ARG_ROPE_FREQ_BASE", NULL, set_float, AT(model.rope_base), 0, 1e15},
    {"--yarn-orig-ctx", "N", RUNS, "LLAMA_ARG_YARN_ORIG_CTX", NULL,
     set_int, AT(model.yarn_original_context), 0, MOST_TOKENS},
    {"--yarn-attn-factor", "N", RUNS, "LLAMA_ARG_YARN_ATTN_FACTOR", NULL,
     set_float, AT(model.yarn_attention_factor), -1, 1e6},
    {"--yarn-beta-fast", "N", RUNS, "LLAMA_ARG_YARN_BETA_FAST", NULL, set_float, AT(model.yarn_beta_fast), -1, 1e6},
    {"--yarn-beta-slow", "N", RUNS, "LLAMA_ARG_YARN_BETA_SLOW", NULL, set_float, AT(model.yarn_beta_slow), -1, 1e6},

    {"--spec-type", "TYPE,...", DRAFTS, "LLAMA_ARG_SPEC_TYPE", "what drafts tokens; none turns drafts off",
     set_text, AT(model.draft_types)},
    {"-md --model-draft --spec-draft-model", "PATH", DRAFTS, "LLAMA_ARG_SPEC_DRAFT_MODEL", "a smaller model that drafts",
     set_text, AT(model.draft_path)},
    {"-hfd --hf-repo-draft -hfrd --spec-draft-hf", "OWNER/REPO[:QUANT]", DRAFTS, "LLAMA_ARG_SPEC_DRAFT_HF_REPO", NULL,
     set_text, AT(draft_repository)},
    {"-devd --device-draft --spec-draft-device", "NAME", DRAFTS, NULL, NULL, set_device, AT(model.draft_device)},
    {"-ngld --gpu-layers-draft --n-gpu-layers-draft --spec-draft-ngl", "N", DRAFTS, "LLAMA_ARG_N_GPU_LAYERS_DRAFT", NULL,
     set_gpu_layers, AT(model.draft_gpu_layers), -2, 99999},
    {"--spec-draft-n-max", "N", DRAFTS, "LLAMA_ARG_SPEC_DRAFT_N_MAX", NULL,
     set_limit, AT(model.draft_most), 0, MOST_TOKENS},
    {"--spec-draft-n-min", "N", DRAFTS, "LLAMA_ARG_SPEC_DRAFT_N_MIN", NULL, set_int, AT(model.draft_least), 0, MOST_TOKENS},
    {"--spec-draft-p-min --draft-p-min", "P", DRAFTS, "LLAMA_ARG_SPEC_DRAFT_P_MIN", NULL,
     set_float, AT(model.draft_least_probability), 0, 1},
    {"--spec-smart", NULL, DRAFTS, "LLAMA_ARG_SPEC_SMART", NULL, set_switch_off, AT(model.draft_fixed)},
    {"--no-spec-smart", NULL, DRAFTS, NULL, NULL, set_switch, AT(model.draft_fixed)},
    {"--spec-smart-store", "PATH", GENERATES, "LLAMA_ARG_SPEC_SMART_STORE", NULL, set_text, AT(model.draft_store)},
};

static const flag device_flags[] = {
    {"-dev --device", "NAME", RUNS | SELFTEST, "LLAMA_ARG_DEVICE", "one of `hearth devices`, or none for the CPU",
     set_device, AT(model.device)},
    {"-ngl --gpu-layers --n-gpu-layers", "N", RUNS, "LLAMA_ARG_N_GPU_LAYERS", "layers on the GPU (as many as fit)",
     set_gpu_layers, AT(model.gpu_layers), -2, 99999},
    {"--gpu-mib", "MIB", RUNS, "LLAMA_ARG_GPU_MIB", "the most video memory to use (what is free)",
     set_int, AT(model.gpu_mib), 1, INT_MAX},
    {"--gpu-heartbeat-seconds", "S", SERVE | CHAT, "LLAMA_ARG_GPU_HEARTBEAT_SECONDS", NULL,
     set_float, AT(model.gpu_heartbeat_seconds), 0, 3600},
    {"-t --threads", "N", RUNS | SELFTEST | CONVERT, "LLAMA_ARG_THREADS", "CPU threads",
     set_int, AT(model.threads), -1, MOST_THREADS},
    {"-tb --threads-batch", "N", RUNS, NULL, "CPU threads for prompts",
     set_int, AT(model.prompt_threads), -1, MOST_THREADS},
    {"-c --ctx-size", "N", GENERATES | INFO | BENCH, "LLAMA_ARG_CTX_SIZE", "tokens of context (chosen to fit)",
     set_int, AT(model.context), 0, MOST_TOKENS},
    {"-np --parallel", "N", SERVE | INFO, "LLAMA_ARG_N_PARALLEL", "conversations at once, sharing the context (4)",
     set_int, AT(model.sequences), -1, MOST_SEQUENCES},
    {"-ub --ubatch-size", "N", RUNS, "LLAMA_ARG_UBATCH", "the most tokens in one step",
     set_int, AT(micro_batch_rows), 1, MOST_TOKENS},
    {"-b --batch-size", "N", RUNS, "LLAMA_ARG_BATCH", NULL, set_int, AT(batch_rows), 1, MOST_TOKENS},
    {"-ctk --cache-type-k", CACHE_TYPES, RUNS, "LLAMA_ARG_CACHE_TYPE_K", "how keys are cached (f16)",
     set_choice, AT(model.key_type)},
    {"-ctv --cache-type-v", CACHE_TYPES, RUNS, "LLAMA_ARG_CACHE_TYPE_V", "how values are cached (f16)",
     set_choice, AT(model.value_type)},
    {"-cram --cache-ram", "MIB", GENERATES | INFO, "LLAMA_ARG_CACHE_RAM", "memory for earlier conversations; 0 is none",
     set_limit, AT(model.cache_ram_mib), -1, INT_MAX},
    {"--cache-dir", "PATH", GENERATES, "LLAMA_ARG_CACHE_DIR", NULL, set_text, AT(model.cache_folder)},
    {"--cache-disk", "MIB", GENERATES, "LLAMA_ARG_CACHE_DISK", "disk for them; 0 keeps nothing on disk",
     set_limit, AT(model.cache_disk_mib), -1, INT_MAX},
    {"--no-cache-disk", NULL, GENERATES, "LLAMA_ARG_NO_CACHE_DISK", NULL, set_switch, AT(no_cache_disk)},
    {"--list-devices", NULL, ALL, NULL, NULL, set_switch, AT(list_devices)},
};

static const flag expert_flags[] = {
    {"--expert-l1-mib --expert-cache-mib", "MIB", RUNS, "LLAMA_ARG_EXPERT_L1_MIB", NULL,
     set_budget, AT(model.expert_gpu_mib), 0, INT_MAX},
    {"--expert-l2-mib", "MIB", RUNS, "LLAMA_ARG_EXPERT_L2_MIB", NULL, set_budget, AT(model.expert_ram_mib), 1, INT_MAX},
    {"--expert-misses", "fastest|gpu|cpu|shared", RUNS, "LLAMA_ARG_EXPERT_MISSES", NULL,
     set_choice, AT(model.expert_misses)},
    {"--expert-profile-dir", "PATH", RUNS, "LLAMA_ARG_EXPERT_PROFILE_DIR", NULL, set_text, AT(model.expert_profile_folder)},
    {"-cmoe --cpu-moe", NULL, RUNS, "LLAMA_ARG_CPU_MOE", NULL, set_switch, AT(cpu_moe)},
    {"-ncmoe --n-cpu-moe", "N", RUNS, "LLAMA_ARG_N_CPU_MOE", NULL, set_int, AT(model.cpu_expert_layers), 0, INT_MAX},
    {"-ot --override-tensor", "PATTERN=CPU,...", RUNS, "LLAMA_ARG_OVERRIDE_TENSOR", NULL, add_text, AT(tensor_overrides)},
    {"--moe-cache-mib", "MIB", RUNS, "LLAMA_ARG_MOE_CACHE_MIB", NULL, set_int, AT(model.moe_cache_mib), 0, INT_MAX},
};

static const flag server_flags[] = {
    {"--host", "ADDRESS", SERVE, "LLAMA_ARG_HOST", "where to listen (127.0.0.1)", set_text, AT(serve.host)},
    {"--port", "N", SERVE, "LLAMA_ARG_PORT", "0 takes a free one (8080)", set_int, AT(serve.port), 0, 65535},
    {"--api-key", "KEY,...", SERVE, "LLAMA_API_KEY", "ask clients for one of these", add_texts, AT(serve.keys)},
    {"--api-key-file", "FILE", SERVE, "LLAMA_ARG_API_KEY_FILE", NULL, set_text, AT(serve.key_file)},
    {"--cors-origins", "ORIGIN,...", SERVE, "LLAMA_ARG_CORS_ORIGINS", "other sites whose pages may call the server",
     add_texts, AT(serve.origins)},
    {"--allow-host", "NAME,...", SERVE, NULL, "other names that lead to the server", add_texts, AT(serve.hosts)},
    {"-a --alias", "NAME", SERVE, "LLAMA_ARG_ALIAS", "the model's name in replies", set_text, AT(serve.alias)},
    {"-to --timeout", "SECONDS", SERVE, "LLAMA_ARG_TIMEOUT", NULL, set_int, AT(serve.timeout_seconds), 1, 1000000},
    {"--ssl-key-file", "FILE", SERVE, "LLAMA_ARG_SSL_KEY_FILE", "with --ssl-cert-file, speak TLS",
     set_text, AT(serve.tls_key_file)},
    {"--ssl-cert-file", "FILE", SERVE, "LLAMA_ARG_SSL_CERT_FILE", NULL, set_text, AT(serve.tls_certificate_file)},
    {"--api-prefix", "/PATH", SERVE, "LLAMA_ARG_API_PREFIX", NULL, set_text, AT(serve.prefix)},
    {"--ui", NULL, SERVE, "LLAMA_ARG_UI", NULL, set_switch_off, AT(serve.no_page)},
    {"--webui", NULL, SERVE, "LLAMA_ARG_WEBUI", NULL, set_switch_off, AT(serve.no_page)},
    {"--no-ui", NULL, SERVE, "LLAMA_ARG_NO_UI", NULL, set_switch, AT(serve.no_page)},
    {"--no-webui", NULL, SERVE, "LLAMA_ARG_NO_WEBUI", NULL, set_switch, AT(serve.no_page)},
    {"--slots", NULL, SERVE, "LLAMA_ARG_ENDPOINT_SLOTS", NULL, set_switch_off, AT(serve.no_slots)},
    {"--no-slots", NULL, SERVE, NULL, NULL, set_switch, AT(serve.no_slots)},
    {"--slot-save-path", "PATH", SERVE, "LLAMA_ARG_SLOT_SAVE_PATH", NULL, set_text, AT(serve.slot_folder)},
    {"--models-dir", "PATH", SERVE, "LLAMA_ARG_MODELS_DIR", "in place of -m, load the model that a request names",
     set_text, AT(serve.model_folder)},
    {"--models-max", "N", SERVE, "LLAMA_ARG_MODELS_MAX", NULL, set_int, AT(serve.most_models), 0, INT_MAX},
    {"--models-autoload", NULL, SERVE, "LLAMA_ARG_MODELS_AUTOLOAD", NULL, set_switch_off, AT(serve.no_autoload)},
    {"--no-models-autoload", NULL, SERVE, NULL, NULL, set_switch, AT(serve.no_autoload)},
    {"--sleep-idle-seconds", "N", SERVE, "LLAMA_ARG_SLEEP_IDLE_SECONDS", "free an unused model until the next request",
     set_int, AT(serve.idle_seconds), -1, INT_MAX},
};

static const flag text_flags[] = {
    {"-p --prompt", "TEXT", CHAT, NULL, "answer this and end", set_text, AT(prompt)},
    {"-p --prompt", "TEXT", TOKENIZE | PERPLEXITY, NULL, "the text", set_text, AT(prompt)},
    {"-f --file", "FILE", CHAT | TOKENIZE | PERPLEXITY, NULL, "the same, from a file", set_text, AT(prompt_file)},
    {"-bf --binary-file", "FILE", CHAT | TOKENIZE | PERPLEXITY, NULL, NULL, set_text, AT(binary_file)},
    {"--stdin", NULL, CHAT | TOKENIZE | PERPLEXITY, NULL, "the same, from standard input", set_switch, AT(read_input)},
    {"-e --escape", NULL, CHAT | TOKENIZE, NULL, NULL, set_switch_off, AT(no_escape)},
    {"--no-escape", NULL, CHAT | TOKENIZE, NULL, "leave \\n and the like in -p alone", set_switch, AT(no_escape)},
    {"-sys --system-prompt", "TEXT", CHAT, NULL, "the system message", set_text, AT(system_prompt)},
    {"-sysf --system-prompt-file", "FILE", CHAT, NULL, NULL, set_text, AT(system_file)},
    {"-no-cnv --no-conversation", NULL, CHAT, NULL, "continue the text, with no template",
     set_switch, AT(no_conversation)},
    {"-cnv --conversation", NULL, CHAT, NULL, NULL, set_switch_off, AT(no_conversation)},
    {"--chat-template-file", "FILE", GENERATES, "LLAMA_ARG_CHAT_TEMPLATE_FILE", "a Jinja template in place of the model's",
     set_text, AT(template_file)},
    {"--chat-template", "JINJA", GENERATES, "LLAMA_ARG_CHAT_TEMPLATE", NULL, set_text, AT(model.chat_template)},
    {"--ids", NULL, TOKENIZE, NULL, "print only the ids, as a list", set_switch, AT(tokenize.ids)},
    {"--no-bos", NULL, TOKENIZE, NULL, "add no begin token", set_switch, AT(tokenize.no_begin)},
    {"--no-parse-special", NULL, TOKENIZE, NULL, "treat control tokens' text as plain text",
     set_switch, AT(tokenize.no_parse_special)},
    {"--show-count", NULL, TOKENIZE, NULL, "print the number of tokens too", set_switch, AT(tokenize.show_count)},
};

static const flag test_flags[] = {
    {"-p --n-prompt", "N,...", BENCH, NULL, "read a prompt of this many tokens (512)",
     add_numbers, AT(bench.prompts), 0, MOST_TOKENS},
    {"-n --n-gen", "N,...", BENCH, NULL, "decode this many tokens (128)",
     add_numbers, AT(bench.replies), 0, MOST_TOKENS},
    {"-pg", "P,N", BENCH, NULL, "one and then the other", add_pair, AT(bench.pairs), 0, MOST_TOKENS},
    {"-d --n-depth", "N,...", BENCH, NULL, "tokens already in the context (0)",
     add_numbers, AT(bench.depths), 0, MOST_TOKENS},
    {"-np --parallel", "N,...", BENCH, NULL, "sequences that decode at once (1)",
     add_numbers, AT(bench.sequences), 1, MOST_SEQUENCES},
    {"--n-draft", "N,...", BENCH, NULL, "make each decode step a round of this many drafted tokens (0)",
     add_numbers, AT(bench.drafts), 0, 15},
    {"-r --repetitions", "N", BENCH, NULL, "of each test (5)", set_int, AT(bench.repetitions), 1, 10000},
    {"--tokens", "FILE", BENCH, NULL, "token ids to feed in turn, in place of random ones", set_text, AT(token_file)},
    {"--profile", NULL, BENCH, NULL, "show where each test's time goes", set_switch, AT(bench.profile)},
    {"--no-warmup", NULL, BENCH, NULL, NULL, set_switch, AT(bench.no_warmup)},
    {"--progress", NULL, BENCH, NULL, NULL, set_switch, AT(bench.progress)},

    {"-c --ctx-size", "N", PERPLEXITY, NULL, "tokens in a chunk (512)", set_int, AT(model.context), 1, MOST_TOKENS},
    {"--chunks", "N", PERPLEXITY, NULL, "the most chunks to use (all)", set_int, AT(perplexity.chunks), -1, INT_MAX},
    {"--kl-divergence-base --save-all-logits", "FILE", PERPLEXITY, NULL, "write log-probabilities here, as llama.cpp does",
     set_text, AT(perplexity.base_file)},
    {"--kl-divergence", NULL, PERPLEXITY, NULL, "read that file instead, and compare with it",
     set_switch, AT(perplexity.divergence)},
    {"--tokens", "FILE", PERPLEXITY, NULL, "token ids in place of text; one chunk unless -c is given",
     set_text, AT(token_file)},
    {"--save-logits", "FILE.npy", PERPLEXITY, NULL, "write every token's logits as float32",
     set_text, AT(perplexity.logit_file)},

    {"--filter", "TEXT,...", SELFTEST, NULL, "only the cases whose name contains one", set_text, AT(selftest.filter)},
    {"-s --seed", "N", SELFTEST, NULL, "of the cases' data (1)", set_seed, AT(selftest.seed), 0, UINT32_MAX},
};

static const flag output_flags[] = {
    {"-o --output", "md|json|jsonl", BENCH, NULL, "the format (md)", set_format, AT(format)},
    {"-o --output", "text|json", INFO | DEVICES | PERPLEXITY, NULL, "the format (text)", set_format, AT(format)},
    {"-v --verbose --log-verbose", NULL, ALL, NULL, "say more", set_switch, AT(verbose)},
    {"--log-disable", NULL, ALL, NULL, NULL, set_switch, AT(quiet)},
    {"--log-file", "FILE", ALL, "LLAMA_ARG_LOG_FILE", NULL, set_text, AT(log_file)},
    {"-h --help --usage", NULL, ALL, NULL, NULL, set_switch, AT(help)},
    {"--version", NULL, ALL, NULL, NULL, set_switch, AT(version)},
};
/* clang-format on */

const flag_group *const flag_groups[] = {
    &(const flag_group){"Model", model_flags, COUNT_OF(model_flags)},
    &(const flag_group){"Server", server_flags, COUNT_OF(server_flags)},
    &(const flag_group){"Text", text_flags, COUNT_OF(text_flags)},
    &(const flag_group){"Tests", test_flags, COUNT_OF(test_flags)},
    &(const flag_group){"Device and memory", device_flags, COUNT_OF(device_flags)},
    &(const flag_group){"Experts", expert_flags, COUNT_OF(expert_flags)},
    &reply_flag_group,
    &(const flag_group){"Output", output_flags, COUNT_OF(output_flags)},
    NULL,
};

void flags_set_defaults(settings *s)
{
    *s = (settings){
        .model.size = sizeof s->model,
        .fetch.size = sizeof s->fetch,
        .selftest.seed = 1,
        .bench.repetitions = 5,
        .serve = {.host = "127.0.0.1", .port = 8080, .prefix = "", .timeout_seconds = 600, .most_models = 4},
    };
    reply_flags_set_defaults(&s->reply);
}
