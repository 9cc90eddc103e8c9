"""Starts `mini-infer serve` on a free port of loopback, and talks to it with the standard library alone."""

import contextlib
import http.client
import json
import os
import re
import socket
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = Path(os.environ.get("MINF_BUILD", ROOT / "build")).resolve() / "bin/mini-infer"
TINY = "models/tiny"
TEMPLATE = Path(__file__).with_name("chat_template.jinja")
PATIENCE = 120  # seconds


def wait_until(condition):
    """Returns the condition's first true result."""
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return result


def environment(**more):
    kept = {name: value for name, value in os.environ.items() if name != "MINF_API_KEY"}
    return {**kept, "HF_HUB_OFFLINE": "1", **more}


def encode(body):
    return body if body is None or isinstance(body, bytes) else json.dumps(body).encode()


def raw_post(path, body):
    data = encode(body)
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n\r\n".encode() + data


def events_of(text):
    """The objects of a whole stream."""
    if text.startswith("event: "):  # a response's events are named, and only a failure ends in [DONE]
        assert re.fullmatch(r'(event: (.+)\ndata: \{"type": "\2"[^\r\n]*\n\n)+(data: .*\n\n)*', text)
        text = re.sub(r"(?m)^event: .*\n", "", text).removesuffix("data: [DONE]\n\n") + "data: [DONE]\n\n"
    *events, done, end = text.split("\n\n")
    assert (done, end) == ("data: [DONE]", "")
    assert all(event.startswith("data: ") and "\n" not in event for event in events)
    return [json.loads(event[6:]) for event in events]


class Client:
    def __init__(self, port):
        self.port = port
        self.url = f"http://127.0.0.1:{port}"

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)

    def send(self, data=b""):
        """A socket on which those bytes were sent."""
        sock = socket.create_connection(("127.0.0.1", self.port), timeout=PATIENCE)
        sock.sendall(data)
        return sock

    def ask(self, path, body=None, headers=None, method=None, connection=None):
        """The response, with its `text`, and its `data` where that is JSON or a stream."""
        with contextlib.nullcontext(connection) if connection else contextlib.closing(self.connect()) as line:
            line.request(method or ("GET" if body is None else "POST"), path, encode(body), headers or {})
            response = line.getresponse()
            response.text = response.read().decode()
        parse = {"application/json": json.loads, "text/event-stream": events_of}
        kind = response.getheader("Content-Type")
        response.data = parse[kind](response.text) if kind in parse and response.text else None
        return response

    def data(self, path, body=None, **options):
        response = self.ask(path, body, **options)
        assert response.status == 200, response.text
        return response.data

    def complete(self, **body):
        return self.data("/v1/completions", body)

    def metrics(self):
        lines = [line for line in self.ask("/metrics").text.splitlines() if not line.startswith("#")]
        return {name.removeprefix("mini_infer_"): float(value) for name, value in map(str.split, lines)}

    def wait_for(self, **wanted):
        """The metrics, once they have those values."""
        return wait_until(lambda: wanted.items() <= (now := self.metrics()).items() and now)

    def wait_until_idle(self):
        """The metrics, once no request is left and every page is free."""
        return self.wait_for(requests=0, sequences=0, cache_free_tokens=self.metrics()["cache_tokens"])


class Server(Client):
    """After its `with` it must stop for SIGTERM, with the status `expected` and no sanitizer's report."""

    def __init__(self, *arguments, program=PROGRAM, env=None, **options):
        self.expected = 0
        self.folder = tempfile.TemporaryDirectory()
        with Path(self.folder.name, "log").open("wb") as log:
            command = [program, "serve", "--port", "0", *map(str, arguments)]
            self.process = subprocess.Popen(
                command, cwd=ROOT, env=environment(**env or {}), stderr=log, **options
            )
        listening = re.compile(r"listening on http://(?:127\.0\.0\.1|0\.0\.0\.0):(\d+)\n")
        wait_until(lambda: listening.search(self.log()) or self.process.poll() is not None)
        found = listening.search(self.log())
        assert found, self.log()
        super().__init__(int(found[1]))

    def log(self):
        return Path(self.folder.name, "log").read_text()

    def resident_bytes(self):
        return (
            int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1]) << 10
        )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with self.folder:
            self.process.terminate()
            try:
                status = self.process.wait(PATIENCE)
            finally:
                self.process.kill()
            assert status == self.expected, f"status {status}: {self.log()}"
            assert not re.search("Sanitizer|runtime error:", self.log()), self.log()
