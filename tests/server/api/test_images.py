"""Images on every route, with a tiny random Qwen3.5."""

import base64
import shutil
import socket

import jinja2
import pytest
from hub.stand_in import REPOSITORY, Hub
from oracle import mmproj, tiny_vision
from support.clients import CHAT, GREEDY, MESSAGES, RESPONSES, anthropic_client, openai_client, text_of
from support.pictures import data_url, picture, png, saved
from support.serving import serve

pytestmark = pytest.mark.bad_input

PNG, JPEG = saved(picture(72, 48)), saved(picture(48, 48, seed=1), "JPEG")
PNG_TOKENS, JPEG_TOKENS = 6 * 4, 4 * 4


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return tiny_vision.write("qwen35", tmp_path_factory.mktemp("seeing"))


@pytest.fixture(scope="module")
def seer(hearth_bin, checkpoint):
    with serve(hearth_bin, checkpoint, "-c", 1024, "-v", "--context-shift") as server:
        yield server


def bare(file):
    return base64.b64encode(file).decode()


def part(path, item):
    """A text, a file's bytes, or a URL in a tuple."""
    if isinstance(item, str):
        return {"type": "input_text" if path == RESPONSES else "text", "text": item}
    url = data_url(item) if isinstance(item, bytes) else item[0]
    if path == MESSAGES:
        source = {"type": "base64", "data": bare(item)} if isinstance(item, bytes) else {"type": "url", "url": url}
        return {"type": "image", "source": source}
    if path == RESPONSES:
        return {"type": "input_image", "image_url": url, "detail": "auto"}
    return {"type": "image_url", "image_url": {"url": url, "detail": "auto"}}


def asking(path, *items):
    if path == "/completion":
        files = [bare(item) if isinstance(item, bytes) else item[0] for item in items if not isinstance(item, str)]
        text = "".join(item if isinstance(item, str) else "<__media__>" for item in items)
        return GREEDY | {"prompt": {"prompt_string": text, "multimodal_data": files}}
    messages = [{"role": "user", "content": [part(path, item) for item in items]}]
    return GREEDY | {"input" if path == RESPONSES else "messages": messages}


def chances(server, request):
    reply = server.json(CHAT, request | {"logprobs": True, "max_tokens": 1})
    return reply["choices"][0]["logprobs"]["content"]


def test_every_route_shows_the_model_the_same(seer):
    items = "This", PNG, "or", JPEG
    rendered = seer.json("/apply-template", asking(CHAT, *items))["prompt"]
    assert "user\nThis<__media__>or<__media__><|im_end|>" in rendered
    raw = GREEDY | {"prompt": {"prompt_string": rendered, "multimodal_data": [bare(PNG), data_url(JPEG)]}}
    expected = seer.json("/completion", raw)
    count = len(seer.json("/tokenize", {"content": rendered.replace("<__media__>", "</s></s>")})["tokens"])
    assert expected["tokens_evaluated"] == count + PNG_TOKENS + JPEG_TOKENS
    assert text_of(seer, "/v1/completions", raw) == expected["content"]
    for path, counter in (CHAT, "/input_tokens"), (RESPONSES, "/input_tokens"), (MESSAGES, "/count_tokens"):
        assert text_of(seer, path, asking(path, *items) | {"stream": True}) == expected["content"]
        assert seer.json(path + counter, asking(path, *items))["input_tokens"] == expected["tokens_evaluated"]
    assert text_of(seer, CHAT, asking(CHAT, "This", JPEG, "or", PNG)) != expected["content"]


def test_the_forms_that_clients_give_a_url(seer):
    expected = chances(seer, asking(CHAT, PNG))
    assert chances(seer, asking(CHAT, saved(picture(72, 48, seed=2)))) != expected
    wrapped, url_safe = base64.encodebytes(PNG).decode(), base64.urlsafe_b64encode(PNG + b"a").decode().rstrip("=")
    for url in "DATA:image/jpeg;name=a.png;BASE64," + wrapped.replace("\n", "\r\n"), "data:;base64," + url_safe:
        content = [{"type": "image_url", "image_url": url}]
        assert chances(seer, GREEDY | {"messages": [{"role": "user", "content": content}]}) == expected


def test_a_tool_may_return_an_image(seer):
    def counts(*items):
        result = {"type": "tool_result", "tool_use_id": "c", "content": [part(MESSAGES, item) for item in items]}
        call = {"type": "tool_use", "id": "c", "name": "look", "input": {}}
        turns = [("user", "Go"), ("assistant", [call]), ("user", [result])]
        messages = [{"role": role, "content": content} for role, content in turns]
        first = anthropic_client(seer).messages.create(model="m", max_tokens=1, messages=messages).usage
        call = {"type": "function_call", "call_id": "c", "name": "look", "arguments": "{}"}
        result = {"type": "function_call_output", "call_id": "c", "output": [part(RESPONSES, item) for item in items]}
        given = [{"role": "user", "content": "Go"}, call, result]
        second = openai_client(seer).responses.create(model="m", max_output_tokens=1, input=given).usage
        return first.input_tokens + first.cache_read_input_tokens, second.input_tokens

    assert counts("A shot", PNG) == tuple(count + PNG_TOKENS + 2 for count in counts("A shot"))


