"""Keyboards, input methods, screen readers, phones and themes."""

import pytest
from scripted import says
from tab import expect

pytestmark = pytest.mark.slow

CONTROLS = {"button", "link", "textbox", "searchbox", "combobox", "slider", "spinbutton", "checkbox", "meter", "dialog"}


def test_the_keyboard_alone_is_enough(tab, script):
    keys = tab.page.keyboard
    script.replies += map(says, ["A", "B", "C"])
    keys.type("a")
    keys.press("Shift+Enter")
    keys.type("b")
    keys.press("Enter")
    tab.wait_for_rest()
    assert script.sent() == [("user", "a\nb")]
    expect(tab.page.locator("[aria-live]")).to_have_text("A")

    keys.press("ArrowUp")
    keys.press("Control+End")
    keys.type("c")
    keys.press("Control+Enter")
    tab.wait_for_rest()
    assert script.sent() == [("user", "a\nbc")]

    for _ in range(8):
        keys.press("Shift+Tab")
        if tab.page.evaluate("document.activeElement.ariaLabel") == "Regenerate":
            break
    keys.press("Enter")
    tab.shows("a\nbc", "C")
    expect(tab.box).to_be_focused()


def test_enter_does_not_send_during_composition(tab, script):
    devtools = tab.profile.context.new_cdp_session(tab.page)
    devtools.send("Input.imeSetComposition", {"text": "にほん", "selectionStart": 3, "selectionEnd": 3})
    devtools.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter", "windowsVirtualKeyCode": 13})
    devtools.send("Input.insertText", {"text": "日本"})
    devtools.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter", "windowsVirtualKeyCode": 229})
    expect(tab.box).to_have_value("日本")
    tab.shows()
    script.replies.append(says("はい"))
    tab.page.keyboard.press("Enter")
    tab.shows("日本", "はい")


def test_every_control_has_a_name(tab, script):
    devtools = tab.profile.context.new_cdp_session(tab.page)

    def names() -> list[str]:
        nodes = devtools.send("Accessibility.getFullAXTree")["nodes"]
        return [node["name"]["value"] for node in nodes if node.get("role", {}).get("value") in CONTROLS]

    script.replies.append(says("```\ncode\n```"))
    tab.ask("Hi")
    in_chat = names()
    tab.press("Settings")
    in_settings = names()
    assert "Copy code" in in_chat and "Temperature" in in_settings
    assert all(in_chat + in_settings)


def test_a_phone_fits_everything_and_its_enter_adds_a_line(visit, script):
    tab = visit(script.url, viewport={"width": 320, "height": 600}, is_mobile=True, has_touch=True)
    script.replies.append(says(f"{'x' * 200}\n\n```\n{'y' * 200}\n```\n{'|wide' * 30}\n{'|-' * 30}"))
    tab.box.fill("z" * 200)
    tab.box.press("Enter")
    tab.shows()
    tab.button("Send").tap()
    tab.wait_for_rest()
    assert tab.page.locator("#log").evaluate("(log) => [log.scrollWidth - log.clientWidth, innerWidth]") == [0, 320]
    assert tab.button("Regenerate").bounding_box()["width"] >= 44

    expect(tab.titles).to_be_hidden()
    tab.button("Chats").tap()
    tab.titles.tap()
    expect(tab.titles).to_be_hidden()


def test_the_theme_follows_the_system_unless_one_is_chosen(visit, script):
    tab = visit(script.url, color_scheme="dark")
    expect(tab.page.locator("html")).to_have_css("background-color", "rgb(28, 26, 24)")
    tab.press("Settings")
    tab.page.get_by_label("Theme").select_option("Light")
    tab.reload()
    expect(tab.page.locator("html")).to_have_css("background-color", "rgb(251, 249, 246)")
