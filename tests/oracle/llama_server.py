"""llama.cpp's server, on a Unix socket: a port that is picked for it may be taken before it binds."""

import contextlib
import http.client
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from support.serving import PATIENCE, Server


class LlamaServer(Server):
    def __init__(self, process: subprocess.Popen, log_path: Path, address: str):
        self.process, self.log_path, self.address = process, log_path, address
        self.wait_for_log("server is listening")

    def connect(self) -> http.client.HTTPConnection:
        connection = http.client.HTTPConnection("localhost")
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(PATIENCE)
        connection.sock.connect(self.address)
        return connection


@contextlib.contextmanager
def llama_server(program: Path, model: Path, *flags: object) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile() as log:
        address = f"{folder}/server.sock"
        words = (program, "-m", model, "--host", address, "-t", 1, *flags)
        with subprocess.Popen(list(map(str, words)), stdout=log, stderr=log) as process:
            try:
                yield LlamaServer(process, Path(log.name), address)
            finally:
                process.kill()
