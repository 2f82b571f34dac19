"""Chats in the browser's storage, and in files."""

import json
import random
import threading

import pytest
from scripted import delta, says
from support.promises import FOLDER
from tab import chat_file, expect

pytestmark = pytest.mark.slow


def contents(exported: dict) -> dict[str, list[str]]:
    return {chat["title"]: [message["content"] for message in chat["messages"]] for chat in exported["chats"]}


def test_chats_are_renamed_found_and_deleted(tab):
    tab.upload(chat_file(bread=["Flour?", "Rye."], tea=["Green?"]))
    tab.page.get_by_label("Search chats").fill("RYE")
    expect(tab.titles).to_have_text(["bread"])
    tab.titles.click()
    tab.shows("Flour?", "Rye.")
    tab.set({"Title": "loaves"})
    tab.press("Delete chat: loaves")
    tab.shows()
    tab.press("Undo")
    tab.shows("Flour?", "Rye.")
    tab.reload()
    tab.press("Delete chat: tea")
    tab.reload()
    expect(tab.titles).to_have_text(["loaves"])


def test_the_tab_asks_before_it_closes_on_a_deletion_under_way(tab):
    tab.upload(chat_file(tea=["Green?"]))
    expect(tab.notices).to_contain_text("Imported 1 chat.")
    may_close = "dispatchEvent(new Event('beforeunload', { cancelable: true }))"
    assert not tab.button("Delete chat: tea").evaluate(f"(button) => (button.click(), {may_close})")
    tab.wait_for_rest()
    assert tab.page.evaluate(may_close)


def test_an_export_comes_back_whole_and_an_import_replaces_nothing(visit, tab, script):
    script.replies.append([delta(reasoning_content="Hmm."), *says("Ça va 🔥")])
    tab.set({"System prompt": "Be kind."})
    tab.ask("Hi")
    exported = tab.export()
    (chat,) = exported["chats"]

    other = visit(script.url)
    other.upload(b"\xef\xbb\xbf" + json.dumps(exported, indent=1).replace("\n", "\r\n").encode())
    expect(other.notices).to_contain_text("Imported 1 chat.")
    other.reload()
    assert other.export()["chats"][0] | {"id": chat["id"], "revision": chat["revision"]} == chat

    exported["chats"] += [chat | {"title": "Same id", "messages": []}, chat | {"messages": [{"role": "user"}]}, None]
    tab.upload(exported)
    expect(tab.notices).to_contain_text("Imported 1 chat; 1 already here; 2 could not be read.")
    refusals = [(b"{", "my chäts.json was not"), ([], "not a file of"), (exported | {"version": 2}, "has version 2")]
    for bad, words in refusals:
        tab.upload(bad)
        expect(tab.notices.get_by_role("alert")).to_contain_text(words)
    assert contents(tab.export()) == {"Hi": ["Hi", "Ça va 🔥"], "Same id": []}


KEEP_AS_VERSION_1_DID = """({ chats, preferences }) => new Promise((resolve) => {
    for (const [name, text] of Object.entries(preferences)) localStorage.setItem(name, text);
    indexedDB.open("hearth").onsuccess = ({ target }) => {
        const writing = target.result.transaction("chats", "readwrite");
        for (const chat of chats) writing.objectStore("chats").put(chat);
        writing.oncomplete = resolve;
    };
})"""


def test_what_an_earlier_page_kept_opens_whole(visit, tab, script):
    def by_title(chats: list[dict]) -> dict:
        return {chat["title"]: chat | {"id": "", "revision": 0} for chat in chats}  # an import renews those two

    file, preferences = (json.loads((FOLDER / "files" / name).read_text()) for name in ("chats.json", "page.json"))
    tab.upload(file)
    expect(tab.notices).to_contain_text("Imported 2 chats.")
    other = visit(script.url)
    other.page.evaluate(KEEP_AS_VERSION_1_DID, {"chats": file["chats"], "preferences": preferences})
    for each in (tab, other):
        each.reload()
        expect(each.titles).to_have_count(2)
        assert by_title(each.export()["chats"]) == by_title(file["chats"])
    other.press("Settings")
    for label, value in {"Theme": "dark", "System prompt": "Be brief.", "Temperature": "0.25"}.items():
        expect(other.page.get_by_label(label, exact=True)).to_have_value(value)


