"""Writing, stopping and changing messages, with scripted replies."""

import threading

import pytest
from scripted import delta, ending, error, event, says
from support.serving import PATIENCE
from tab import chat_file, expect

pytestmark = pytest.mark.slow


def test_a_reply_shows_progress_then_folded_reasoning_then_text(tab, script):
    read, thought, written = (threading.Event() for _ in range(3))
    flame = delta(content="*Warm 🔥")
    progress = event(choices=[], prompt_progress={"total": 200, "processed": 50})
    script.replies.append(
        [progress, read, delta(reasoning_content="Hmm."), thought, flame[:-10], flame[-10:], written, *says("*")]
    )
    tab.send("Hi")
    expect(tab.last).to_contain_text("Reading the chat: 25%")
    read.set()
    fold = tab.last.locator("summary")
    expect(fold).to_have_text("Thinking…")
    thought.set()
    expect(tab.last.locator("em")).to_have_text("Warm 🔥")
    written.set()
    expect(tab.last).to_contain_text("42.5 tokens/s · 7 tokens")
    expect(tab.page.locator("#context")).to_contain_text("127 / 4,096")
    expect(tab.page.get_by_text("Hmm.")).to_be_hidden()
    fold.press("Enter")
    expect(tab.page.get_by_text("Hmm.")).to_be_visible()

    script.replies.append(says("Yes"))
    tab.ask("More")
    assert script.requests[-1]["messages"][1] == {
        "role": "assistant",
        "content": "*Warm 🔥*",
        "reasoning_content": "Hmm.",
    }


def test_stop_hangs_up_and_continue_goes_on(tab, script):
    script.replies += [[delta(content="Once upon"), threading.Event()], says(" a time")]
    tab.send("A story")
    tab.shows("A story", "Once upon")
    tab.send("Too early")
    tab.page.keyboard.press("Escape")
    assert script.hung_up.wait(PATIENCE)
    tab.press("Continue")
    tab.shows("A story", "Once upon a time")
    assert script.sent() == [("user", "A story"), ("assistant", "Once upon")]
    expect(tab.failure).to_be_hidden()
    expect(tab.box).to_have_value("Too early")


def test_regenerate_edit_and_delete_can_be_undone(tab, script):
    script.replies += map(says, ["A", "B", "B again", "A anew", "C"])
    tab.ask("a")
    tab.ask("b")
    tab.press("Regenerate", tab.last)
    tab.shows("a", "A", "b", "B again")
    assert script.sent() == [("user", "a"), ("assistant", "A"), ("user", "b")]

    editor = tab.page.get_by_label("Edit the message")
    tab.press("Edit", tab.page.locator("article").first)
    editor.fill("a edited")
    tab.press("Save and send")
    tab.shows("a edited", "A anew")
    assert script.sent() == [("user", "a edited")]
    tab.press("Undo")
    tab.shows("a", "A", "b", "B again")

    tab.press("Edit", tab.page.locator("article").nth(1))
    editor.fill("A by hand")
    tab.press("Save")
    tab.press("Delete", tab.last)
    tab.shows("a", "A by hand", "b")
    tab.press("Answer")
    tab.reload()
    tab.shows("a", "A by hand", "b", "C")
    assert script.sent()[1] == ("assistant", "A by hand")


def test_each_failure_is_explained_and_loses_nothing(tab, script):
    script.replies.append(says("First"))
    tab.ask("Hi")
    failures = [
        (error(429, "too many <b>requests</b> wait"), "The server says: too many <b>requests</b> wait", "First"),
        ((502, b"<html>Bad gateway"), "status 502", "First"),
        ([b"data: {oops\n\n"], "not JSON", "First"),
        ([ending()], "without a word", "First"),
        ([delta(content="Half"), event(error={"message": "the device failed"})], "the device failed", "Half"),
        ([delta(content="Cut")], "connection broke", "Cut"),
    ]
    for reply, words, kept in failures:
        script.replies.append(reply)
        tab.press("Regenerate")
        expect(tab.failure).to_contain_text(words)
        tab.shows("Hi", kept)
    script.replies.append(says(" short"))
    tab.press("Try again")
    tab.shows("Hi", "Cut short")
    expect(tab.failure).to_be_hidden()


def test_only_changed_samplers_are_sent(tab, script):
    def samplers() -> dict:
        script.replies.append(says("Yes"))
        tab.ask("Hi")
        always = {"messages", "model", "stream", "timings_per_token", "return_progress"}
        return {field: value for field, value in script.requests[-1].items() if field not in always}

    assert samplers() == {}
    tab.set({"Temperature": 0, "Min-p slider": 0.2, "Top-k": 1.5, "System prompt": "Be kind."})
    expect(tab.page.locator(".sampler:has(#top_k) small")).to_have_css("display", "block")
    tab.reload()
    tab.press("New chat")
    tab.shows()
    assert samplers() == {"temperature": 0, "min_p": 0.2}
    assert script.sent() == [("system", "Be kind."), ("user", "Hi")]
    tab.press("Settings")
    tab.press("Reset Min-p")
    tab.press("Close settings")
    assert samplers() == {"temperature": 0}


def test_a_loading_server_is_awaited_and_its_models_can_be_picked(visit, script):
    script.models = error(503, "loading", "unavailable_error")
    tab = visit(script.url)
    expect(tab.notices).to_contain_text("The model is loading.")
    script.models = 200, {"data": [{"id": "one"}, {"id": "two & a half"}]}
    with tab.page.expect_response("**/props?model=two%20%26%20a%20half&autoload=false"):
        tab.page.get_by_label("Model").select_option("two & a half")
    expect(tab.notices).to_be_empty()
    script.replies.append(says("Yes"))
    tab.ask("Hi")
    assert script.requests[-1]["model"] == "two & a half"


def test_a_reply_goes_on_while_another_chat_is_open(tab, script):
    later = threading.Event()
    script.replies += [[delta(content="Slow"), later, *says(" reply")], says("Quick")]
    tab.send("one")
    tab.shows("one", "Slow")
    tab.press("New chat")
    tab.shows()
    tab.send("two")
    tab.shows("two", "Quick")
    later.set()
    tab.reload()
    tab.page.get_by_role("link", name="one").click()
    tab.shows("one", "Slow reply")


def test_streaming_touches_only_the_last_blocks_and_lets_the_reader_scroll(tab, script):
    tab.upload(chat_file(long=["Some *text*."] * 40))
    tab.titles.click()
    more, end = threading.Event(), threading.Event()
    script.replies.append([delta(content="One\n\nTwo\n\nThree"), more, delta(content="\n\nLine" * 50), end, ending()])
    expect(tab.messages).to_have_count(40)
    tab.send("Go")
    expect(tab.last.get_by_text("Three")).to_be_in_viewport()
    tab.page.evaluate("""() => {
        const list = document.getElementById("messages");
        const reply = list.lastChild;
        getSelection().selectAllChildren([...reply.querySelectorAll("p")].at(-1));
        window.touchedOthers = false;
        new MutationObserver((changes) => { touchedOthers ||= changes.some(({ target }) => !reply.contains(target)) })
            .observe(list, { subtree: true, childList: true, characterData: true });
        document.getElementById("log").scrollTop = 0;
    }""")
    more.set()
    expect(tab.last.locator("p")).to_have_count(53)
    state = "[touchedOthers, getSelection().toString().trim(), document.getElementById('log').scrollTop]"
    assert tab.page.evaluate(state) == [False, "Three", 0]
    tab.page.locator("#to-end").press("Enter")
    expect(tab.last.locator("p").last).to_be_in_viewport()
    end.set()
