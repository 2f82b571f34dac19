"""The flags that set the defaults of requests."""

import json

import pytest
from support.clients import CHAT, HELLO, MESSAGES, say, text_of


def test_flags_set_the_defaults_of_requests(start, tmp_path):
    template = tmp_path / "t.jinja"
    template.write_text("{{ a }} {{ b }} {{ enable_thinking }} {{ messages | length }}")
    flags = ["--chat-template-file", template, "--chat-template-kwargs", '{"a": 1, "b": 2}', "-rea", "off"]
    flags += ["-r", ""]  # which no reply meets
    with start(*flags, "-n", 3, "-l", "65+100", "--no-prefill-assistant", env={"LLAMA_ARG_TOP_K": "7"}) as server:
        assert server.json(MESSAGES, {"messages": HELLO})["stop_reason"] == "max_tokens"
        messages = [*HELLO, {"role": "assistant", "content": "hi"}]
        request = {"messages": messages, "chat_template_kwargs": {"b": 3}}
        assert server.json("/apply-template", request) == {"prompt": "1 3 False 2"}
        reply = server.json("/completion", {"prompt": "x"})
        assert (reply["content"], reply["generation_settings"]["top_k"]) == ("AAA", 7)
        assert reply["model"] == "tiny-llama.gguf"


def test_each_sampler_flag_sets_its_field(start):
    numbers = {
        "--dry-multiplier": "dry_multiplier",
        "--dry-base": "dry_base",
        "--dry-allowed-length": "dry_allowed_length",
        "--dry-penalty-last-n": "dry_penalty_last_n",
        "--top-nsigma": "top_n_sigma",
        "--dynatemp-range": "dynatemp_range",
        "--dynatemp-exp": "dynatemp_exponent",
        "--mirostat-lr": "mirostat_eta",
        "--mirostat-ent": "mirostat_tau",
        "--keep": "n_keep",
    }
    given = {flag: (field, 11 + place) for place, (flag, field) in enumerate(numbers.items())}
    shares = ["xtc_probability", "xtc_threshold", "adaptive_target", "adaptive_decay"]
    given |= {"--" + field.replace("_", "-"): (field, (place + 2) / 8) for place, field in enumerate(shares)}
    given["--mirostat"] = ("mirostat", 2)
    flags = [word for flag, (_, value) in given.items() for word in (flag, value)]
    flags += ["--sampler-seq", "tka", "--dry-sequence-breaker", "\\n", "--dry-sequence-breaker", "."]
    with start(*flags, env={"LLAMA_ARG_THINK": "none"}) as server:
        settings = server.json("/props")["default_generation_settings"]["params"]
    expected = dict(given.values()) | {"reasoning_format": "none", "dry_sequence_breakers": ["\n", "."]}
    expected["samplers"] = ["temperature", "top_k", "adaptive_p"]
    assert {field: settings[field] for field in expected} == expected


def test_a_variable_with_no_in_its_name_turns_a_switch_off(start):
    env = {"LLAMA_ARG_CACHE_PROMPT": "1", "LLAMA_ARG_NO_CACHE_PROMPT": "yes", "LLAMA_ARG_NO_ENDPOINT_SLOTS": "1"}
    with start("-c", 256, "--ui", env=env | {"LLAMA_ARG_NO_UI": "1", "LLAMA_ARG_NO_PREFILL_ASSISTANT": "0"}) as server:
        request = {"messages": [*HELLO, {"role": "assistant", "content": "hi"}], "max_tokens": 1}
        assert [server.json(CHAT, request)["timings"]["cache_n"] for _ in range(2)] == [0, 0]
        assert "--no-slots" in server.refusal("/slots", status=404) and server.fetch("/")[0].status == 200
        assert server.json("/apply-template", request)["prompt"].endswith("hi")


def test_a_request_s_rules_replace_those_of_the_flags(start, tmp_path):
    grammar = tmp_path / "é a.gbnf"
    grammar.write_bytes(b'\xef\xbb\xbfroot ::= other\r\nother ::= "1"\r\n')
    for flags in (["--grammar-file", grammar], ["-j", '{"const": 1}']):
        with start(*flags) as server:
            for path in ("/completion", CHAT):
                for fields, reply in [({}, 1), ({"grammar": say("2")}, 2), ({"json_schema": {"const": 3}}, 3)]:
                    assert json.loads(text_of(server, path, {"prompt": "x", "messages": HELLO} | fields)) == reply


def test_reasoning_flags(start, thinking_template):
    flags = ["--chat-template", thinking_template, "-rea", "on", "--reasoning-effort", "low", "--no-reasoning-preserve"]
    flags += ["--skip-chat-parsing", "-l", "65+100", "-n", 20, "--reasoning-budget-message", "!"]
    with start(*flags, env={"LLAMA_ARG_THINK_BUDGET": "2"}) as server:
        messages = [*HELLO, {"role": "assistant", "content": "a", "reasoning_content": "OLD"}, *HELLO]
        prompt = server.json("/apply-template", {"messages": messages})["prompt"]
        assert "Effort: low" in prompt and "OLD" not in prompt
        assert text_of(server, CHAT, {"messages": HELLO}).startswith("AA!</think>")


@pytest.mark.bad_input
@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--grammar", "root ::= other"], "--grammar: "),
        (["--grammar-file", "missing.gbnf"], "missing.gbnf"),
        (["-j", "{"], "--json-schema: "),
        (["-j", '{"items":' * 257 + "{}" + "}" * 257], "256 levels"),
        (["-j", "{}", "--grammar", 'root ::= "a"'], "only one of"),
        (["--samplers", "top_k", "--sampler-seq", "k"], "only one of"),
    ],
)
def test_a_wrong_flag_stops_the_start(hearth, synth, flags, cause):
    done = hearth("serve", "-m", synth("tiny-llama"), "--port", 0, *flags, check=False, timeout=60)
    assert done.returncode != 0 and cause in done.stderr
