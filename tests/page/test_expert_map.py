"""The sheet of experts, with the real server."""

import pytest
from support.serving import serve
from tab import expect

pytestmark = pytest.mark.slow

# For each cell, the first letter of the tier whose swatch is nearest in colour.
READ_MAP = """([layers, experts]) => {
    const canvas = document.getElementById("expert-map");
    const swatches = [...document.querySelectorAll(".swatch")].map((node) =>
        [node.classList[1][0], getComputedStyle(node).backgroundColor.match(/\\d+/g)]);
    return Array.from({ length: layers * experts }, (_, i) => {
        const [x, y] = [(i % experts + 0.4) / experts, (Math.floor(i / experts) + 0.4) / layers];
        const pixel = canvas.getContext("2d").getImageData(x * canvas.width, y * canvas.height, 1, 1).data;
        return swatches.find(([, colour]) => colour.every((part, j) => Math.abs(part - pixel[j]) < 6))?.[0] ?? "?";
    }).join("");
}"""


def test_the_map_and_the_hit_rates_follow_the_server(visit, hearth_bin, synth):
    with serve(hearth_bin, synth("tiny-qwen35moe"), "-dev", "none", "-c", 256, "--expert-l2-mib", 4) as server:
        tab = visit(server.url)
        tab.press("Experts")
        in_ram = tab.page.get_by_role("row", name="RAM")
        expect(in_ram).to_contain_text("––")
        server.json("/completion", {"prompt": "Hello", "n_predict": 40, "ignore_eos": True})
        found = server.json("/experts")
        ram, file = (tier["uses"] for tier in found["tiers"])
        expect(in_ram).to_contain_text(f"{100 * ram / (ram + file):.1f} %")
        expect(tab.page.get_by_role("img", name="16 experts in 4 layers")).to_be_visible()
        assert tab.page.evaluate(READ_MAP, [4, 16]) == "".join(layer["tiers"] for layer in found["layers"])
    expect(tab.page.locator("#experts-failure")).to_contain_text("cannot be reached")


def test_a_model_without_tiers_has_no_button(visit, real):
    tab = visit(real.url)
    expect(tab.page.locator("#context")).to_be_visible()
    expect(tab.button("Experts")).to_be_hidden()
