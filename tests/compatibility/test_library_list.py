"""hearth.h and the shared library against library.txt: calls, constants, and where each field lies."""

import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest
from support.promises import hold_to, listed

INCLUDE = Path(__file__).resolve().parents[2] / "include"
HEADER = re.sub(r"/\*.*?\*/", "", (INCLUDE / "hearth.h").read_text(), flags=re.DOTALL)
STRUCTS = dict(re.findall(r"typedef struct (\w+) \{(.*?)\}", HEADER, re.DOTALL))
CALLS = re.findall(r"^(\w[\w *]*?\b(hearth_\w+))(\([^;]*\));", HEADER, re.MULTILINE)
SIZED = [name for name, body in STRUCTS.items() if body.split()[:2] == ["size_t", "size;"]]
# The library allocates these one at a time, so a program never needs their size.
HANDED_OUT = [f"hearth_{name}" for name in "info memory policy_info image prompt part event actions step".split()]  # noqa: SIM905


def without_names(parameters: str) -> str:
    return re.sub(r" ?(?<=[ *])\w+(?=[,)])", "", " ".join(parameters.split()))


def fields_of(body: str) -> Iterator[tuple[str, str]]:
    """Each field's name and type."""
    for declaration in filter(None, (" ".join(text.split()) for text in body.split(";"))):
        if call := re.fullmatch(r"(.*)\(\*(\w+)\)(.*)", declaration):
            yield call[2], f"{call[1]}(*){without_names(call[3])}"
            continue
        base, declarators = re.fullmatch(r"((?:const )?\w+) (.*)", declaration).groups()
        for declarator in declarators.split(", "):
            stars, name, length = re.fullmatch(r"(.*?)(\w+)(\[\w+\])?", declarator).groups("")
            yield name, f"{base} {stars}".strip() + length


@pytest.fixture(scope="module")
def lines(tmp_path_factory) -> list[str]:
    """A program prints them, so the numbers are the compiler's."""
    prints = [f'"{start}{without_names(parameters)}\\n"' for start, _, parameters in CALLS]
    for name in sorted(set(re.findall(r"\bHEARTH_[A-Z_]+", HEADER)) - {"HEARTH_H"}):
        is_text = f'#define {name} "' in HEADER
        prints.append(f'"{name} = %s\\n", {name}' if is_text else f'"{name} = %lld\\n", (long long){name}')
    for struct, body in STRUCTS.items():
        if struct not in HANDED_OUT:
            prints.append(f'"{struct} has {"at least " * (struct in SIZED)}%zu bytes\\n", sizeof({struct})')
        for field, kind in fields_of(body):
            if field != "reserved":
                place = f"offsetof({struct}, {field}), sizeof(({struct} *)0)->{field}"
                prints.append(f'"{struct}.{field} at %zu, %zu bytes: {kind}\\n", {place}')
    program = tmp_path_factory.mktemp("layout") / "layout"
    source = (
        "#include <hearth.h>\n#include <stdio.h>\nint main(void) {" + "".join(f"printf({p});" for p in prints) + "}"
    )
    subprocess.run(["cc", "-xc", "-", "-I", INCLUDE, "-o", program], input=source, text=True, check=True)
    return subprocess.run(program, capture_output=True, text=True, check=True).stdout.splitlines()


def sizes_of(struct: str, lines: set[str]) -> list[int]:
    return sorted(int(line.split()[-2]) for line in lines if line.startswith(f"{struct} has at least"))


def test_the_header_keeps_its_promises(lines):
    """Padding may hold anything. So what a struct gains starts at its old size, since an older program's padding would
    be read as a field, and has no gap, which an older library would take for a field that it lacks."""
    old, now = listed("library.txt"), set(lines)
    for struct in SIZED:
        if old_sizes := sizes_of(struct, old):
            gained = (re.match(rf"{struct}\.\w+ at (\d+), (\d+)", line) for line in now - old)
            filled = sorted(byte for m in gained if m for byte in range(int(m[1]), int(m[1]) + int(m[2])))
            added = range(old_sizes[-1], *sizes_of(struct, now))
            assert filled == list(added), f"the new fields of {struct} must fill all after byte {old_sizes[-1]}"
            now |= {f"{struct} has at least {size} bytes" for size in old_sizes}
    hold_to("library.txt", now)


def test_the_library_exports_the_headers_calls_and_nothing_else(hearth_bin):
    library = hearth_bin.parent / "libhearth.so"
    exported = subprocess.check_output(["nm", "--dynamic", "--defined-only", "-j", library], text=True).split()
    assert sorted(exported) == sorted(name for start, name, _ in CALLS if not start.startswith("typedef"))
    assert "soname: [libhearth.so.0]" in subprocess.check_output(["readelf", "--dynamic", library], text=True)
