"""Reads the flags out of the manual page."""

import re
from typing import NamedTuple


class Flag(NamedTuple):
    names: list[str]
    value: str
    commands: list[str]
    variable: str


def manual_flags(roff: str) -> list[Flag]:
    section = roff.replace("\\-", "-").split(".SH FLAGS")[1].split(".SH ")[0]
    flags = []
    for entry in section.split(".TP\n")[1:]:
        head, rest = entry.split("\n", 1)
        commands, variable = re.search(r"^\[(.*)\]\n(?:\\fB(\w+))?", rest, re.MULTILINE).groups("")
        value = "".join(re.findall(r"\\fI(.*)\\fR", head))
        flags.append(Flag(re.findall(r"\\fB(.*?)\\fR", head), value, commands.split(", "), variable))
    return flags
