"""Runs the program as several ranks of this machine, which talk through shared memory."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import pytest
from support.serving import PATIENCE, Server

ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",  # else it waits for a second after each failure
    "UCX_TLS": "self,sm",
    "UCX_MEM_EVENTS": "no",  # its hooks crash a thread that ends under ThreadSanitizer
}
FLAGS = {"openmpi": ["--oversubscribe", "--bind-to", "none"], "mpich": []}
RANK_VARIABLES = {"openmpi": "OMPI_COMM_WORLD_RANK", "mpich": "PMI_RANK"}


def mpirun(program: Path, make: str, each: Sequence[Sequence[object]], cpus: Sequence[int] = ()) -> list[str]:
    """The command that gives each rank its arguments, and perhaps a CPU. Skips the test without that make of MPI."""
    launcher = shutil.which(f"mpirun.{make}") or shutil.which("mpirun")
    if not launcher or not (program.parent / f"libhearth-{make}.so").exists():
        pytest.skip(f"needs {make}, with its headers at the time of the build")
    bonds = [("taskset", "-c", cpu) for cpu in cpus] or [()] * len(each)
    words = [word for bond, own in zip(bonds, each, strict=True) for word in (":", "-n", 1, *bond, program, *own)]
    # Open MPI leaks in modules that it has unloaded, which no suppression can name. MPICH's runs show Hearth's leaks.
    quiet = ["env", "LSAN_OPTIONS=detect_leaks=0"] if make == "openmpi" else []
    return list(map(str, [*quiet, launcher, *FLAGS[make], *words[1:]]))


def run_ranks(
    program: Path, each: Sequence[Sequence[object]], make: str = "openmpi", cpus: Sequence[int] = ()
) -> subprocess.CompletedProcess:
    return subprocess.run(
        mpirun(program, make, each, cpus),
        env=os.environ | ENVIRONMENT,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )


def descendants(pid: int) -> list[int]:
    with contextlib.suppress(OSError):
        lists = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")]
        return [found for child in map(int, " ".join(lists).split()) for found in (child, *descendants(child))]
    return []


def find_ranks(launcher: int, make: str) -> list[int]:
    """The process of each rank, in order."""
    found = {}
    for pid in descendants(launcher):
        for entry in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
            if entry.startswith(RANK_VARIABLES[make].encode() + b"="):
                found[int(entry.partition(b"=")[2])] = pid
    return [found[rank] for rank in range(len(found))]


def is_alive(pid: int) -> bool:
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


@contextlib.contextmanager
def serve_ranks(program: Path, count: int, *flags: object, make: str = "openmpi") -> Iterator[Server]:
    """A server whose `ranks` are their processes. Unless it has ended, all must end with status 0 when rank 0 stops."""
    command = mpirun(program, make, [("serve", "--port", 0, "-t", 1, "-dev", "CPU", *flags)] * count)
    with tempfile.NamedTemporaryFile() as log, tempfile.TemporaryDirectory() as cache:
        env = os.environ | ENVIRONMENT | {"XDG_CACHE_HOME": cache}
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env)
        try:
            server = Server(process, Path(log.name), 0)
            server.ranks = find_ranks(process.pid, make)
            yield server
            if process.poll() is None:
                os.kill(server.ranks[0], signal.SIGTERM)
                assert process.wait(PATIENCE) == 0, server.log()
        finally:
            for pid in descendants(process.pid) if process.poll() is None else ():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            process.kill()
            process.wait()
