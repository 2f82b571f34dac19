/* Small chat templates, one for each kind of reply. */
#pragma once

/* `reply` renders the assistant's message `m`, and `opening` ends the prompt. */
#define TEMPLATE(reply, opening)                                                                                       \
    "{{ tools | tojson if tools }}{% for m in messages %}<|im_start|>{{ m.role }}:"                                    \
    "{% if m.role == 'assistant' %}" reply "{% elif m.role == 'tool' %}<tool_response>{{ m.content }}</tool_response>" \
    "{% else %}{{ m.content }}{% endif %}<|im_end|>{% endfor %}"                                                       \
    "{% if add_generation_prompt %}<|im_start|>assistant:" opening "{% endif %}"

/* `call` renders `name` and `arguments`. */
#define EACH_CALL(call)                                                                                                \
    "{% for c in m.tool_calls %}{% set name, arguments = c.function.name, c.function.arguments %}" call "{% endfor %}"
#define CALL_LIST(start, call, between, end)                                                                           \
    "{{ m.content }}" EACH_CALL("{{ '" start "' if loop.first else '" between "' }}" call "{{ '" end                   \
                                "' if loop.last }}")

#define THINK "<think>{{ '\\n' + m.reasoning_content | default('') + '\\n' }}</think>{{ '\\n\\n' }}"
#define JSON_CALL(key) "{{ {'name': name, '" key "': arguments} | tojson }}"
#define TAGGED(start, middle, end)                                                                                     \
    "{% for k, v in arguments | items %}{{ '" start "' + k + '" middle "' }}{{ v if v is string else v | tojson }}"    \
    "{{ '" end "' }}{% endfor %}"

#define HERMES_CALLS                                                                                                   \
    "{{ m.content }}" EACH_CALL("{{ '\\n' if m.content or not loop.first }}{{ '<tool_call>\\n' }}" JSON_CALL(          \
        "arguments") "{{ '\\n</tool_call>' }}")
#define HERMES TEMPLATE(THINK HERMES_CALLS, "{{ '<think>\\n\\n</think>\\n\\n' if enable_thinking is false }}")
#define PLAIN_HERMES TEMPLATE(HERMES_CALLS, "")

#define XML                                                                                                            \
    TEMPLATE(THINK "{{ m.content }}" EACH_CALL(                                                                        \
                 "{{ '\\n' if not loop.first else '\\n\\n' if m.content }}"                                            \
                 "{{ '<tool_call>\\n<function=' + name + '>\\n' }}" TAGGED(                                            \
                     "<parameter=", ">\\n", "\\n</parameter>\\n") "{{ '</function>\\n</tool_call>' }}"),               \
             "{{ '<think>\\n' }}")

#define GLM                                                                                                            \
    TEMPLATE("<think>{{ m.reasoning_content }}</think>{{ m.content }}" EACH_CALL(                                      \
                 "<tool_call>{{ name }}" TAGGED("<arg_key>", "</arg_key><arg_value>", "</arg_value>") "</tool_call>"), \
             "")

#define GEMMA                                                                                                          \
    "{% macro show(v) %}{% if v is string %}<|\"|>{{ v }}<|\"|>{% elif v is mapping %}{{ '{' }}"                       \
    "{% for k, x in v | items %}{{ k }}:{{ show(x) }}{{ ',' if not loop.last }}{% endfor %}}"                          \
    "{% elif v is sequence %}[{% for x in v %}{{ show(x) }}{{ ',' if not loop.last }}{% endfor %}]"                    \
    "{% else %}{{ v | tojson }}{% endif %}{% endmacro %}" TEMPLATE(                                                    \
        "<|channel>thought{{ '\\n' ~ m.reasoning_content ~ '\\n' }}<channel|>{{ m.content }}" EACH_CALL(               \
            "<|tool_call>call:{{ name }}{{ show(arguments) }}<tool_call|>"),                                           \
        "")

#define PYTHON                                                                                                         \
    TEMPLATE(CALL_LIST("<|tool_call_start|>[",                                                                         \
                       "{{ name }}({% for k, v in arguments | items %}{{ k }}="                                        \
                       "{{ ([v] | string)[1:-1] }}{{ ', ' if not loop.last }}{% endfor %})",                           \
                       ", ", "]<|tool_call_end|>"),                                                                    \
             "")

#define MISTRAL                                                                                                        \
    TEMPLATE("{% for p in ([{'text': m.content}] if m.content is string else m.content) %}"                            \
             "{{ '[THINK]' + p.thinking + '[/THINK]' if p.thinking else p.text }}{% endfor %}" EACH_CALL(              \
                 "[TOOL_CALLS]{{ name }}[ARGS]{{ arguments | tojson }}"),                                              \
             "")

#define NEMO                                                                                                           \
    TEMPLATE(                                                                                                          \
        CALL_LIST("[TOOL_CALLS][", "{{ {'name': name, 'arguments': arguments, 'id': c.id} | tojson }}", ", ", "]"),    \
        "")

#define DEEPSEEK(call, between)                                                                                        \
    TEMPLATE(CALL_LIST("<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>" call "<｜tool▁call▁end｜>", between,          \
                       "<｜tool▁calls▁end｜>"),                                                                        \
             "")
#define DEEPSEEK_R1                                                                                                    \
    DEEPSEEK("function<｜tool▁sep｜>{{ name + '\\n```json\\n' + arguments | tojson + '\\n```' }}", "\\n")
#define DEEPSEEK_V31 DEEPSEEK("{{ name }}<｜tool▁sep｜>{{ arguments | tojson }}", "")

#define DSML                                                                                                           \
    TEMPLATE(CALL_LIST("<｜DSML｜tool_calls>\\n",                                                                      \
                       "<｜DSML｜invoke name=\"{{ name }}\">{% for k, v in arguments | items %}{{ '\\n' }}"          \
                       "<｜DSML｜parameter name=\"{{ k }}\" string=\"{{ (v is string) | tojson }}\">"                \
                       "{{ v if v is string else v | tojson }}</｜DSML｜parameter>{% endfor %}"                      \
                       "{{ '\\n' }}</｜DSML｜invoke>",                                                                 \
                       "\\n", "\\n</｜DSML｜tool_calls>"),                                                             \
             "")

#define LLAMA                                                                                                          \
    TEMPLATE("{{ m.content }}" EACH_CALL("{{ raise_exception('one call') if loop.index0 }}" JSON_CALL("parameters")),  \
             "")

#define HARMONY                                                                                                        \
    TEMPLATE("{{ raise_exception('both') if m.thinking and m.content and m.tool_calls }}"                              \
             "{% if m.thinking %}<|channel|>analysis<|message|>{{ m.thinking }}<|end|><|start|>assistant{% endif %}"   \
             "{% if not m.tool_calls %}<|channel|>final<|message|>{{ m.content }}{% endif %}" EACH_CALL(               \
                 "{% if loop.first %} to=functions.{{ name }}<|channel|>commentary json<|message|>"                    \
                 "{{ arguments | tojson }}{% endif %}"),                                                               \
             "")

/* These ask for calls, but do not render earlier ones. */
#define GRANITE "{# <|tool_call|> #}" TEMPLATE("{{ m.content }}", "")
#define OLD_LFM "List of tools: " TEMPLATE("{{ m.content }}", "")
#define PHI                                                                                                            \
    "{% for m in messages %}<|im_start|>{{ m.role }}:{{ m.content }}{{ '<|tool|>' + m.tools + '<|/tool|>' if m.tools " \
    "}}"                                                                                                               \
    "<|im_end|>{% endfor %}{{ '<|im_start|>assistant:' if add_generation_prompt }}"
