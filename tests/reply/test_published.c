/* The published chat templates that llama.cpp collects. Skipped unless LLAMA_CPP_SOURCE names its source tree. */
#include "reply/round_trip.h"

#include "base/file.h"

#include <stdlib.h>

#define THINKING "{`enable_thinking`:true}"
#define DEEPSEEK_END "<｜end▁of▁sentence｜>"

enum { NO_REASONING = WITH_TEXT | WITH_TWO_CALLS };

static const round_trip trips[] = {
    {"Qwen-Qwen2.5-7B-Instruct", NO_REASONING},
    {"Qwen-Qwen3-0.6B", WITH_ALL},
    {"Qwen3-Coder", NO_REASONING},
    {"Qwen3.5-4B", WITH_ALL},
    {"NousResearch-Hermes-2-Pro-Llama-3-8B-tool_use", WITH_TWO_CALLS},
    {"NousResearch-Hermes-3-Llama-3.1-8B-tool_use", WITH_TWO_CALLS},
    {"HuggingFaceTB-SmolLM3-3B", NO_REASONING},
    {"meta-llama-Llama-3.1-8B-Instruct", 0, "<|eot_id|>"},
    {"meta-llama-Llama-3.2-3B-Instruct", 0, "<|eot_id|>"},
    {"meta-llama-Llama-3.3-70B-Instruct", 0, "<|eot_id|>"},
    {"mistralai-Mistral-Nemo-Instruct-2407", WITH_TWO_CALLS},
    {"Mistral-Small-3.2-24B-Instruct-2506", WITH_TWO_CALLS},
    {"mistralai-Ministral-3-14B-Reasoning-2512", WITH_ALL},
    {"unsloth-mistral-Devstral-Small-2507", NO_REASONING},
    {"google-gemma-2-2b-it", NO_REASONING, "<end_of_turn>"},
    {"google-gemma-4-31B-it", WITH_REASONING | WITH_TWO_CALLS, "<|tool_response>", THINKING},
    {"LFM2-8B-A1B", NO_REASONING},
    {"LFM2.5-Instruct", NO_REASONING},
    {"LFM2.5-8B-A1B", WITH_ALL},
    {"microsoft-Phi-3.5-mini-instruct", NO_REASONING, "<|end|>"},
    {"ibm-granite-granite-3.3-2B-Instruct", NO_REASONING, "<|end_of_text|>"},
    {"ibm-granite-granite-4.0", NO_REASONING, "<|end_of_text|>"},
    {"ibm-granite-granite-4.1", NO_REASONING, "<|end_of_text|>"},
    {"GLM-4.6", WITH_ALL, "<|observation|>"},
    {"GLM-4.7-Flash", NO_REASONING, "<|observation|>", "{`enable_thinking`:false}"},
    {"deepseek-ai-DeepSeek-V3.1", NO_REASONING, DEEPSEEK_END},
    {"deepseek-ai-DeepSeek-V4", NO_REASONING, DEEPSEEK_END},
    {"deepseek-ai-DeepSeek-V4", WITH_ALL, DEEPSEEK_END, THINKING},
    {"deepseek-ai-DeepSeek-V4-Flash-0731", WITH_ALL, DEEPSEEK_END, THINKING},
    {"openai-gpt-oss-120b", WITH_REASONING, "<|call|>"},
    {"NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", NO_REASONING, NULL, "{`enable_thinking`:false}"},
    {"StepFun3.5-Flash", WITH_ALL},
};

static talk *open_published(const char *name)
{
    const char *root = getenv("LLAMA_CPP_SOURCE");
    if (!root)
        skip();
    bytes path = {0}, text = {0};
    bytes_format(&path, "%s/models/templates/%s.jinja", root, name);
    error err;
    if (!file_read_text(path.data, 1 << 20, &text, &err))
        fail_msg("%s", err.message);
    talk *t = talk_open(text.data);
    bytes_free(&path);
    bytes_free(&text);
    return t;
}

static void a_rendered_message_is_read_back(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(trips); i++) {
        talk *t = open_published(trips[i].template);
        check_round_trips(t, &trips[i]);
        talk_close(t);
    }
}

/* Its templates render no turn as the model writes it, since they leave out the reasoning that their prompts open. */
static void deepseek_r1_is_told_of_its_tools(void **state)
{
    (void)state;
    static const char *const names[] = {"deepseek-ai-DeepSeek-R1-Distill-Llama-8B",
                                        "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B"};
    static const char call[] =
        "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>write_all\n```json\n{}\n```"
        "<｜tool▁call▁end｜><｜tool▁calls▁end｜>";
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        talk *t = open_published(names[i]);
        talk_prompt(t, (hearth_chat){.tools = talk_tools, .variables = THINKING});
        assert_contains(t->prompt->text, "Does write_all");
        assert_true(t->prompt->rules->reasoning_is_open && talk_allows(t, call));
        bytes reply = {0};
        bytes_format(&reply, "Hm\n</think>\n\n%s", call);
        assert_string_equal(talk_read(t, reply.data), "«R»Hm«C»write_all«A»{}");
        bytes_free(&reply);
        talk_close(t);
    }
}

