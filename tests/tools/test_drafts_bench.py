"""bench/drafts.py, against the real server and against a stand-in whose speeds are known."""

import json
import subprocess
import sys
from pathlib import Path

BENCH = Path(__file__).resolve().parents[2] / "bench" / "drafts.py"

# 10 tokens a second without drafts, 10 more for each token of a fixed length, and 27 with the smart one.
SERVER = """
import http.server, json, sys
after = lambda flag: sys.argv[sys.argv.index(flag) + 1]
length = int(after("--spec-draft-n-max")) if "--no-spec-smart" in sys.argv else 0
speed = 10 if "none" in sys.argv else 10 + 10 * length if length else 27
timings = {"predicted_n": 9, "predicted_per_second": speed, "draft_n": 8, "draft_n_accepted": 2 + ("serve" in sys.argv)}
reply = {"choices": [{"message": {"content": "odd" if length == 5 else "same"}}], "timings": timings}
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())
    do_POST = do_GET
http.server.HTTPServer(("127.0.0.1", int(after("--port"))), Handler).serve_forever()
"""


def bench(*words):
    return subprocess.run([sys.executable, BENCH, *map(str, words)], capture_output=True, text=True)


def test_it_gives_ratios_and_fails_on_a_text_that_differs(tmp_path):
    server = tmp_path / "llama-server"
    server.write_text(f"#!/usr/bin/env -S {sys.executable} -S\n{SERVER}")
    server.chmod(0o755)
    common = ("a model.gguf", "--hearth", server, "--texts", "korean", "-r", 2)
    done = bench(*common, "--lengths", "2,1", "--peer", tmp_path)
    assert done.returncode == 0, done.stderr
    assert "| korean | 10.0 | 3.00 | 2.00 | 2.70 (2.70-2.70) | 0.90 (0.90-0.90) | 37.5% of 16 |" in done.stdout
    assert "| korean | 37.5% of 16 | 25.0% of 16 |" in done.stdout
    done = bench(*common, "--lengths", 5)
    assert done.returncode == 1
    assert "korean, round 1: the text of 'fixed 5' is not that of 'no drafts'" in done.stderr


def test_it_drives_the_real_server(hearth_bin, synth, tmp_path):
    model, report = synth("tiny-qwen35", "--type", "Q8_0", "--mtp"), tmp_path / "report.json"
    words = ("--texts", "code", "--lengths", 2, "--useless", "-r", 1, "-n", 16, "--json", report)
    done = bench(model, "--hearth", hearth_bin, *words, "--", "-t", 1, "-dev", "CPU")
    assert done.returncode == 0, done.stderr
    replies = {setting: only for setting, (only,) in json.loads(report.read_text())["speed"]["code"].items()}
    assert [reply["tokens"] for reply in replies.values()] == [16] * 4
    assert replies["no drafts"]["drafted"] == 0 < replies["fixed 2"]["drafted"]