def test_two_tabs_follow_each_other_and_keep_both_sides_of_a_clash(tab, script):
    later = threading.Event()
    script.replies += [says("A"), says("B"), [delta(content="C"), later, *says("!")], says("D")]
    tab.ask("a")
    other = tab.profile.open(tab.page.url)
    other.ask("b")
    tab.shows("a", "A", "b", "B")

    tab.send("c")
    other.shows("a", "A", "b", "B", "c")
    expect(tab.messages.last).to_have_text("C")
    other.ask("d")
    later.set()
    expect(tab.notices).to_contain_text("Both versions are kept")
    tab.reload()
    tab.shows("a", "A", "b", "B", "c", "C!")
    expect(other.titles).to_have_count(2)
    assert contents(other.export()) == {"a": [*"aAbBcdD"], "a (copy)": [*"aAbBc", "C!"]}


def test_unreadable_records_are_reported_kept_and_exported(tab):
    good, damaged, newer = chat_file(good=["a"], damaged=["b"], newer=["c"])["chats"]
    records = [damaged | {"messages": "b"}, good, newer | {"version": 3}]
    put = "async (all) => { for (const one of all) await (await import('./database.js')).write(one, () => true) }"
    tab.page.evaluate(put, records)
    tab.reload()
    expect(tab.notices).to_contain_text("2 chats cannot be read")
    expect(tab.titles).to_have_text(["good"])
    assert tab.export()["chats"][1:] == [records[0], records[2]]

    tab.page.once("dialog", lambda question: question.accept())
    tab.press("Delete", tab.notices)
    expect(tab.notices).to_be_empty()
    tab.reload()
    assert contents(tab.export()) == {"good": ["a"]}


def test_a_full_store_is_reported_and_the_chat_is_saved_once_there_is_room(visit, script):
    tab = visit(None)
    devtools = tab.profile.context.new_cdp_session(tab.page)
    origin = f"http://127.0.0.1:{script.server_port}"
    devtools.send("Storage.overrideQuotaForOrigin", {"origin": origin, "quotaSize": 100_000})
    tab.page.goto(script.url)
    tab.wait_for_start()
    noise = random.Random(1).randbytes(200_000).hex()
    tab.upload(chat_file(small=["a"], large=[noise]))
    expect(tab.notices.get_by_role("alert")).to_contain_text("not saved, and will be lost with this tab: the browser's")
    assert contents(tab.export()) == {"large": [noise], "small": ["a"]}
    assert contents(tab.profile.open(script.url).export()) == {"small": ["a"]}
    assert not tab.page.evaluate("dispatchEvent(new Event('beforeunload', { cancelable: true }))")

    devtools.send("Storage.overrideQuotaForOrigin", {"origin": origin})
    tab.press("Delete chat: small")
    expect(tab.notices.get_by_role("alert")).to_have_count(0)
    tab.reload()
    expect(tab.titles).to_have_text(["large"])


def test_the_page_works_and_warns_where_storage_is_forbidden(visit, script):
    forbid = """for (const name of ["indexedDB", "localStorage"])
        Object.defineProperty(window, name, { get() { throw new DOMException("access is denied") } })"""
    tab = visit(script.url, forbid)
    expect(tab.notices).to_contain_text("Saved chats cannot be read: access is denied")
    tab.set({"Temperature": 1})
    expect(tab.notices).to_contain_text("settings last only until this tab closes")
    script.replies.append(says("Yes"))
    tab.send("Hi")
    tab.shows("Hi", "Yes")
    expect(tab.notices).to_contain_text("Changes are not saved")
    assert script.requests[-1]["temperature"] == 1