/* Its template closes the turn after the results if the calls came with text. */
static void gemma_4_always_opens_the_reply(void **state)
{
    (void)state;
    talk *t = open_published("google-gemma-4-31B-it");
    hearth_chat chat = {.messages = "[" ASK ",{`role`:`assistant`,`content`:`So`,`tool_calls`:[" CALL(
                            "c", "f", "{}") "]}," RESULT("c", "r") "]"};
    assert_string_equal(strstr(talk_prompt(t, chat)->text, "So"), "So<turn|>\n<|turn>model\n");
    chat.no_generation_prompt = true;
    assert_string_equal(strstr(talk_prompt(t, chat)->text, "So"), "So<turn|>\n");
    talk_close(t);
}

static void no_history_ends_a_conversation_for_good(void **state)
{
    (void)state;
    static const char *const histories[] = {
        "[" ASK ",{`role`:`assistant`,`tool_calls`:[" CALL("c", "write", "`{\\`path\\`:\\`a.c`") "," CALL(
            "d", "gone", "``") "]}," RESULT("c", "") "," RESULT("d", "Last") "]",
        "[" ASK "," SAY("assistant", "") "," SAY("user", "Last") "]",
        "[" ASK ",{`role`:`assistant`,`reasoning_content`:`<|channel|>final<|message|>`}," SAY("user", "Last") "]",
        "[" ASK "," SAY("assistant", "<|channel|>analysis<|message|>Hm<|end|>So") "," SAY("user", "Last") "]",
        "[" SAY("system", "a") "," SAY("system", "b") "," SAY("user", "Last") "]",
        "[" ASK "," RESULT("c", "Last") "]",
    };
    static const char *const tools[] = {
        talk_tools,
        "[{`type`:`function`,`function`:{`name`:`write`}}]",
        "[" TOOL(
            "write",
            "{`properties`:{`a`:{`anyOf`:[{`type`:`array`}]},`b`:true,`c`:{`type`:[`array`,`null`],`items`:[]}}}") "]",
    };
    for (size_t i = 0; i < COUNT_OF(trips); i++) {
        talk *t = open_published(trips[i].template);
        for (size_t k = 0; k < COUNT_OF(histories) * COUNT_OF(tools); k++) {
            hearth_chat chat = {.messages = histories[k / COUNT_OF(tools)], .tools = tools[k % COUNT_OF(tools)]};
            if (!talk_try(t, chat))
                fail_msg("%s, case %zu: %s", trips[i].template, k, t->err.message);
            if (!strstr(t->prompt->text, "write") || (k / COUNT_OF(tools) < 5 && !strstr(t->prompt->text, "Last")))
                fail_msg("%s, case %zu: %s", trips[i].template, k, t->prompt->text);
        }
        talk_close(t);
    }
}

/* Given calls, these templates go through the whole conversation for each. A template's steps are limited in proportion
 * to its input, so this fails if that takes quadratic time. */
static void ten_thousand_messages(void **state)
{
    (void)state;
    static const char *const names[] = {"openai-gpt-oss-120b", "CohereForAI-c4ai-command-r7b-12-2024-tool_use",
                                        "Cohere2MoE", "deepseek-ai-DeepSeek-V3.2", "upstage-Solar-Open-100B"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        talk *t = open_published(names[i]);
        bytes messages = {0};
        bytes_append_text(&messages, "[" ASK);
        for (int k = 0; k < 5000; k++)
            bytes_format(
                &messages,
                ",{`role`:`assistant`,`tool_calls`:[" CALL("c%d", "write_all", "{}") "]}," RESULT("c%d", "r%d"), k, k,
                k);
        bytes_append_text(&messages, "]");
        assert_contains(talk_prompt(t, (hearth_chat){.messages = messages.data, .tools = talk_tools})->text, "r4999");
        bytes_free(&messages);
        talk_close(t);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_rendered_message_is_read_back), cmocka_unit_test(deepseek_r1_is_told_of_its_tools),
        cmocka_unit_test(gemma_4_always_opens_the_reply),  cmocka_unit_test(no_history_ends_a_conversation_for_good),
        cmocka_unit_test(ten_thousand_messages),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
