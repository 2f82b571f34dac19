#include "reply/formats.h"

#include "base/common.h"

#define JSON_HEAD(key) "{" ANY_SPACE "\"name\": \"" TOOL_NAME "\", \"" key "\": "
#define JSON_TAIL ANY_SPACE "}"
#define JSON_LIST(start, end)                                                                                          \
    .open = start ANY_SPACE "[" ANY_SPACE, .head = JSON_HEAD("arguments"), .between = ", ",                            \
    .close = ANY_SPACE "]" end, .triggers = {start}

#define DEEPSEEK_CALLS                                                                                                 \
    .open = "<｜tool▁calls▁begin｜>" ANY_SPACE, .close = ANY_SPACE "<｜tool▁calls▁end｜>",                             \
    .triggers = {"<｜tool▁calls▁begin｜>"}

#define CHANNEL_NAME EITHER("commentary", "analysis")
#define CHANNEL "<|channel|>" CHANNEL_NAME
#define JSON_MESSAGE(how) how(EITHER(ONE_SPACE, " <|constrain|>" ANY_SPACE) "json") "<|message|>"

static const call_format call_formats[] = {
    /* Hermes, Qwen2.5, Qwen3, Granite 4, SmolLM3 */
    {"",
     "<tool_call>\n" JSON_HEAD("arguments"),
     JSON_TAIL "\n</tool_call>",
     "\n",
     "",
     {"<tool_call>"},
     .sign = "<tool_call>"},

    /* Qwen3-Coder, Qwen3.5 */
    {"",
     "<tool_call>\n<function=" TOOL_NAME ">",
     "\n</tool_call>",
     "\n",
     "",
     {"<tool_call>"},
     NOTATION_TAGS,
     .key = "\n<parameter=" KEY_NAME ">",
     .last_tag = "\n</function>",
     .value_start = "\n",
     .value_end = "\n</parameter>"},

    /* GLM-4.5 to 4.7 */
    {"",
     "<tool_call>" TOOL_NAME,
     "",
     "\n",
     "",
     {"<tool_call>"},
     NOTATION_TAGS,
     .key = "\n<arg_key>" KEY_NAME "</arg_key>\n<arg_value>",
     .last_tag = "\n</tool_call>",
     .value_start = "",
     .value_end = "</arg_value>"},

    /* Gemma 4 */
    {"", "<|tool_call>call:" TOOL_NAME, "<tool_call|>", ANY_SPACE, "", {"<|tool_call>"}, NOTATION_GEMMA},

    /* LFM2 */
    {"<|tool_call_start|>[",
     TOOL_NAME,
     "",
     ", ",
     "]<|tool_call_end|>",
     {"<|tool_call_start|>"},
     NOTATION_PYTHON,
     .sign = "List of tools: "},

    /* Mistral Nemo */
    {JSON_LIST("[TOOL_CALLS]", ""), .tail = RARELY(", \"id\": \"" CALL_ID "\"") JSON_TAIL},

    /* Mistral Small 3.2, Ministral 3, Devstral */
    {"", "[TOOL_CALLS]" TOOL_NAME EITHER("[ARGS]", "[CALL_ID]" CALL_ID "[ARGS]"), "", "", "", {"[TOOL_CALLS]"}},

    /* Phi-4-mini */
    {JSON_LIST("<|tool_call|>", USUALLY("<|/tool_call|>")), .tail = JSON_TAIL, .sign = "<|/tool|>",
     .tools_in_system = true},

    /* Granite 3 */
    {JSON_LIST("<|tool_call|>", ""), .tail = JSON_TAIL, .sign = "<|tool_call|>"},

    /* Nemotron Nano 2 */
    {JSON_LIST("<TOOLCALL>", "</TOOLCALL>"), .tail = JSON_TAIL},

    /* DeepSeek V3 and R1 */
    {DEEPSEEK_CALLS, .head = "<｜tool▁call▁begin｜>function<｜tool▁sep｜>" TOOL_NAME "\n```json\n",
     .tail = "\n```<｜tool▁call▁end｜>", .between = "\n"},

    /* DeepSeek V3.1 */
    {DEEPSEEK_CALLS, .head = "<｜tool▁call▁begin｜>" TOOL_NAME "<｜tool▁sep｜>", .tail = "<｜tool▁call▁end｜>",
     .between = ANY_SPACE},

    /* gpt-oss, which names the channel before or after the tool */
    {"",
     RARELY(CHANNEL " ") "to=functions." TOOL_NAME USUALLY(CHANNEL) JSON_MESSAGE(USUALLY),
     "",
     "",
     "",
     {"to=functions."},
     .is_single = true},

    /* Llama 3. A call has no tag, so only a tool's name tells it from other JSON. */
    {"",
     "{" ANY_SPACE RARELY("\"type\": \"function\", ") "\"name\": \"" TOOL_NAME "\", \"parameters\": ",
     JSON_TAIL,
     "",
     "",
     {"{\"name\": \"" TOOL_NAME "\"", "{\"name\":\"" TOOL_NAME "\"",
      "{\"type\": \"function\", \"name\": \"" TOOL_NAME "\""},
     .is_single = true},
};

static const reasoning_format reasoning_formats[] = {
    {"<think>", "</think>", "", ""},
    {"[THINK]", "[/THINK]", "", ""},
    {"<|channel>thought", "<channel|>", "", ""},
    {"<|channel|>analysis<|message|>", "<|end|>", "<|start|>assistant", "<|channel|>final" JSON_MESSAGE(RARELY),
     EITHER(EITHER("<|end|>", "<|start|>assistant"), "<|channel|>" EITHER("final", CHANNEL_NAME) JSON_MESSAGE(RARELY))},
};

const call_format *call_format_at(size_t index)
{
    return index < COUNT_OF(call_formats) ? &call_formats[index] : NULL;
}

const reasoning_format *reasoning_format_at(size_t index)
{
    return index < COUNT_OF(reasoning_formats) ? &reasoning_formats[index] : NULL;
}
