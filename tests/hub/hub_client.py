"""Runs hub_driver (tests/unit/hub) against a mock, in an environment of its own, and the model it fetches."""

import os
import random
import subprocess
from pathlib import Path

from mock_hub import etag_of

NAME = "org/model"
WEIGHTS = "model.safetensors"
FILES = {
    "config.json": b'{"model_type": "gpt2"}',
    "generation_config.json": b'{"eos_token_id": 7}',
    "chat_template.jinja": b"{{ messages }}",
    "tokenizer_config.json": b'{"eos_token": "x"}',
    "tokenizer.json": b'{"model": {}}',
    WEIGHTS: random.Random(0).randbytes(600_000),
}
SIZE = len(FILES[WEIGHTS])


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def without(*names):
    return {name: data for name, data in FILES.items() if name not in names}


class Client:
    def __init__(self, driver, home, endpoint):
        self.driver = driver
        self.home = home
        self.cache = home / ".cache/huggingface/hub"
        self.model = self.cache / "models--org--model"
        self.blob = self.model / "blobs" / etag_of(WEIGHTS, FILES[WEIGHTS])
        self.partial = self.blob.with_suffix(".incomplete")
        self.env = {"HOME": str(home), "HF_ENDPOINT": endpoint}
        self.env |= {name: value for name, value in os.environ.items() if name.endswith("SAN_OPTIONS")}
        self.lines = []

    def start(self, *options, name=NAME):
        pipe = subprocess.PIPE
        return subprocess.Popen(
            [self.driver, name, *options], env=self.env, stdout=pipe, stderr=pipe, text=True
        )

    @staticmethod
    def wait_for(process, start):
        assert any(line.startswith(start) for line in iter(process.stdout.readline, ""))

    def finish(self, process):
        """The last line. Anything on stderr is a sanitizer's report."""
        output, errors = process.communicate(timeout=60)
        assert errors == ""
        self.lines = output.splitlines()
        assert process.returncode == self.lines[-1].startswith("error ")
        return self.lines[-1]

    def folder(self, process):
        line = self.finish(process)
        assert line.startswith("folder "), line
        return Path(line.removeprefix("folder "))

    def fetch(self, *options, name=NAME):
        return self.folder(self.start(*options, name=name))

    def error(self, kind, *options, name=NAME):
        line = self.finish(self.start(*options, name=name))
        assert line.startswith(f"error {kind} "), line
        assert line.isprintable()
        return line

    def assert_incomplete(self):
        assert not self.blob.exists()
        assert not list(self.model.glob(f"snapshots/*/{WEIGHTS}"))
        assert not (self.model / "refs/main").exists()
        self.error("network", "offline")

    def leave_partial(self, data):
        self.partial.parent.mkdir(parents=True)
        self.partial.write_bytes(data)

    def tree(self):
        """Changes whenever anything under the home folder is written."""
        return {path: path.lstat().st_mtime_ns for path in self.home.rglob("*")}
