"""The language against Jinja2: the table that the C tests use, and seeded random templates."""

import itertools
import json
import os
import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from templates.rendering import by_hearth, by_jinja2, texts

TABLE = json.loads(Path(__file__).with_name("language.json").read_text(encoding="utf-8"))
CASES = [case for cases in TABLE["cases"].values() for case in cases]
REQUESTS = [TABLE["variables"]]

VALUES = [None, True, 0, -2, 3, 2.5, "", " é,B\n", "1", [], [3, 1, 2], ["b", "A"], {}, {"1": 1.5, "": [None]}]
FILTERS = re.findall(
    r"\S+",
    """
    length list first last min max sum sort string trim lower upper capitalize title int float abs tojson round indent
    join dictsort e unique|list items|list select|list reverse|list join(b) default(b,true) replace(b,'x')
""",
)
TESTS = re.findall(r"\S+", "defined none number integer float boolean string mapping sequence iterable odd lower")
METHODS = ["split", "rsplit", "strip", "find", "rfind", "count", "endswith", "partition", "get", "format"]
EXPRESSIONS = [
    *(f"a|{name}" for name in FILTERS),
    *(f"a is {name}" for name in TESTS),
    *(f"a.{name}(b)" for name in METHODS),
    *(f"a {op} b" for op in ["+", "-", "*", "/", "//", "%", "~", "==", "<", ">=", "in", "and", "or"]),
    *["a[b]", "a[b:]", "a[:b]", "a[::b]"],
]

pytestmark = pytest.mark.filterwarnings("ignore:invalid escape sequence")


def test_the_table_holds_what_jinja2_gives():
    assert [[text, *texts(by_jinja2(text, REQUESTS))] for text, _ in CASES] == CASES


@pytest.mark.skipif(
    not Path("/usr/share/i18n/charmaps").is_dir() or not shutil.which("localedef"), reason="needs the package locales"
)
def test_a_locale_with_a_decimal_comma_changes_nothing(tmp_path, monkeypatch):
    (tmp_path / "source").write_text('LC_NUMERIC\ndecimal_point ","\nthousands_sep "."\ngrouping 3\nEND LC_NUMERIC\n')
    subprocess.run(["localedef", "-c", "-i", tmp_path / "source", tmp_path / "comma"], capture_output=True)
    for name in [name for name in os.environ if name.startswith(("LC_", "LANG"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("LOCPATH", str(tmp_path))
    monkeypatch.setenv("LC_NUMERIC", "comma")
    assert subprocess.run(["locale", "decimal_point"], capture_output=True).stdout == b",\n"
    reals = "{{ 1.5 }} {{ '2.5'|float }} {{ '2,5'|float(7) }} {{ '3.5'|int }} {{ '%.2f' % 0.25 }} {{ 0.26|round(1) }}"
    cases = [*CASES, [reals, "1.5 2.5 7 3 0.25 0.3"]]
    results = by_hearth([(text, REQUESTS) for text, _ in cases])
    assert [[text, *texts(result)] for (text, _), result in zip(cases, results, strict=True)] == cases


def test_white_space_control():
    rng = random.Random(1)

    def piece(inside):
        left, right = (rng.choice(["", "", "-", "+"]) for _ in range(2))
        gap = "".join(rng.choices([" ", "\t", "\n", "\r\n", "x", "\u00a0"], k=rng.randrange(4)))
        return gap + inside.replace("<", left).replace(">", right)

    def template():
        middle = rng.choices(["{{< 1 }}", "{{ 2 -}}", "{#< c >#}", "{%< set a = 1 >%}", ""], k=3)
        ends = rng.choice([("{%< if 1 >%}", "{%< endif >%}"), ("{%< raw %}", "{%< endraw >%}")])
        return "".join(map(piece, [ends[0], *middle, ends[1], ""]))

    jobs = [(template(), [{}]) for _ in range(500)]
    for job, ours in zip(jobs, by_hearth(jobs), strict=True):
        assert ours == by_jinja2(*job), job


def test_every_operation_on_every_kind_of_value():
    """Hearth accepts a few things that Python refuses, so only Jinja2's successes are compared."""
    a_values, b_values = ([{}, *({name: value} for value in VALUES)] for name in "ab")
    requests = [a | b for a, b in itertools.product(a_values, b_values)]
    jobs = [(f"{{{{ [{expression}] }}}}", requests) for expression in EXPRESSIONS]
    for job, results in zip(jobs, by_hearth(jobs), strict=True):
        expected = texts(by_jinja2(*job))
        assert any(expected), job[0]
        for request, ours, theirs in zip(requests, results, expected, strict=True):
            assert theirs in (ours, None), (job[0], request)


@pytest.mark.bad_input
def test_damaged_templates_render_or_name_a_line():
    rng = random.Random(2)
    damaged = []
    for (text, _), (other, _) in zip(CASES * 30, rng.choices(CASES, k=30 * len(CASES)), strict=True):
        cut, start = rng.randint(0, len(text)), rng.randint(0, len(other))
        patch = rng.choice(["", other[start : start + rng.randrange(9)], "9223372036854775807", "\0", "-"])
        damaged += [text[:cut], text[:cut] + patch + text[cut + rng.randrange(4) :]]
    errors = [r["error"] for (r,) in by_hearth([(text, REQUESTS) for text in damaged]) if isinstance(r, dict)]
    assert 0 < len(errors) < len(damaged)
    assert [error for error in errors if not error.startswith("line ")] == []