def test_a_second_turn_reads_only_the_new_text(seer):
    def work():
        return seer.log().count("read an image"), seer.log().count("encoded an image")

    before = work()
    request = asking(CHAT, saved(picture(72, 48, seed=3)), "What is it?") | {"cache_prompt": True, "max_tokens": 3}
    request["logit_bias"] = [[ord("A"), 100]]
    first = seer.json(CHAT, request)
    assert work() == (before[0] + 1, before[1] + 1)
    request["messages"] += [first["choices"][0]["message"], {"role": "user", "content": "Why?"}]
    usage = seer.json(CHAT, request)["usage"]
    # As without images, a recurrent model reads the last two tokens of its reply again.
    assert usage["prompt_tokens_details"]["cached_tokens"] >= first["usage"]["total_tokens"] - 2
    assert work() == (before[0] + 1, before[1] + 1)


def test_a_stored_response_keeps_its_image(seer):
    first = seer.json(RESPONSES, asking(RESPONSES, PNG) | {"logit_bias": [[ord("A"), 100]]})
    second = seer.json(RESPONSES, GREEDY | {"previous_response_id": first["id"], "input": "Why?"})
    whole = asking(RESPONSES, PNG)["input"] + first["output"] + [{"role": "user", "content": "Why?"}]
    assert seer.json(RESPONSES, GREEDY | {"input": whole})["usage"] == second["usage"]


@pytest.mark.parametrize("path", [CHAT, RESPONSES, MESSAGES, "/completion"])
def test_a_bad_image_gets_a_400_that_names_the_cause(seer, server, path):
    cases = [
        (PNG[:-40], "the PNG file is damaged"),
        (JPEG[:-40], "the JPEG file is damaged"),
        (png(9000, 9000, []), "the limit is 64 megapixels"),
        (saved(picture(), "WebP"), "WebP images are not supported"),
        (b"hello", "neither a JPEG nor a PNG"),
        (b"", "is empty"),
        (("data:image/png;base64,AA*A",), "not valid base64, at character 3"),
        (("data:image/png;base64,AA==AAAA",), "not valid base64"),
        (("data:image/png,%89PNG",), "must have the form"),
        (("data:image/png;base64",), "must have the form"),
    ]
    for image, cause in cases:
        message = seer.refusal(path, asking(path, PNG, image) | {"stream": True})
        assert message.startswith("image 2: ") and cause in message
    assert "exceeds the available context size" in seer.refusal(path, asking(path, *[PNG] * 50))
    assert "reads only text" in server.refusal(path, asking(path, PNG))


def test_no_address_is_fetched_and_no_file_is_read(seer, tmp_path):
    file = tmp_path / "a.png"
    file.write_bytes(PNG)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/a.png"
        for path in CHAT, RESPONSES, MESSAGES:
            for url in address, file.as_uri(), str(file), bare(PNG), "":
                assert "fetches no address" in seer.refusal(path, asking(path, (url,)))
        assert "fetches no address" in seer.refusal("/completion", asking("/completion", (address,)))
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_a_malformed_image_part(seer):
    cases = [
        (CHAT, {"type": "image_url", "image_url": {"url": 1}}, "with a string 'url'"),
        (RESPONSES, {"type": "input_image"}, "'image_url' is required"),
        (RESPONSES, {"type": "input_image", "file_id": "f"}, "'file_id'"),
        (MESSAGES, {"type": "image"}, "'source' is required"),
        (MESSAGES, {"type": "image", "source": {"type": "file", "file_id": "f"}}, "'source': 'type'"),
    ]
    for path, item, cause in cases:
        messages = [{"role": "user", "content": [item]}]
        assert cause in seer.refusal(path, {"messages": messages, "input": messages})
    for text, files, cause in ("a", [bare(PNG)], "has 1 images, but"), ("<__media__>", [1], "given as a string"):
        assert cause in seer.refusal("/completion", {"prompt": {"prompt_string": text, "multimodal_data": files}})


def test_the_server_says_whether_it_sees(seer, server):
    for asked, kinds in (seer, ["text", "image"]), (server, ["text"]):
        assert asked.json("/props")["modalities"]["vision"] == ("image" in kinds)
        assert asked.json("/v1/models")["data"][0]["architecture"]["input_modalities"] == kinds


