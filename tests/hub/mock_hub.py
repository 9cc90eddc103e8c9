"""A hub on loopback that answers as the real one does, or as a mirror, and misbehaves on request."""

import hashlib
import json
import sys
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit

STALL_LIMIT_S = 60


def etag_of(name, data):
    """SHA-256 for large files, and Git's blob hash for the rest."""
    if name.endswith(".safetensors"):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


@dataclass
class Request:
    method: str
    path: str
    headers: dict

    @property
    def file(self):
        return unquote(self.path.rsplit("/", 1)[-1])


@dataclass
class Reply:
    status: int
    headers: dict  # a value of None leaves the field out
    body: bytes = b""
    drop_after: int | None = None  # bytes of the body, after which the connection closes
    stall_after: int | None = None  # bytes of the body, after which it waits for `resume`


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server = self.server
        request = Request(
            self.command, urlsplit(self.path).path, {k.lower(): v for k, v in self.headers.items()}
        )
        server.requests.append(request)
        reply = server.answer(request)
        for fault in server.faults:
            fault(request, reply)
        self.send_response(reply.status)
        headers = {"Content-Length": len(reply.body)} | reply.headers
        for name, value in headers.items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        self.close_connection = reply.drop_after is not None or headers["Content-Length"] is None
        body = b"" if self.command == "HEAD" else reply.body[: reply.drop_after]
        if reply.stall_after is not None:
            self.wfile.write(body[: reply.stall_after])
            body = body[reply.stall_after :]
            server.resume.wait(STALL_LIMIT_S)
        self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


class MockHub(ThreadingHTTPServer):
    """Large files redirect to `storage`, another mock. Without one it is a mirror, which gives no reasons."""

    def __init__(self, host="127.0.0.1", port=0, tls=None):
        super().__init__((host, port), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://{host}:{self.server_port}"
        self.storage = None
        self.commits = {}  # commit: {file: bytes}
        self.refs = {}  # repository: {revision: commit}
        self.requests = []
        self.faults = []
        self.resume = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.002,), daemon=True).start()

    def __exit__(self, *exception):
        self.resume.set()
        self.shutdown()
        self.server_close()

    def server_bind(self):
        """Skips the look-up of the host's name."""
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]

    def handle_error(self, request, address):
        if not isinstance(sys.exc_info()[1], OSError):  # clients hang up on purpose
            super().handle_error(request, address)

    def publish(self, repository, files, revision="main"):
        commit = hashlib.sha1(repr((repository, revision, len(self.commits))).encode()).hexdigest()
        self.commits[commit] = dict(files)
        self.refs.setdefault(repository, {}).update({revision: commit, commit: commit})
        return commit

    def fault(self, method, file, times=None, headers=(), **changes):
        """Changes the replies to the next `times` such requests, or to all."""
        left = [times]

        def apply(request, reply):
            if (request.method, request.file) == (method, file) and left[0] != 0:
                left[0] = left[0] and left[0] - 1
                reply.headers.update(headers)
                vars(reply).update(changes)

        self.faults.append(apply)

    def gets(self, file):
        """The Range of each GET of a file."""
        return [r.headers.get("range") for r in self.requests if (r.method, r.file) == ("GET", file)]

    def missing(self, status, reason, **headers):
        return Reply(status, {"X-Error-Code": reason} | headers) if self.storage else Reply(404, {})

    def answer(self, request):
        parts = [unquote(part) for part in request.path.split("/")[1:]]
        if parts[0] == "content":
            return self.content(request, *parts[1:])
        if parts[0] == "api":
            return self.listing("/".join(parts[2:4]), parts[4:])
        at = parts.index("resolve")
        repository, revision, file = "/".join(parts[:at]), parts[at + 1], "/".join(parts[at + 2 :])
        if repository not in self.refs:
            return self.missing(401, "RepoNotFound")
        if revision not in self.refs[repository]:
            return self.missing(404, "RevisionNotFound")
        commit = self.refs[repository][revision]
        if file not in self.commits[commit]:
            return self.missing(404, "EntryNotFound", **{"X-Repo-Commit": commit})
        if not self.storage:
            return self.content(request, commit, file)
        data, location = (
            self.commits[commit][file],
            f"/content/{commit}/{quote(file, safe='')}?signature=secret",
        )
        headers = {
            "X-Repo-Commit": commit,
            "X-Linked-Etag": f'"{etag_of(file, data)}"',
            "ETag": 'W/"of-the-redirect"',
        }
        if not file.endswith(".safetensors"):
            return Reply(307, headers | {"Location": location}, b"Redirecting")
        self.storage.commits = self.commits
        return Reply(
            302, headers | {"Location": self.storage.url + location, "X-Linked-Size": len(data)}, b"Found"
        )

    def content(self, request, commit, file):
        data = self.commits[commit][file]
        headers = {"X-Repo-Commit": commit, "ETag": f'W/"{etag_of(file, data)}"'}
        if "range" not in request.headers:
            return Reply(200, headers, data)
        start = int(request.headers["range"].removeprefix("bytes=").removesuffix("-"))
        if start >= len(data):
            return Reply(416, headers)
        return Reply(
            206, headers | {"Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"}, data[start:]
        )

    def listing(self, repository, parts):
        """What huggingface_hub's snapshot_download asks first."""
        commit = self.refs[repository][parts[1] if parts else "main"]
        files = self.commits[commit]
        if parts[:1] == ["tree"]:
            body = [
                {"type": "file", "path": f, "size": len(data), "oid": etag_of(f, data)}
                for f, data in files.items()
            ]
        else:
            body = {"id": repository, "sha": commit, "siblings": [{"rfilename": file} for file in files]}
        return Reply(200, {"Content-Type": "application/json"}, json.dumps(body).encode())
