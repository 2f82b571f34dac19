"""A stand-in for the Hugging Face hub on loopback, with one repository and faults that a test can switch on."""

import hashlib
import json
import ssl
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

REPOSITORY = "owner/model"
PAGE_ENTRIES = 2
MOST_BYTES_AT_ONCE = 50 * 10**9


@dataclass
class Seen:
    target: str
    token: str | None
    first_byte: int
    last_byte: int | None


def checksum(path: str, data: bytes) -> str:
    if path.endswith(".json"):
        return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
    return hashlib.sha256(data).hexdigest()


class Hub(ThreadingHTTPServer):
    def __init__(self, tls: ssl.SSLContext | None = None) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.address = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.commit = "c" * 40
        self.lists_commits = True  # some mirrors list only branches
        self.files: dict[str, bytes] = {}
        self.seen: list[Seen] = []
        self.listed: dict[str, object] = {}  # replaces these fields in every entry of the listing
        self.faults: list[str | int] = []  # one for each download: "cut", "damage", "grow", "no range" or a status
        self.list_faults: list[int | None] = []  # a status, or none, for each request that is no download
        self.fault_headers: dict[str, object] = {"Retry-After": 0}  # of a fault with a status, and of a refusal
        self.link = '<{}>; rel="next"'
        self.redirect: str | None = None  # where downloads are sent
        self.refusal: int | None = None  # the status for every request
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self) -> None:
        self.shutdown()
        self.server_close()

    def downloads(self) -> list[Seen]:
        return [seen for seen in self.seen if "/resolve/" in seen.target]

    def entry(self, path: str) -> dict[str, object]:
        data = self.files[path]
        oid = {"oid": checksum(path, data)}
        sums = oid if path.endswith(".json") else {"oid": "0" * 40, "lfs": oid}
        return {"type": "file", "path": path, "size": len(data)} | sums | self.listed


class Handler(BaseHTTPRequestHandler):
    server: Hub

    def log_message(self, *args) -> None:
        pass

    def reply(self, status: int, body: bytes = b"", headers: dict[str, object] | None = None) -> None:
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self) -> None:
        hub, url = self.server, urlsplit(self.path)
        first, last = self.headers.get("Range", "bytes=0-")[6:].split("-")
        seen = Seen(self.path, self.headers.get("Authorization"), int(first), int(last) if last else None)
        hub.seen.append(seen)
        if status := hub.refusal or (hub.list_faults and "/resolve/" not in url.path and hub.list_faults.pop(0)):
            self.reply(status, b"no", hub.fault_headers)
        elif url.path == f"/api/models/{REPOSITORY}/revision/main":
            self.reply(200, json.dumps({"sha": hub.commit}).encode())
        elif url.path == f"/api/models/{REPOSITORY}/tree/{hub.commit if hub.lists_commits else 'main'}":
            self.send_page(int(parse_qs(url.query).get("cursor", ["0"])[0]))
        elif not url.path.startswith(f"/{REPOSITORY}/resolve/"):
            self.reply(404, b"no")
        elif hub.redirect:
            self.reply(302, b"moved", {"Location": hub.redirect + url.path})
        elif (seen.last_byte or hub.listed.get("size", 0)) - seen.first_byte > MOST_BYTES_AT_ONCE:
            self.reply(400, b"no")
        else:
            self.send_file(unquote(url.path.split("/", 5)[5]), seen.first_byte)

    do_HEAD = do_GET

    def send_page(self, start: int) -> None:
        hub, end = self.server, start + PAGE_ENTRIES
        following = f"{hub.address}{quote(urlsplit(self.path).path)}?recursive=true&cursor={end}"
        link = {"Link": hub.link.format(following)} if end < len(hub.files) else {}
        self.reply(200, json.dumps([hub.entry(path) for path in list(hub.files)[start:end]]).encode(), link)

    def send_file(self, path: str, first_byte: int) -> None:
        hub = self.server
        fault, data = hub.faults.pop(0) if hub.faults else "", hub.files[path]
        if isinstance(fault, int):
            self.reply(fault, b"no", hub.fault_headers)
            return
        first_byte = 0 if fault == "no range" else first_byte
        body = data[first_byte:]
        headers: dict[str, object] = {"ETag": f'"{checksum(path, data)}"', "X-Repo-Commit": hub.commit}
        if first_byte:
            headers["Content-Range"] = f"bytes {first_byte}-{len(data) - 1}/{len(data)}"
        if fault == "cut":
            headers["Content-Length"] = len(body)
        changed = {"cut": body[: len(body) // 2], "damage": body[:-1] + bytes([body[-1] ^ 1]), "grow": body + b"!"}
        self.reply(206 if first_byte else 200, changed.get(fault, body), headers)
