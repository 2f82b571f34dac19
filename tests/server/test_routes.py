"""Each route's answers."""

import concurrent.futures

import openai
import pytest
from support.serving import force, serve

CHAT = "/v1/chat/completions"
HELLO = [{"role": "user", "content": "hello"}]
HELLO_PROMPT = "<|im_start|>user\nhello<|im_end|>\n<|im_start|>assistant\n"
END_TOKEN = 2047
GREEDY = {"temperature": 0, "max_tokens": 12, "ignore_eos": True, "cache_prompt": False}


def client_of(server) -> openai.OpenAI:
    return openai.OpenAI(base_url=server.url + "/v1", api_key="unused", max_retries=0)


def test_status_routes(server):
    assert server.json("/health") == {"status": "ok"}
    assert server.fetch("/health", method="HEAD")[0].status == 200
    props = server.json("/props")
    assert (props["total_slots"], props["eos_token"]) == (4, "<|im_end|>")
    assert props["default_generation_settings"]["n_ctx"] == 1024
    assert props["default_generation_settings"]["params"]["temperature"] == 0.8
    assert props["chat_template"].startswith("{% for m in messages %}")
    assert "/nothing" in server.refusal("/nothing", status=404)
    assert "POST" in server.refusal("/completion", status=405)


def test_openai_client_lists_models(server):
    with client_of(server) as client:
        assert [model.id for model in client.models.list()] == ["tiny"]
        assert client.models.retrieve("tiny").meta["n_vocab"] == 2048
        with pytest.raises(openai.NotFoundError):
            client.models.retrieve("other")


def test_openai_client_gets_the_same_reply_streamed_and_not(server):
    request = {"model": "any", "messages": HELLO, "extra_body": GREEDY}
    with client_of(server) as client:
        whole = client.chat.completions.create(**request)
        with client.chat.completions.stream(**request, stream_options={"include_usage": True}) as stream:
            chunks = [event.chunk for event in stream if event.type == "chunk"]
    plain = server.json("/completion", GREEDY | {"prompt": HELLO_PROMPT})
    assert whole.choices[0].message.content == plain["content"] != ""
    assert "".join(c.choices[0].delta.content or "" for c in chunks[:-1]) == plain["content"]
    assert whole.choices[0].finish_reason == chunks[-2].choices[0].finish_reason == "length"
    assert whole.usage == chunks[-1].usage
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (plain["tokens_evaluated"], 12)
    assert len({chunk.id for chunk in chunks}) == 1 and chunks[0].id != whole.id
    assert whole.timings["predicted_n"] == chunks[-1].timings["predicted_n"] == 12


def test_chat_stream_has_a_role_first_and_done_last(server):
    first, text, last, done = server.stream(CHAT, {"messages": HELLO, "repeat_last_n": 1} | force(65, END_TOKEN))
    assert first["choices"][0]["delta"]["role"] == "assistant"
    assert text["choices"][0]["delta"] == {"content": "A"}
    assert last["choices"][0]["finish_reason"] == "stop" and "usage" not in last
    assert done == "[DONE]"


def test_completion_streams_each_token(server):
    *parts, last = server.stream("/completion", {"prompt": "x", "timings_per_token": True} | force(65, 66))
    assert [(p["content"], p["tokens"], p["stop"]) for p in parts] == [("A", [65], False), ("B", [66], False)]
    assert all("timings" in part for part in parts)
    assert (last["content"], last["stop"], last["stop_type"], last["tokens_predicted"]) == ("", True, "limit", 2)


@pytest.mark.parametrize(
    ("fields", "content", "stop_type", "word"),
    [
        (force(65, 66, END_TOKEN, 67), "AB", "eos", ""),
        (force(65, 66, 67, 68) | {"stop": ["", "BC"]}, "A", "word", "BC"),
        (force(65, 66, 67) | {"stop": "CD"}, "ABC", "limit", ""),
        (force(65, 66, 67) | {"n_predict": 1}, "A", "limit", ""),
        (force(65) | {"n_predict": 0}, "", "limit", ""),
        (force(END_TOKEN, 65) | {"ignore_eos": True, "max_tokens": 1}, "A", "limit", ""),
        (force(0, 34, 10), '\0"\n', "limit", ""),
        (force(65, 255, 66), "A\ufffdB", "limit", ""),
        (force(65, 228), "A\ufffd", "limit", ""),
        (force(*"€".encode()), "€", "limit", ""),
    ],
)
def test_how_a_reply_ends(server, fields, content, stop_type, word):
    whole = server.json("/completion", {"prompt": "x"} | fields)
    parts = server.stream("/completion", {"prompt": "x"} | fields)
    assert whole["content"] == "".join(part["content"] for part in parts) == content
    assert (whole["stop_type"], whole["stopping_word"]) == (parts[-1]["stop_type"], parts[-1]["stopping_word"])
    assert (whole["stop_type"], whole["stopping_word"]) == (stop_type, word)
    chat = {"messages": HELLO, "repeat_last_n": len(fields["logit_bias"]) - 1} | fields
    if "\n" not in content:  # the chat prompt ends in one, which the penalty would hit
        assert server.json(CHAT, chat)["choices"][0]["message"]["content"] == content
        assert "".join(c["choices"][0]["delta"].get("content", "") for c in server.stream(CHAT, chat)[:-1]) == content


@pytest.mark.parametrize(
    "bias", [{"66": 100}, [["B", 100]], {"B": 100}, [[65, 200], [65, False], [66, 100], [999999, 500]]]
)
def test_forms_of_logit_bias(server, bias):
    assert server.json("/completion", GREEDY | {"prompt": "x", "logit_bias": bias})["content"] == "B" * 12


