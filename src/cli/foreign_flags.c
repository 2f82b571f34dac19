#include "cli/foreign_flags.h"

#include "base/common.h"
#include "base/environment.h"
#include "base/log.h"
#include "cli/flags.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A name that ends in '=' takes a value. The variable of --some-name is LLAMA_ARG_SOME_NAME; one that is called
 * otherwise is listed among the names. */
typedef struct foreign_family {
    const char *names;
    const char *reason;  /* why the flag is not needed; or, with `neutral`, the thing that is not supported */
    const char *neutral; /* the values that change nothing */
} foreign_family;

static const foreign_family families[] = {
    {"-fa --flash-attn", "attention is always fused"},
    {"--jinja", "chat templates are always Jinja"},
    {"--mmap --no-mmap -mmp --mlock -dio --direct-io --no-direct-io -lm= --load-mode= -lzm= --lazy-mode= --repack -nr "
     "--no-repack --no-host --check-tensors --warmup --no-warmup",
     "Hearth chooses how to load the weights"},
    {"-C= --cpu-mask= -Cr= --cpu-range= --cpu-strict= --prio= --poll= -Cb= --cpu-mask-batch= -Crb= --cpu-range-batch= "
     "--cpu-strict-batch= --prio-batch= --poll-batch= --numa= --threads-http=",
     "Hearth places its own threads"},
    {"--moe-cache-cpu-share=", "Hearth measures the best share; see --expert-misses"},
    {"-ncffn= --n-cpu-ffn= -kvo --kv-offload -nkvo --no-kv-offload --op-offload -nopo --no-op-offload",
     "Hearth places whole layers and routed experts; see -ngl"},
    {"-fit --fit -fitt= --fit-target= -fitc= --fit-ctx=", "Hearth always fits the model; see --gpu-mib"},
    {"-cb --cont-batching -nocb --no-cont-batching -kvu --kv-unified -no-kvu --no-kv-unified -bs --backend-sampling "
     "-sps= --slot-prompt-similarity=",
     "conversations always share steps and one cache"},
    {"--swa-full -dt= --defrag-thold= -ctxcp= --ctx-checkpoints= --swa-checkpoints= -cms= --checkpoint-min-step= "
     "LLAMA_ARG_CHECKPOINT_MIN_SPACING_NT= -cpent= --checkpoint-every-n-tokens= --cache-idle-slots "
     "--no-cache-idle-slots",
     "Hearth manages the cache itself"},
    {"-cd= --ctx-size-draft= -td= --threads-draft= --spec-draft-threads= -tbd= --threads-batch-draft= "
     "--spec-draft-threads-batch= -ctkd= --cache-type-k-draft= --spec-draft-type-k= "
     "LLAMA_ARG_SPEC_DRAFT_CACHE_TYPE_K= -ctvd= --cache-type-v-draft= --spec-draft-type-v= "
     "LLAMA_ARG_SPEC_DRAFT_CACHE_TYPE_V= -Cd= --cpu-mask-draft= --spec-draft-cpu-mask= -Crd= --cpu-range-draft= "
     "--spec-draft-cpu-range= --cpu-strict-draft= --spec-draft-cpu-strict= --prio-draft= --spec-draft-prio= "
     "--poll-draft= --spec-draft-poll= -Cbd= --cpu-mask-batch-draft= --spec-draft-cpu-mask-batch= "
     "--cpu-strict-batch-draft= --spec-draft-cpu-strict-batch= --prio-batch-draft= --spec-draft-prio-batch= "
     "--poll-batch-draft= --spec-draft-poll-batch= -otd= --override-tensor-draft= --spec-draft-override-tensor= "
     "-cmoed --cpu-moe-draft --spec-draft-cpu-moe -ncmoed= --n-cpu-moe-draft= --spec-draft-ncmoe= "
     "--spec-draft-n-cpu-moe= --spec-draft-n-ubatch=",
     "the draft model has the main model's context, threads and cache types"},
    {"--spec-default --spec-ngram-mod-n-min= --spec-ngram-mod-n-max= --spec-ngram-mod-n-match= "
     "--spec-ngram-size-n= --spec-ngram-size-m= --spec-ngram-min-hits= --spec-ngram-simple-size-n= "
     "--spec-ngram-simple-size-m= --spec-ngram-simple-min-hits= --spec-ngram-map-k-size-n= "
     "--spec-ngram-map-k-size-m= --spec-ngram-map-k-min-hits= --spec-ngram-map-k4v-size-n= "
     "--spec-ngram-map-k4v-size-m= --spec-ngram-map-k4v-min-hits= -lcs= --lookup-cache-static= -lcd= "
     "--lookup-cache-dynamic=",
     "drafts from n-grams are on, and tune themselves"},
    {"--draft= --draft-n= --draft-max= --draft-min= --draft-n-min=",
     "it is now --spec-draft-n-max or --spec-draft-n-min"},
    {"--draft-p-split= --spec-draft-p-split= --spec-draft-sampling= --spec-draft-backend-sampling "
     "--no-spec-draft-backend-sampling --spec-synth-len= --spec-synth-rates=",
     "Hearth has one way to draw and verify a draft"},
    {"--log-jsonl --no-log-jsonl --log-colors --log-prefix --no-log-prefix --log-timestamps --no-log-timestamps -lv= "
     "--verbosity= --log-verbosity= --log-prompts-dir= --verbose-prompt --perf --no-perf -oe= --output-err=",
     "the log is plain lines, and never holds a prompt"},
    {"-co --color --simple-io --display-prompt --no-display-prompt --show-timings --no-show-timings -i --interactive "
     "-if --interactive-first -st --single-turn",
     "chat answers -p once, and otherwise asks for lines"},
    {"--metrics LLAMA_ARG_ENDPOINT_METRICS", "/metrics is always served"},
    {"--props LLAMA_ARG_ENDPOINT_PROPS", "POST /props has nothing to change"},
    {"--ui-config= --webui-config= --ui-config-file= --webui-config-file=", "the chat page keeps its own settings"},
    {"--tags=", "models have no tags"},
    {"--models-memory-margin=", "a model that lacks memory unloads others; see --models-max"},
    {"-no-ag --no-agent --no-ui-mcp-proxy --no-webui-mcp-proxy --ui-mcp-proxy-allow-private-urls "
     "--allow-unauthenticated-tools --tools-runtime=",
     "the server runs no tools"},
    {"--cors-methods= --cors-headers= --cors-credentials --no-cors-credentials",
     "an allowed origin may use every method and header"},
    {"--delay=", "tests run back to back"},
    {"-mmdev= --mmproj-device=", "images are encoded on the model's device, or with --no-mmproj-offload on the CPU"},
    {"--mtmd-batch-max-tokens=", "images are encoded one at a time"},
    {"--video-fps= --video-timestamp-interval= --video-ffmpeg-dir=", "Hearth reads no video"},
    {"--media-path= --media-allow-private-urls", "the server takes images only as data URLs"},

    {"--control-vector= --control-vector-scaled= --control-vector-layer-range=", "a control vector", ""},
    {"--audio=", "sound", ""},
    {"-mmu= --mmproj-url=", "this source of projectors (see --mmproj and -hf)", ""},
    {"--tts-lang= --tts-voice=", "speech", ""},
    {"--rerank --reranking", "ranking text", ""},
    {"-embd", "measuring embeddings", ""},
    {"--spm-infill", "putting the suffix first in /infill", ""},
    {"--kv-unified-per-slot=", "a context limit for each conversation", ""},
    {"--no-jinja", "a template that is not Jinja", ""},
    {"--yarn-ext-factor=", "a partial YaRN mix", "-1"},
    {"--reuse-port", "sharing a port", ""},
    {"--path= LLAMA_ARG_STATIC_PATH=", "serving a folder's files", ""},
    {"--connect --connect-code=", "a tunnel to the server", ""},
    {"--models-preset=", "a file of settings for each model", ""},
    {"--tools= -ag --agent --mcp-servers-config= --mcp-servers-json= --ui-mcp-proxy --webui-mcp-proxy",
     "running tools in the server", ""},
    {"-mu= --model-url= -dr= --docker-repo= --shard= --ple= --embd-gemma-default --fim-qwen-1.5b-default "
     "--fim-qwen-3b-default --fim-qwen-7b-default --fim-qwen-7b-spec --fim-qwen-14b-spec --fim-qwen-30b-default "
     "--gpt-oss-20b-default --gpt-oss-120b-default --vision-gemma-4b-default --vision-gemma-12b-default",
     "this source of models (see -m and -hf)", ""},
    {"-cl --cache-list", "listing the downloaded models", ""},
    {"--completion-bash", "printing the script for completion (docs/install.md says where it is)", ""},
    {"--rpc= -rpc=", "llama.cpp's RPC (for several machines, run `mpirun -H a,b,c hearth serve -m FILE`)", ""},
    {"--in-prefix= --in-suffix= --in-prefix-bos -mli --multiline-input", "this way to shape the input", ""},
    {"--ppl-stride= --ppl-output-type=", "strided perplexity", "0"},
    {"--hellaswag --winogrande --multiple-choice", "scoring a benchmark", ""},
    {"--imatrix= --pure --leave-output-tensor --output-tensor-type= --token-embedding-type= --tensor-type=",
     "a custom mix of weight types", ""},
};

