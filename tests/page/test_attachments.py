"""Images in the message box, in messages and in saved chats."""

import base64
import io

import pytest
from PIL import Image
from scripted import says
from support.pictures import data_url, picture, saved
from tab import chat_file, expect

pytestmark = pytest.mark.slow

PNG = saved(picture())
HAND_OVER = """(box, [kind, bytes]) => {
    const files = new DataTransfer();
    files.items.add(new File([new Uint8Array(bytes)], "shot.png", { type: "image/png" }));
    const options = { bubbles: true, cancelable: true, clipboardData: files, dataTransfer: files };
    box.dispatchEvent(kind === "paste" ? new ClipboardEvent(kind, options) : new DragEvent(kind, options));
}"""


def choose(tab, **files):
    with tab.page.expect_file_chooser() as chooser:
        tab.press("Add images")
    chooser.value.set_files([{"name": name, "mimeType": "image/png", "buffer": data} for name, data in files.items()])


def test_images_are_chosen_pasted_or_dropped_and_stay_with_their_message(visit, script):
    script.sees = True
    script.replies += [says("Blocks"), says("Still blocks")]
    tab = visit(script.url)
    waiting = tab.page.get_by_role("list", name="Images to send").get_by_role("img")
    jpeg, sideways = saved(picture(), "JPEG"), Image.Exif()
    sideways[0x112] = 6
    large = saved(Image.new("RGB", (600, 200)), "JPEG", exif=sideways) + bytes(2 << 20)
    choose(tab, misnamed=jpeg, broken=b"hello", unwanted=PNG, webp=saved(picture(), "WebP"), large=large)
    expect(waiting).to_have_count(4)
    expect(tab.notices).to_contain_text("broken is not an image")
    tab.press("Remove image 2")
    for count, kind in (4, "paste"), (5, "drop"):
        tab.box.evaluate(HAND_OVER, [kind, list(PNG)])
        expect(waiting).to_have_count(count)
    tab.ask("")
    expect(waiting).to_have_count(0)
    [(_, parts)] = script.sent()
    urls = [part["image_url"]["url"] for part in parts]
    assert [urls[0], *urls[3:]] == [data_url(jpeg, "image/jpeg"), data_url(PNG), data_url(PNG)]
    redrawn = [Image.open(io.BytesIO(base64.b64decode(url.split(",")[1]))) for url in urls[1:3]]
    assert [(image.format, image.size) for image in redrawn] == [("PNG", (37, 22)), ("PNG", (200, 600))]

    tab.reload()
    expect(tab.page.locator("article img").first).to_have_js_property("naturalWidth", 37)
    tab.ask("And now?")
    assert script.sent() == [("user", parts), ("assistant", "Blocks"), ("user", "And now?")]
    [record] = tab.export()["chats"]
    assert (record["version"], record["messages"][0]["images"]) == (2, urls)


def test_a_model_that_sees_nothing_takes_none_and_a_saved_image_is_no_address(tab):
    expect(tab.page.locator("#context")).to_be_visible()
    expect(tab.button("Add images")).to_be_hidden()
    tab.box.evaluate(HAND_OVER, ["paste", list(PNG)])
    expect(tab.notices).to_contain_text("This model sees no images")
    file = chat_file(linked=["Look"])
    file["chats"][0]["messages"][0]["images"] = ["icon.svg"]
    tab.upload(file)
    expect(tab.notices).to_contain_text("1 could not be read")
