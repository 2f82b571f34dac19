"""The page with the real server."""

import re

import pytest
from support.serving import serve
from tab import expect

pytestmark = pytest.mark.slow

COMPLETIONS = "**/v1/chat/completions"


def test_a_chat_is_streamed_counted_continued_and_kept(visit, real):
    tab = visit(real.url)
    expect(tab.page.locator("#model-name")).to_have_text("tiny")
    expect(tab.page.locator("#context")).to_contain_text("0 / 1,024")
    tab.set({"System prompt": "Be brief.", "Temperature": 0, "Longest reply, in tokens": 12})
    expect(tab.page.locator("#temperature")).to_have_attribute("placeholder", "0.7")
    tab.ask("Héllo")

    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Héllo"}]
    fields = {"temperature": 0, "max_tokens": 12}
    first = real.json("/v1/chat/completions", fields | {"messages": messages})
    expect(tab.last).to_contain_text(re.compile(r"[\d.]+ tokens/s · 12 tokens · reached the limit"))
    expect(tab.page.locator("#context")).to_contain_text(f"{first['usage']['total_tokens']} / 1,024")

    tab.press("Continue")
    tab.reload()
    expect(tab.last).to_contain_text("24 tokens")
    start = first["choices"][0]["message"]
    rest = real.json("/v1/chat/completions", fields | {"messages": [*messages, start]})["choices"][0]["message"]
    assert tab.export()["chats"][0]["messages"][1]["content"] == start["content"] + rest["content"]


def test_the_server_takes_every_sampler_and_names_a_wrong_one(visit, real):
    tab = visit(real.url)
    expect(tab.page.locator("#context")).to_be_visible()
    tab.press("Settings")
    fields = tab.page.locator("#samplers [type=number]").evaluate_all("""(boxes) => boxes.map((box) => {
        const shown = box.placeholder;
        box.value = Number.isNaN(Number(shown)) ? 4 : shown;
        box.dispatchEvent(new Event("input"));
        return [box.id, shown];
    })""")
    assert [field for field, shown in fields if shown == "default"] == []
    tab.page.keyboard.press("Escape")
    with tab.page.expect_request(COMPLETIONS) as request:
        tab.ask("Hello")
    assert set(dict(fields)) < set(request.value.post_data_json)
    expect(tab.last).to_contain_text("4 tokens")

    tab.set({"Top-p": 7})
    tab.ask("Again")
    expect(tab.failure).to_contain_text("'top_p'")
    tab.set({"Top-p": ""})
    tab.ask("long " * 2000)
    expect(tab.failure).to_contain_text(re.compile("This chat is too long.*1024 tokens"))


def test_the_key_is_asked_for_and_kept_only_on_request(visit, hearth_bin, synth):
    with serve(hearth_bin, synth("tiny-llama"), "--api-key", "sésame", "-n", 3) as server:
        tab = visit(server.url)
        key = tab.page.get_by_label("API key")

        def enter(text: str):
            key.fill(text)
            key.press("Enter")

        enter("wrong")
        expect(tab.page.get_by_text("The server refused that key.")).to_be_visible()
        enter("sésame")
        tab.ask("Hello")
        expect(tab.last).to_contain_text("3 tokens")

        tab.reload()
        tab.press("Cancel")
        expect(tab.notices).to_contain_text("needs an API key")
        tab.press("Try again")
        tab.page.get_by_label("Remember it").check()
        enter("sésame")
        expect(tab.page.locator("#context")).to_be_visible()
        tab.reload()
        expect(tab.page.locator("#context")).to_be_visible()
        expect(key).to_be_hidden()
    tab.ask("Still there?")
    expect(tab.failure).to_contain_text("cannot be reached")
