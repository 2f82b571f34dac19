"""Conversations that reach the branches of published chat templates."""


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def call(number, name, arguments):
    return {"id": f"call0000{number}", "type": "function", "function": {"name": name, "arguments": arguments}}


def result(number, name, content):
    return say("tool", content, tool_call_id=f"call0000{number}", name=name)


def tool(name, description, properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def in_parts(messages):
    return [m | {"content": [{"type": "text", "text": m["content"]}]} for m in messages]


CITY = {"type": "string", "description": 'A city, such as "Zürich" or <東京>'}
SIMPLE_TOOLS = [tool("weather", "Today's weather & wind", {"city": CITY})]
TOOLS = [
    *SIMPLE_TOOLS,
    tool("now", "The time", {}),
    tool(
        "edit",
        "Changes a file.\nUse with care.",
        {
            "path": {"type": "string", "description": "Where", "pattern": "\\S+", "maxLength": 2000},
            "mode": {"type": "string", "description": "How", "enum": ["add", "drop"], "default": "add"},
            "ratio": {"type": "number", "description": "How much", "minimum": 1e-7, "default": 7.6},
            "force": {"type": "boolean", "description": "Whether", "default": False, "nullable": True},
            "lines": {"type": "array", "description": "Which", "items": {"type": "integer"}},
            "edits": {
                "type": "array",
                "description": "What",
                "items": {"type": "object", "properties": {"old": CITY}, "required": ["old"]},
            },
            "place": {
                "type": "object",
                "description": "Near",
                "properties": {"city": CITY},
                "additionalProperties": False,
            },
        },
    ),
]
UNIONS = [
    tool(
        "pick",
        "Chooses",
        {
            "a": {"type": ["string", "null"], "description": "One"},
            "b": {"oneOf": [CITY, {"type": "integer"}]},
            "c": {"anyOf": [CITY, {"$ref": "#/$defs/c"}]},
            "d": {"type": "array"},
        },
    )
]

SYSTEM = say("system", "Be brief. Don't guess.\n")
USER = say("user", '  What\'s the weather in Zürich? 🌦\n\n<b>"now"</b>\u00a0')
ANSWER = say("assistant", "\nSunny, 21 °C. ")
AGAIN = say("user", "And tomorrow?")
WEATHER = call(1, "weather", {"city": "Zürich"})
EDIT = call(2, "edit", {"path": "a'b\".c", "ratio": 0.1, "force": True, "lines": [1, -2], "place": {"city": None}})
CALLING = say("assistant", "", tool_calls=[WEATHER])
RESULT = result(1, "weather", '{"sky": "clear"}')
REASONING = {"reasoning_content": "\nLook it up.\n", "thinking": "Look it up.", "reasoning": "Look it up."}

CONVERSATIONS = [
    [USER],
    [SYSTEM, USER],
    [USER, ANSWER],
    [SYSTEM, USER, ANSWER, AGAIN],
    in_parts([SYSTEM, USER, ANSWER, AGAIN]),
    [say("developer", "Be brief."), USER],
    [SYSTEM, SYSTEM, USER, ANSWER, SYSTEM, AGAIN],
    [USER, ANSWER | REASONING, AGAIN, ANSWER | REASONING],
    [USER, say("assistant", "<think>\nHm.\n</think>\n\nSunny."), AGAIN],
    [USER, CALLING],
    [SYSTEM, USER, CALLING, RESULT],
    [USER, CALLING | {"content": None}, RESULT, ANSWER, AGAIN],
    [USER, CALLING | REASONING, RESULT, ANSWER | REASONING],
    [USER, CALLING | {"tool_calls": [call(1, "weather", '{"city": "Zürich"}')]}, RESULT],
    [USER, say("assistant", "Both.", tool_calls=[WEATHER, EDIT]), RESULT, result(2, "edit", "Done."), ANSWER, AGAIN],
    [USER, say("assistant", "", tool_calls=[EDIT]), *in_parts([result(2, "edit", "Done.")])],
]
SETTINGS = [
    {"add_generation_prompt": True, "tools": None},
    {"add_generation_prompt": False, "enable_thinking": True, "thinking": True},
    {"add_generation_prompt": True, "tools": SIMPLE_TOOLS, "enable_thinking": False},
    {"add_generation_prompt": True, "tools": TOOLS, "enable_thinking": True, "reasoning_effort": "high"},
    {"add_generation_prompt": False, "tools": UNIONS},
]
REQUESTS = [
    {"messages": messages, "bos_token": "<s>", "eos_token": "</s>", **settings}
    for messages in CONVERSATIONS
    for settings in SETTINGS
]
