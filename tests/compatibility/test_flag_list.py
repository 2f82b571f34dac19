"""Commands, flags and variables against flags.txt."""

import re
from collections.abc import Iterator
from pathlib import Path

from support.manual import manual_flags
from support.promises import hold_to

SOURCES = Path(__file__).resolve().parents[2] / "src"


def own_flags(hearth) -> Iterator[str]:
    for flag in manual_flags(hearth("--manual").stdout):
        values = flag.value.split("|") if "|" in flag.value else ["VALUE" if flag.value else ""]
        for name in flag.names:
            yield f"{name} is known"
            yield from (f"{name} {value}".strip() + f" for {command}" for value in values for command in flag.commands)
            if flag.variable:
                yield f"{flag.variable} sets {name}"


def foreign_flags() -> Iterator[str]:
    """They get a notice or take their neutral value, so a launch script may have them. They may become Hearth's own."""
    table = re.search(r"families\[\] = \{(.*?)^\};", (SOURCES / "cli/foreign_flags.c").read_text(), re.M | re.S)[1]
    for names in re.findall(r'^    \{((?:"[^"]*"\s*)+),', table, re.MULTILINE):
        yield from (f"{name} is known" for name in re.findall(r'(?<![^ "])-[\w-]+', names))


def other_variables() -> Iterator[str]:
    for path in SOURCES.rglob("*.c"):
        for line in re.findall(r"(?:getenv\(|environment_get\(|variable\(|variables\[\] =).*", path.read_text()):
            yield from (f"{name} is read" for name in re.findall(r'"([A-Z][A-Z_]+)"', line))


def test_every_flag_and_variable_stays(hearth):
    hold_to("flags.txt", [*own_flags(hearth), *foreign_flags(), *other_variables()])
