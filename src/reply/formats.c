#include "reply/formats.h"

#include "base/common.h"

/* Calls that follow each other with nothing around them. */
#define UNLISTED(separator) .open = "", .between = (separator), .close = ""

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
    {UNLISTED("\n"), .head = "<tool_call>\n" JSON_HEAD("arguments"), .tail = JSON_TAIL "\n</tool_call>",
     .triggers = {"<tool_call>"}, .sign = "<tool_call>"},

    /* Qwen3-Coder and Qwen3.5. A call is taken even without its first tag. */
    {UNLISTED("\n"), .head = USUALLY("<tool_call>\n") "<function=" TOOL_NAME ">", .tail = "\n</tool_call>",
     .triggers = {"<tool_call>", "<function=" TOOL_NAME ">"}, .notation = NOTATION_TAGS,
     .key = "\n<parameter=" KEY_NAME ">", .last_tag = "\n</function>", .value_start = "\n",
     .value_end = "\n</parameter>"},

    /* GLM-4.5 to 5.3 */
    {UNLISTED("\n"), .head = "<tool_call>" TOOL_NAME, .tail = "", .triggers = {"<tool_call>"},
     .notation = NOTATION_TAGS, .key = "\n<arg_key>" KEY_NAME "</arg_key>\n<arg_value>", .last_tag = "\n</tool_call>",
     .value_start = "", .value_end = "</arg_value>"},

    /* Gemma 4 */
    {UNLISTED(ANY_SPACE), .head = "<|tool_call>call:" TOOL_NAME, .tail = "<tool_call|>", .triggers = {"<|tool_call>"},
     .notation = NOTATION_GEMMA},

    /* LFM2 */
    {.open = "<|tool_call_start|>[",
     .head = TOOL_NAME,
     .tail = "",
     .between = ", ",
     .close = "]<|tool_call_end|>",
     .triggers = {"<|tool_call_start|>"},
     .notation = NOTATION_PYTHON,
     .sign = "List of tools: "},

    /* Mistral Nemo */
    {JSON_LIST("[TOOL_CALLS]", ""), .tail = RARELY(", \"id\": \"" CALL_ID "\"") JSON_TAIL},

    /* Mistral Small 3.2, Ministral 3, Devstral */
    {UNLISTED(""), .head = "[TOOL_CALLS]" TOOL_NAME EITHER("[ARGS]", "[CALL_ID]" CALL_ID "[ARGS]"), .tail = "",
     .triggers = {"[TOOL_CALLS]"}},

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

    /* DeepSeek V4 */
    {.open = "<｜DSML｜tool_calls>\n",
     .head = "<｜DSML｜invoke" ONE_SPACE "name=\"" TOOL_NAME "\">",
     .tail = "",
     .between = "\n",
     .close = "\n</｜DSML｜tool_calls>",
     .triggers = {"<｜DSML｜tool_calls>"},
     .notation = NOTATION_TAGS,
     .key = "\n<｜DSML｜parameter" ONE_SPACE "name=\"" KEY_NAME "\"" ONE_SPACE "string=\"",
     .last_tag = "\n</｜DSML｜invoke>",
     .value_start = "false\">",
     .value_end = "</｜DSML｜parameter>",
     .string_start = "true\">"},

    /* gpt-oss, which names the channel before or after the tool */
    {UNLISTED(""), .head = RARELY(CHANNEL " ") "to=functions." TOOL_NAME USUALLY(CHANNEL) JSON_MESSAGE(USUALLY),
     .tail = "", .triggers = {"to=functions."}, .is_single = true},

    /* Llama 3. A call has no tag, so only a tool's name tells it from other JSON. */
    {UNLISTED(""),
     .head = "{" ANY_SPACE RARELY("\"type\": \"function\", ") "\"name\": \"" TOOL_NAME "\", \"parameters\": ",
     .tail = JSON_TAIL,
     .triggers = {"{\"name\": \"" TOOL_NAME "\"", "{\"name\":\"" TOOL_NAME "\"",
                  "{\"type\": \"function\", \"name\": \"" TOOL_NAME "\""},
     .is_single = true},
};

/* Small models that are only told of the tags often leave them out. */
const call_format taught_call_format = {
    UNLISTED("\n"),
    .head = USUALLY("<tool_call>\n") JSON_HEAD("arguments"),
    .tail = JSON_TAIL USUALLY("\n</tool_call>"),
    .triggers = {"<tool_call>", "{\"name\": \"" TOOL_NAME "\""},
};

static const reasoning_format reasoning_formats[] = {
    {"<think>", "</think>", "", ""},
    {"[THINK]", "[/THINK]", "", ""},
    {"<|channel>thought", "<channel|>", "", "", .turn_end = "<turn|>", .turn_start = "<|turn>model\n"},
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
