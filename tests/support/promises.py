"""The lists in tests/compatibility. Each line is something that users' programs and scripts may rely on."""

import os
from collections.abc import Iterable
from pathlib import Path

FOLDER = Path(__file__).resolve().parents[1] / "compatibility"


def listed(name: str) -> set[str]:
    return set((FOLDER / name).read_text().splitlines())


def hold_to(name: str, lines: Iterable[str]) -> None:
    """No listed line may be gone. A new one has to be listed too, which HEARTH_EXTEND_LISTS=1 does."""
    promised, found = listed(name), set(lines)
    gone, new = sorted(promised - found), sorted(found - promised)
    assert not gone, f"{name} promises what is now gone or changed:\n" + "\n".join(gone)
    if new and os.environ.get("HEARTH_EXTEND_LISTS") == "1":
        (FOLDER / name).write_text("".join(f"{line}\n" for line in sorted(found)))
    else:
        assert not new, f"HEARTH_EXTEND_LISTS=1 adds these to {name}:\n" + "\n".join(new)
