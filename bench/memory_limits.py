"""Holds an engine to so much RAM, its page cache included, and measures the disk under a file. For Linux."""

import ctypes
import mmap
import os
import random
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

GROUPS = Path("/sys/fs/cgroup")
READERS = 32


@dataclass(frozen=True)
class Limit:
    description: str
    enter: Callable[[], object] | None = None  # for a new process to call before it starts its program


def make_group(limit_bytes: int) -> Path:
    """Below this process's own group, so that the limits on that still hold."""
    groups = Path("/proc/self/cgroup").read_text()
    if first_version := re.search(r"^\d+:memory:/(.*)", groups, re.MULTILINE):
        parent, limit, swap = GROUPS / "memory" / first_version[1], "memory.limit_in_bytes", "memory.swappiness"
    elif second_version := re.search(r"^0::/(.*)", groups, re.MULTILINE):
        parent, limit, swap = GROUPS / second_version[1], "memory.max", "memory.swap.max"
    else:
        raise OSError("this system has no control groups for memory")
    group = parent / f"hearth-bench-{os.getpid()}"
    group.mkdir()
    try:
        with (group / limit).open("r+") as setting:  # never made: in a plain folder it would limit nothing
            setting.write(str(limit_bytes))
    except OSError:
        group.rmdir()
        raise
    with suppress(OSError):
        (group / swap).write_text("0")
    return group


def available_bytes() -> int:
    match = re.search(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())
    if not match:
        raise OSError("/proc/meminfo does not say how much memory is available")
    return int(match[1]) << 10


@contextmanager
def balloon(limit_bytes: int) -> Iterator[Limit]:
    """Takes all other memory from the whole machine."""
    size, step = available_bytes() - limit_bytes, 1 << 30
    if size <= 0:
        raise OSError(f"less than {limit_bytes >> 20} MiB of RAM are available")
    library = ctypes.CDLL(None, use_errno=True)
    with mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_DONTFORK)
        with suppress(OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
        start = ctypes.addressof(ctypes.c_char.from_buffer(memory))

        def lock(at: int) -> None:
            if library.mlock(ctypes.c_void_p(start + at), ctypes.c_size_t(min(step, size - at))):
                raise OSError(f"cannot lock {size >> 20} MiB: {os.strerror(ctypes.get_errno())}")

        with ThreadPoolExecutor() as threads:
            list(threads.map(lock, range(0, size, step)))
        yield Limit(f"a locked balloon of {size >> 20} MiB")


@contextmanager
def limit_memory(limit_bytes: int, way: str) -> Iterator[Limit]:
    """`way` is cgroup, balloon, or auto for the first of them that works."""
    group = None
    try:
        group = None if way == "balloon" else make_group(limit_bytes)
    except OSError:
        if way == "cgroup":
            raise
    if not group:
        with balloon(limit_bytes) as limit:
            yield limit
        return
    members = group / "cgroup.procs"
    try:
        yield Limit("a control group", lambda: members.write_text(str(os.getpid())))
    finally:
        group.rmdir()


def forget_pages(path: Path) -> None:
    """Takes the file out of the page cache."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def read_ahead_kib(path: Path) -> int | None:
    """What the system reads around each page that a mapping of the file lacks."""
    number = path.stat().st_dev
    device = Path(f"/sys/dev/block/{os.major(number)}:{os.minor(number)}").resolve()
    for disk in (device, device.parent):  # a partition has its disk's
        with suppress(OSError):
            return int((disk / "queue" / "read_ahead_kb").read_text())
    return None


def disk_rate(path: Path, piece_bytes: int, seconds: float) -> float:
    """Bytes per second, of many direct reads at once from random places."""
    piece_bytes += -piece_bytes % mmap.PAGESIZE
    pieces = path.stat().st_size // piece_bytes
    file = os.open(path, os.O_RDONLY | os.O_DIRECT)

    def read(seed: int) -> int:
        places, done = random.Random(seed), 0
        with mmap.mmap(-1, piece_bytes) as piece:
            while not done or time.monotonic() < start + seconds:
                done += os.preadv(file, [piece], places.randrange(pieces) * piece_bytes)
        return done

    try:
        start = time.monotonic()
        with ThreadPoolExecutor(READERS) as threads:
            return sum(threads.map(read, range(READERS))) / (time.monotonic() - start)
    finally:
        os.close(file)
