"""What a user does with the page, by the names that a screen reader would give."""

import json
from pathlib import Path

import pytest

expect = pytest.importorskip("playwright.sync_api", reason="needs playwright: see .ci/requirements.txt").expect
expect.set_options(timeout=30_000)


class Profile:
    """A browser's storage and tabs. An uncaught exception or a breach of the page's policy fails the test."""

    def __init__(self, browser, before: str, options: dict):
        self.context = browser.new_context(**options)
        self.context.add_init_script(before)
        self.faults = []
        self.context.on("weberror", lambda fault: self.faults.append(fault.error))
        self.context.on("console", lambda line: "Content Security" in line.text and self.faults.append(line.text))

    def open(self, url: str | None) -> "Tab":
        tab = Tab(self)
        if url:
            tab.page.goto(url)
            tab.wait_for_start()
        return tab

    def close(self):
        self.context.close()
        assert not self.faults


class Tab:
    def __init__(self, profile: Profile):
        self.profile = profile
        self.page = page = profile.context.new_page()
        self.box = page.locator("#prompt")
        self.messages = page.locator("article > .prose")
        self.last = page.locator("article").last
        self.titles = page.locator("#chats a")
        self.notices = page.locator("#notices")
        self.failure = page.locator("#failure").get_by_role("alert")

    def wait_for_start(self):
        self.page.evaluate("import('./main.js').then(() => {})")

    def button(self, name: str, within=None):
        return (within or self.page).get_by_role("button", name=name, exact=True)

    def press(self, name: str, within=None):
        self.button(name, within).press("Enter")

    def send(self, text: str):
        self.box.fill(text)
        self.box.press("Control+Enter")

    def wait_for_rest(self):
        """Until no reply is being written and everything is saved."""
        self.page.evaluate("""async () => {
            const { hasUnsaved } = await import("./library.js");
            for (let tries = 0; hasUnsaved(); tries++) {
                if (tries === 10000) throw new Error("the page is still busy");
                await new Promise((resolve) => setTimeout(resolve, 5));
            }
        }""")

    def ask(self, text: str):
        self.send(text)
        self.wait_for_rest()

    def shows(self, *texts: str):
        expect(self.messages).to_have_text(list(texts))

    def set(self, values: dict[str, object]):
        self.press("Settings")
        for label, value in values.items():
            self.page.get_by_label(label, exact=True).fill(str(value))
        self.page.keyboard.press("Escape")

    def reload(self):
        self.wait_for_rest()
        self.page.reload()
        self.wait_for_start()

    def export(self) -> dict:
        with self.page.expect_download() as download:
            self.press("Export", self.page.get_by_role("navigation"))
        return json.loads(Path(download.value.path()).read_text())

    def upload(self, contents: object):
        data = contents if isinstance(contents, bytes) else json.dumps(contents).encode()
        with self.page.expect_file_chooser() as chooser:
            self.press("Import")
        chooser.value.set_files({"name": "my chäts.json", "mimeType": "application/json", "buffer": data})


def chat_file(**chats: list[str]) -> dict:
    """An exported file with these titles, whose messages take turns."""

    def record(title: str, texts: list[str]) -> dict:
        messages = [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(texts)]
        return {"version": 1, "id": title, "title": title, "messages": messages}

    return {"format": "hearth-chats", "version": 1, "chats": [record(*chat) for chat in chats.items()]}