typedef struct name_walk {
    size_t family;
    const char *rest;
} name_walk;

/* Goes through every name of every family, from a zeroed walk. */
static bool next_name(name_walk *walk, word *name, foreign_flag *f)
{
    while (!words_next(&walk->rest, " ", name)) {
        if (walk->family == COUNT_OF(families))
            return false;
        walk->rest = families[walk->family++].names;
    }
    *f = (foreign_flag){.family = &families[walk->family - 1], .takes_value = name->text[name->length - 1] == '='};
    name->length -= f->takes_value;
    return true;
}

bool foreign_flag_find(const char *name, foreign_flag *out)
{
    word candidate;
    for (name_walk walk = {0}; next_name(&walk, &candidate, out);)
        if (word_is(candidate, name))
            return true;
    return false;
}

void foreign_flags_suggest(suggestion *s)
{
    word name;
    foreign_flag f;
    for (name_walk walk = {0}; next_name(&walk, &name, &f);)
        if (*name.text == '-')
            suggestion_offer(s, name);
}

static bool is_neutral(foreign_flag f, const char *value)
{
    bool on;
    if (!f.takes_value)
        return value && parse_truth(value, &on) && !on;
    char *end, plain[32];
    snprintf(plain, sizeof plain, "%g", strtod(value, &end)); /* 0.00 is 0 */
    return !*value || words_find(f.family->neutral, *end ? value : plain) >= 0;
}

bool foreign_flag_judge(foreign_flag f, const char *name, const char *value, error *err)
{
    if (!f.family->neutral) {
        log_line(LOG_NOTICE, "%s has no effect: %s", name, f.family->reason);
        return true;
    }
    return is_neutral(f, value) || FAIL(err, HEARTH_UNSUPPORTED, "%s: %s is not supported", name, f.family->reason);
}

bool foreign_flags_judge_variables(error *err)
{
    word name;
    foreign_flag f;
    for (name_walk walk = {0}; next_name(&walk, &name, &f);) {
        size_t dashes = strspn(name.text, "-");
        if (dashes == 1)
            continue;
        char variable[64];
        snprintf(variable, sizeof variable, "%s%.*s", dashes ? "LLAMA_ARG_" : "", (int)(name.length - dashes),
                 name.text + dashes);
        for (char *c = variable; *c; c++)
            *c = (char)(*c == '-' ? '_' : toupper(*c));
        const char *value = environment_get(variable);
        if (value && *value && !foreign_flag_judge(f, variable, value, err))
            return false;
    }
    return true;
}
