"""What the sources' tables of flags and routes hold."""

import re
from pathlib import Path

SOURCES = Path(__file__).resolve().parents[2] / "src"
FLAG_TABLE = "".join((SOURCES / "cli" / name).read_text() for name in ("flag_table.c", "reply_flags.c"))
FLAG_NAMES = re.findall(r'^    \{"(-[^"]+)"', FLAG_TABLE, re.MULTILINE)  # of each row, with spaces between them


def served_routes() -> set[tuple[str, str]]:
    """Each method and path."""
    tables = "".join(path.read_text() for path in (SOURCES / "server").rglob("routes.c"))
    return set(re.findall(r'\{"([A-Z]+)", "(/[^"]*)"', tables))
