"""The order of the folders in docs/architecture.md holds for every #include."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SUFFIXES = {".c", ".h", ".cu", ".cuh", ".glsl", ".comp"}

# Narrower than the order: these name no backend or no model, or are clients of hearth.h.
BARRED = {"backend": {"model"}, "experts": {"model", "backend"}, "state": {"model", "backend"}}
CLIENTS, FOR_CLIENTS = {"server", "cli"}, {"base", "text", "page", "server"}


def documented_order() -> list[str]:
    rows = re.findall(r"^\| (`src/.*?) \|", (ROOT / "docs/architecture.md").read_text(), re.M)
    return re.findall(r"`src/(\w+)/`", " ".join(rows))


def forbidden_includes(folder: str, text: str, order: list[str]) -> list[str]:
    allowed = set(order[: order.index(folder)]) - BARRED.get(folder, set())
    allowed = (allowed & FOR_CLIENTS if folder in CLIENTS else allowed) | {folder}
    included = re.findall(r'^\s*#\s*include\s*["<]([^">]+)', text, re.M)
    return [path for path in included if path.split("/")[0] in {*order, ".."} - allowed]


def test_the_manual_lists_every_folder():
    assert sorted(documented_order()) == sorted(path.name for path in (ROOT / "src").iterdir() if path.is_dir())


def test_a_folder_includes_only_those_above_it():
    order = documented_order()
    found = {
        str(path.relative_to(ROOT)): forbidden_includes(folder, path.read_text(), order)
        for folder in order
        for path in (ROOT / "src" / folder).rglob("*")
        if path.suffix in SUFFIXES
    }
    assert len(found) > 500
    assert {path: includes for path, includes in found.items() if includes} == {}


@pytest.mark.parametrize(
    ("folder", "header"),
    [("base", "text/json.h"), ("backend", "model/model.h"), ("server", "engine/engine.h"), ("plan", "../cli/flags.h")],
)
def test_a_wrong_include_is_found(folder, header):
    text = f'#include <stdio.h>\n#include "base/error.h"\n#include "{header}"\n'
    assert forbidden_includes(folder, text, documented_order()) == [header]