def test_hearth_chat_shows_the_same(hearth, seer, checkpoint, tmp_path):
    letters = "root ::= [a-z]+"

    def chat(*flags, **options):
        flags = ("-t", 1, "--temp", 0, "-n", 12, "--ignore-eos", "--grammar", letters, *flags)
        return hearth("chat", "-m", checkpoint, *flags, **options)

    first, second = tmp_path / "a.png", tmp_path / "my photo, 2.jpg"
    first.write_bytes(PNG)
    second.write_bytes(JPEG)
    requests = [asking(CHAT, *items, "Hi") | {"grammar": letters} for items in ([PNG, JPEG], [PNG, PNG], [])]
    both, twice, none = (text_of(seer, CHAT, request) for request in requests)
    assert len({both, twice, none}) == 3
    assert chat("--image", first, "--image", second, "-p", "Hi").stdout == both + "\n"
    escaped = str(second).replace(" ", "\\ ")
    turns = f"/image '{second}' \nHi\n/image {escaped}\n/regen\n/clear\nHi\n/image {first},{first}\n/clear\n"
    turns += f"/image {first}, {first}\nHi\n"
    assert chat("--image", first, input=turns).stdout.split() == [both, both, none, twice]

    second.write_bytes(JPEG[:-40])
    assert f"{second}: the JPEG file is damaged" in chat("--image", second, "-p", "Hi", check=False).stderr
    assert "reads only text" in chat("--image", first, "--no-mmproj", "-p", "Hi", check=False).stderr
    assert "needs a conversation" in chat("--image", first, "-no-cnv", "-p", "Hi", check=False).stderr


@pytest.fixture(scope="module")
def files(hearth, checkpoint, tmp_path_factory):
    """A GGUF model, its projector, and a projector of a kind that Hearth does not run."""
    folder = tmp_path_factory.mktemp("files")
    hearth("convert", checkpoint, folder / "m.gguf", "F16", "-t", 1)
    own = mmproj.write("qwen35", folder / "own.gguf")
    foreign = mmproj.write("qwen35", folder / "foreign.gguf", lambda keys, _: keys.update({"projector_type": "x"}))
    return folder / "m.gguf", own, foreign


def test_a_folder_of_models_gives_each_its_own_projector(hearth_bin, files, tmp_path):
    model, own, foreign = files
    for folder, projector in ("", own), ("seeing", own), ("foreign", foreign):
        (tmp_path / folder).mkdir(exist_ok=True)
        shutil.copy(model, tmp_path / folder / "loose.gguf")
        shutil.copy(projector, tmp_path / folder / "mmproj-F16.gguf")
    with serve(hearth_bin, None, "--models-dir", f"{tmp_path}/", "-c", 256, "--image-max-tokens", 12) as server:
        without, seen = (asking(CHAT, *items) | {"model": "seeing"} for items in ([""], [PNG]))
        counts = [server.json(CHAT, request)["usage"]["prompt_tokens"] for request in (without, seen)]
        assert 2 < counts[1] - counts[0] <= 2 + 12
        for name in "loose", "foreign":
            assert "reads only text" in server.refusal(CHAT, asking(CHAT, PNG) | {"model": name})
        assert server.log().count("the model will see no images") == 1


def test_the_hub_gives_the_projector_when_it_is_needed(hearth, files, tmp_path):
    model, own, foreign = files
    (tmp_path / "a.png").write_bytes(PNG)
    showing = ("--image", tmp_path / "a.png")
    hub = Hub()
    hub.files = {"m.gguf": model.read_bytes(), "mmproj-F16.gguf": own.read_bytes(), "mmproj-F32.gguf": b"unused"}

    def fetched(*flags, **options):
        env = {"HF_ENDPOINT": hub.address, "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "0", "no_proxy": "*"}
        done = hearth("chat", "-hf", REPOSITORY, "-hft", "t", "-t", 1, "-n", 1, "-p", "a", *flags, env=env, **options)
        return done.stderr, sorted(path.name for path in tmp_path.rglob("*.gguf"))

    try:
        assert fetched()[1] == fetched(*showing, "--mmproj", own)[1] == ["m.gguf"]
        assert fetched(*showing)[1] == ["m.gguf", "mmproj-F16.gguf"]
    finally:
        hub.stop()
    assert "encoded an image" in fetched(*showing, "--offline")[0]
    assert "error: the image encoder" in fetched("--offline", "--mmproj", foreign, check=False)[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "placeholder"),
    [("google-gemma-4-31B-it", "<|image|>"), ("Qwen3.5-4B", "<|vision_start|><|image_pad|><|vision_end|>")],
)
def test_an_image_lies_where_a_published_template_puts_it(hearth_bin, checkpoint, llama_cpp_source, name, placeholder):
    def messages(image):
        first, second = ({"type": "text", "text": text} for text in (" Is this \n", " like this? "))
        turns = [("user", [first, image, second, image]), ("assistant", "No."), ("user", [image, image, first])]
        return [{"role": role, "content": content} for role, content in turns]

    path = llama_cpp_source / "models" / "templates" / f"{name}.jinja"
    template = jinja2.Environment(trim_blocks=True, lstrip_blocks=True).from_string(path.read_text())
    variables = {"bos_token": "<s>", "enable_thinking": False}
    expected = template.render(messages=messages({"type": "image"}), add_generation_prompt=True, **variables)
    with serve(hearth_bin, checkpoint, "-c", 1024, "--chat-template-file", path) as server:
        reply = server.json(
            "/apply-template", {"messages": messages(part(CHAT, PNG)), "chat_template_kwargs": variables}
        )
    assert reply["prompt"].replace("<__media__>", placeholder) == expected
