"""Markdown, called in the browser."""

import random

import pytest
from scripted import says
from support.serving import PATIENCE
from tab import expect

pytestmark = pytest.mark.slow

# Gives `body` the function render(...steps), which shows each [text, growing] in one view, and describes its nodes.
WITH_RENDER = """async (input) => {
    const { MarkdownView } = await import("./markdown.js");
    const detail = (node) => node.href ?? (node.start > 1 ? node.start : /center|right/.exec(node.className)?.[0]);
    const inside = (node) => [...node.childNodes].map(describe).join("");
    function describe(node) {
        if (node instanceof Text) return node.data;
        if (node.matches("figure")) return `fence[${node.firstChild.textContent}](${node.lastChild.textContent})`;
        if (node.matches("div, thead, tbody")) return inside(node);
        return `${node.localName}${detail(node) ? `[${detail(node)}]` : ""}(${inside(node)})`;
    }
    function render(...steps) {
        const view = new MarkdownView();
        for (const step of steps) view.show(...step);
        return inside(view.node);
    }
    return BODY;
}"""

BLOCKS = {
    "one\r\ntwo\r\n\r\n three": "p(one\ntwo)p(three)",
    "# A\n## *B*\n###### C\n#tag": "h3(A)h4(em(B))h6(C)p(#tag)",
    "a\n---\n* * *": "p(a)hr()hr()",
    "- a\n  - b\n\n- c\n\t- d\ne": "ul(li(p(a)ul(li(p(b))))li(p(c)ul(li(p(d)))))p(e)",
    "Steps:\n3. a\n  - b\n4) c\n- d": "p(Steps:)ol[3](li(p(a)ul(li(p(b))))li(p(c)))ul(li(p(d)))",
    "> a\n> > b\n\nc": "blockquote(p(a)blockquote(p(b)))p(c)",
    "```c\n\t* p = *q*;\n\n<b>\n```\na": "fence[c](\t* p = *q*;\n\n<b>)p(a)",
    "````md\n```\nx\n```\n````": "fence[md](```\nx\n```)",
    "1. a\n   ~~~\n    b\n   ~~~": "ol(li(p(a)fence[]( b)))",
    "```\nunclosed": "fence[](unclosed)",
    "x\n| a | b |\n|:-:|--:|\n| `1\\|2` | 3<br>4 | 5 |": (
        "p(x)table(tr(th[center](a)th[right](b))tr(td[center](code(1|2))td[right](3\n4)td(5)))"
    ),
    "a | b\nc | d": "p(a | b\nc | d)",
}
INLINE = {
    "*a* **b** ***c*** _d_ __e__ ~~f~~": "em(a) strong(b) em(strong(c)) em(d) strong(e) del(f)",
    "*a **b** c* **d *e*** *f**g**h*": "em(a strong(b) c) strong(d em(e)) em(fstrong(g)h)",
    '*She smiles.* "Hi," *she says,\nand waves.*Bye': 'em(She smiles.) "Hi," em(she says,\nand waves.)Bye',
    '*"Well..."* *he says "*no*" twice*': 'em("Well...") em(he says "em(no)" twice)',
    "* sighs *": "* sighs *",
    "**注意：**这是": "strong(注意：)这是",
    "2 * 3 * 4, 2*3*4, *.c and *.h, (char*)p, (int*)q": "2 * 3 * 4, 2*3*4, *.c and *.h, (char*)p, (int*)q",
    r"snake_case_name ~5 \*a\* C:\dir *open": r"snake_case_name ~5 *a* C:\dir *open",
    "`*a*` `` b`c `` ```d``` `e": "code(*a*) code(b`c) code(d) `e",
    '[*a*](https://a.example/x_(y) "t") [1] (b)': "a[https://a.example/x_(y)](em(a)) [1] (b)",
    "(see http://a.example/a_b_c).": "(see a[http://a.example/a_b_c](http://a.example/a_b_c)).",
    "<mailto:a@b.example>": "a[mailto:a@b.example](mailto:a@b.example)",
    "[http://a.example](http://b.example)": "a[http://b.example/](http://a.example)",
    "![a cat](http://a.example/c.png)": "a[http://a.example/c.png](Image: a cat)",
}
GROWING = {"*She walks": "p(em(She walks))", "- **Bo": "ul(li(p(strong(Bo))))", "*a\n\nb *.c": "p(*a)p(b *.c)"}


def run(tab, body: str, argument):
    """Not `evaluate`, which would wait for ever on a hang."""
    code = WITH_RENDER.replace("BODY", body)
    return tab.page.wait_for_function(code, arg=argument, timeout=PATIENCE * 1000).json_value()