def test_a_seed_repeats_a_reply(server):
    def reply(seed):
        fields = {"prompt": "x", "temperature": 5, "seed": seed, "return_tokens": True}
        return server.json("/completion", GREEDY | fields)

    first = reply(-1)
    seed = first["generation_settings"]["seed"]
    assert len(first["tokens"]) == 12
    assert first["tokens"] == reply(seed)["tokens"] == reply(seed + 2**32)["tokens"] != reply(seed ^ 1)["tokens"]


def test_samplers_left_out_of_the_list_are_off(server):
    request = GREEDY | {"prompt": "x", "temperature": 5, "seed": 1, "top_k": 1}
    best = server.json("/completion", GREEDY | {"prompt": "x"})["content"]
    assert server.json("/completion", request | {"samplers": ["dry", "top_k", "temperature"]})["content"] == best
    assert server.json("/completion", request | {"samplers": ["temperature"]})["content"] != best
    assert "'samplers'" in server.refusal("/completion", request | {"samplers": ["temperature", "top_k"]})


def test_a_repeated_prompt_is_read_from_the_cache(server):
    request = {"messages": [{"role": "user", "content": "0123456789" * 20}], "max_tokens": 1}
    server.json(CHAT, request)
    again = server.json(CHAT, request)
    assert again["usage"]["prompt_tokens_details"]["cached_tokens"] == again["timings"]["cache_n"] >= 200
    assert again["timings"]["prompt_n"] + again["timings"]["cache_n"] == again["usage"]["prompt_tokens"]
    assert server.json(CHAT, request | {"cache_prompt": False})["timings"]["cache_n"] == 0


def test_a_reply_that_fills_the_context_is_marked(server):
    reply = server.json("/completion", {"prompt": [65] * 1020, "ignore_eos": True})
    assert (reply["truncated"], reply["stop_type"]) == (True, "limit")


def test_clients_at_once_each_get_their_own_reply(server):
    def reply(byte):
        return server.json("/completion", GREEDY | {"prompt": "x", "logit_bias": [[byte, 100]]})["content"]

    with concurrent.futures.ThreadPoolExecutor(12) as pool:
        assert list(pool.map(reply, range(65, 89))) == [chr(byte) * 12 for byte in range(65, 89)]


def test_tokenize_and_back(server):
    text = "é\0 hello<|im_end|>"
    tokens = server.json("/tokenize", {"content": text, "model": "undefined"})["tokens"]
    assert tokens[:3] == [0xC3, 0xA9, 0] and tokens[-1] == END_TOKEN
    assert server.json("/detokenize", {"tokens": tokens}) == {"content": text}
    assert END_TOKEN not in server.json("/tokenize", {"content": text, "parse_special": False})["tokens"]
    pieces = server.json("/tokenize", {"content": "Aé", "with_pieces": True})["tokens"]
    assert pieces == [{"id": 65, "piece": "A"}, {"id": 0xC3, "piece": [0xC3]}, {"id": 0xA9, "piece": [0xA9]}]
    assert server.json("/tokenize", {"content": ""}) == {"tokens": []}
    assert server.json("/completion", {"prompt": [65, "B", 67], "n_predict": 0})["prompt"] == "ABC"


def test_a_prompt_starts_with_one_begin_token(start):
    with start("--override-kv", "tokenizer.ggml.add_bos_token=bool:true") as server:
        for prompt, expected in [("A", "<|endoftext|>A"), ("<|endoftext|>A", "<|endoftext|>A"), ([65], "A")]:
            assert server.json("/completion", {"prompt": prompt, "n_predict": 0})["prompt"] == expected


def test_a_last_message_from_the_assistant_is_continued(server):
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "hello"}]},
        {"role": "assistant", "content": "we"},
    ]
    assert server.json("/apply-template", {"messages": messages[:1]}) == {"prompt": HELLO_PROMPT}
    assert server.json("/apply-template", {"messages": messages}) == {"prompt": HELLO_PROMPT + "we"}
    expected = server.json("/completion", GREEDY | {"prompt": HELLO_PROMPT + "we"})["content"]
    assert server.json(CHAT, GREEDY | {"messages": messages})["choices"][0]["message"]["content"] == expected


def test_flags_set_the_defaults_of_requests(start, tmp_path):
    template = tmp_path / "t.jinja"
    template.write_text("{{ a }} {{ b }} {{ enable_thinking }} {{ messages | length }} {{ tools[0].type if tools }}")
    flags = ["--chat-template-file", template, "--chat-template-kwargs", '{"a": 1, "b": 2}', "-rea", "off"]
    with start(*flags, "-n", 3, "-l", "65+100", "--no-prefill-assistant", env={"LLAMA_ARG_TOP_K": "7"}) as server:
        messages = [*HELLO, {"role": "assistant", "content": "hi"}]
        request = {"messages": messages, "chat_template_kwargs": {"b": 3}, "tools": [{"type": "function"}]}
        assert server.json("/apply-template", request) == {"prompt": "1 3 False 2 function"}
        reply = server.json("/completion", {"prompt": "x"})
        assert (reply["content"], reply["generation_settings"]["top_k"]) == ("AAA", 7)
        assert reply["model"] == "tiny-llama.gguf"


def test_a_real_model_streams_a_sensible_answer(hearth_bin, real_model):
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    with serve(hearth_bin, real_model, "-c", 512) as server, client_of(server) as client:
        chunks = list(
            client.chat.completions.create(model="", messages=messages, temperature=0, max_tokens=12, stream=True)
        )
    assert len(chunks) > 4
    assert "Paris" in "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
