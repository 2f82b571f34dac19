"""docs/llama-server.md says of each flag and route what the program does with it, and leaves none out."""

import re
from pathlib import Path

import pytest
from support.serving import force
from support.tables import FLAG_TABLE, served_routes

ROOT = Path(__file__).resolve().parents[2]
SECTIONS = dict(re.findall(r"^### (.+)\n((?s:.*?))(?=^#|\Z)", (ROOT / "docs/llama-server.md").read_text(), re.M))


def listed(title: str, pattern: str) -> list:
    """From the first column of a section's table."""
    return re.findall(pattern, " ".join(re.findall(r"^\| (.*?) \|", SECTIONS[title], re.M)))


def flags(kind: str) -> list[str]:
    return listed(f"Flags: {kind}", r"`(-[\w.-]+)`")


def routes(kind: str) -> list[tuple[str, str]]:
    return listed(f"Routes: {kind}", r"`([A-Z]+) (/\S*)`")


KINDS = ["supported", "not needed", "missing"]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    """--log-file=7 makes a file."""
    monkeypatch.chdir(tmp_path)


def complaints(hearth, *names: str) -> str:
    return hearth("serve", *(f"{name}=7" for name in names), "--version", check=False).stderr


def test_supported_flags_are_in_the_tables_for_serve():
    assert len(flags("supported")) > 100
    rows = re.findall(r'^    \{"(-[^"]+)", (?:"[^"]+"|[A-Z_]+),\s+([A-Z |]+),', FLAG_TABLE, re.M)
    served = {
        name
        for names, by in rows
        if re.search("SERVE|GENERATES|DRAFTS|SEES|RUNS|OPENS|ALL", by)
        for name in names.split()
    }
    assert set(flags("supported")) - served == set()


def test_flags_that_are_not_needed_get_a_notice_each(hearth):
    lines = complaints(hearth, *flags("not needed")).splitlines()
    assert [re.fullmatch(r"hearth: (\S+) has no effect: .+", line)[1] for line in lines] == flags("not needed")


def test_missing_flags_are_errors(hearth):
    assert flags("missing")
    for flag in flags("missing"):
        assert re.fullmatch(rf"hearth: error: {flag}: .+ is not supported\n", complaints(hearth, flag))


@pytest.mark.parametrize("kind", KINDS)
def test_each_route_is_treated_as_the_page_says(server, kind):
    def exists(method: str, path: str) -> bool:
        response, body = server.fetch(path, b"[]", method=method)
        return response.status != 405 and b"there is no route" not in body

    assert routes(kind)
    assert [route for route in routes(kind) if exists(*route) != (kind == "supported")] == []


def test_the_page_has_every_route_of_the_tables():
    on_the_page = {(method, re.sub(r"(?<=/)(ID|N)$", "", path)) for method, path in routes("supported")}
    assert served_routes() == on_the_page - {("GET", "/")}


def test_no_flag_is_both_hearth_s_own_and_foreign():
    texts = re.findall(r'"(-[^"]+)"', (ROOT / "src/cli/foreign_flags.c").read_text())
    foreign = {name.rstrip("=") for text in texts for name in text.split()}
    assert len(foreign) > 200 and foreign & set(flags("supported")) == set()


@pytest.mark.slow
def test_the_page_has_all_that_llama_server_documents(hearth, llama_cpp_source):
    manual = (llama_cpp_source / "tools/server/README.md").read_text()
    rows = re.findall(r"^\| `(-[^`]+)` \|(.*)", manual, re.M)
    names = {name for first, _ in rows for name in re.findall(r"(?:^|, )(-[\w.-]+)", first)}
    assert len(names) > 300 and names - {flag for kind in KINDS for flag in flags(kind)} == set()
    paths = {path.replace("{id_slot}", "N") for path in re.findall(r"^### \S+ `(/[^`?]+)", manual, re.M)}
    assert len(paths) > 20 and paths - {path for kind in KINDS for _, path in routes(kind)} == set()

    for variable in re.findall(r"env: (LLAMA_\w+)", manual):
        if f'"{variable}"' not in FLAG_TABLE:
            assert variable in hearth("serve", env={variable: "7"}, check=False).stderr


def test_a_typical_launch_script_starts(start):
    line = "-ngl 99 -t 4 -c 24576 --parallel 1 -ctk q8_0 -ctv q8_0 -fa on --jinja --no-mmap --load-mode none -b 2048 "
    with start(*line.split(), "-ub", 512, "--alias", "x") as server:
        reply = server.json("/v1/chat/completions", {"messages": [{"role": "user", "content": "hi"}]} | force(65))
        assert (reply["model"], reply["choices"][0]["message"]["content"]) == ("x", "A")
        assert [slot["n_ctx"] for slot in server.json("/slots")] == [24576]