def test_each_text_gives_its_nodes(tab):
    whole = BLOCKS | {text: f"p({nodes})" for text, nodes in INLINE.items()}
    for cases, growing in (whole, False), (GROWING, True):
        rendered = run(tab, "input.map((step) => render(step))", [[text, growing] for text in cases])
        assert dict(zip(cases, rendered, strict=True)) == cases


def test_a_text_that_arrives_in_pieces_ends_as_if_it_came_whole(tab):
    rng = random.Random(5)
    parts = [*BLOCKS, *INLINE, "\n", "\n", "\n\n", "  ", "- ", "> ", "1", ".", "|", "|-|", "-", "`", "```", "*", "#"]
    texts = ["".join(rng.choice(parts) + rng.choice(["", "\n"]) for _ in range(6)) for _ in range(150)]
    by_letter = "render(['other\\n\\na\\n\\nb\\n\\n'], ...[...text].map((_, n) => [text.slice(0, n), true]), [text])"
    for text, (pieces, whole) in zip(
        texts, run(tab, f"input.map((text) => [{by_letter}, render([text])])", texts), strict=True
    ):
        assert pieces == whole, text


def test_awkward_texts_of_a_megabyte_neither_hang_nor_nest_without_end(tab):
    """Work that grew with the square of these lengths would take many minutes."""
    units = ["*a ", "[", "[a](", " ", "\t", "> ", "- ", "|", "_a_b", "\n", "`"]
    texts = [["", unit, 1_000_000 // len(unit), "x"] for unit in units]
    texts += [["http://a", ".", 1_000_000, " "], ["- a", "\n", 300_000, "b"], ["", "<http://a", 5000, ""]]
    texts += [["*a " * 5000, "a* ", 5000, ""], ["|a" * 5000 + "\n" + "|-" * 5000, "\n|", 5000, ""]]
    depths = run(
        tab,
        """input.map(([start, unit, count, end]) => {
            const view = new MarkdownView();
            view.show(start + unit.repeat(count) + end);
            const depth = (node) => [...node.children].reduce((most, child) => Math.max(most, 1 + depth(child)), 0);
            return depth(view.node);
        })""",
        texts,
    )
    assert min(depths) >= 1 and max(depths) <= 25


def test_a_reply_can_neither_run_nor_load_anything(tab, script):
    bait = script.url + "bait"
    inert = [
        "<script>window.ran = 1</script>",
        "<img src=bait onerror='window.ran = 1'> <iframe src=bait></iframe> <style>@import 'bait';</style>",
        "[a](javascript:window.ran=1) [b](JaVaScRiPt:ran=1) [c](data:text/html,x) [d](bait) [e](//a.example)",
        "![f](data:image/svg+xml,x) <javascript:ran=1> [g](java&#115;cript:ran=1) [h](\x01javascript:ran=1)",
    ]
    linked = f'![i]({bait}) [j]({bait}"onclick="ran=1)\n```"><img src=bait>\n</code><img src=bait>\n```'
    script.replies.append(says("\n\n".join([*inert, linked])))
    tab.ask(inert[1])

    reply = tab.messages.last
    assert reply.locator("p").all_text_contents()[:4] == inert
    assert reply.locator("a").evaluate_all("(links) => links.map((a) => [a.href, a.rel])") == [
        [bait, "noopener noreferrer"],
        [bait + "%22onclick=%22ran=1", "noopener noreferrer"],
    ]
    expect(tab.page.locator(":is(#messages, #chats) :is(img, script, iframe, style, [onclick])")).to_have_count(0)
    assert tab.page.evaluate("window.ran") is None
    assert not [path for path in script.paths if "bait" in path]

    refusal = tab.page.evaluate("() => { try { document.body.innerHTML = 'x' } catch (error) { return error.name } }")
    assert refusal == "TypeError"


@pytest.mark.parametrize("before", ["", "delete Navigator.prototype.clipboard"], ids=["localhost", "plain HTTP"])
def test_code_is_copied_exactly(visit, script, before):
    tab = visit(script.url, before, permissions=["clipboard-write"])
    code = f"if a < b:\n\tprint('*é*')  # {len(before)}"
    script.replies.append(says(f"```python\n{code}\n```"))
    tab.ask("Code, please")
    tab.press("Copy code")
    expect(tab.page.locator("#announcer")).to_have_text("Copied")
    tab.box.press("Control+v")
    expect(tab.box).to_have_value(code)
