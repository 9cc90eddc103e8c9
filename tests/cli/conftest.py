"""Fixtures for the end-to-end tests: `pytest tests/cli --program build/bin/mini-infer`."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from cli_oracle import Oracle

ROOT = Path(__file__).resolve().parents[2]


def pytest_addoption(parser):
    parser.addoption("--program", help="the mini-infer to test; default: $MINF_BUILD/bin/mini-infer")


class Program:
    """Runs mini-infer in the repository's root, by default offline and with an empty cache."""

    def __init__(self, path, cache):
        self.path = path
        kept = {
            k: v for k, v in os.environ.items() if not k.startswith(("HF_", "HUGGING")) and k != "NO_COLOR"
        }
        self.env = {**kept, "HF_HOME": str(cache), "HF_HUB_OFFLINE": "1", "TERM": "xterm"}

    def start(self, *arguments, env=None, **options):
        """Returns the process, with pipes for its streams. A variable set to None in `env` is removed."""
        variables = {k: str(v) for k, v in {**self.env, **(env or {})}.items() if v is not None}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        words = [word if isinstance(word, bytes) else str(word) for word in arguments]
        return subprocess.Popen([self.path, *words], env=variables, **{"cwd": ROOT, **pipes, **options})

    def __call__(self, *arguments, stdin=b"", status=0, env=None, **options):
        """Checks the exit status, unless `status` is None. The result's stdout and stderr are strings."""
        with self.start(*arguments, env=env, **options) as process:
            try:
                streams = process.communicate(
                    stdin.encode() if isinstance(stdin, str) else stdin, timeout=300
                )
            finally:
                process.kill()
        out, err = ((stream or b"").decode() for stream in streams)
        assert "Sanitizer" not in err, err
        assert "runtime error:" not in err, err
        assert status in (None, process.returncode), f"status {process.returncode}: {err}"
        return subprocess.CompletedProcess(process.args, process.returncode, out, err)

    def json(self, *arguments, **options):
        """The object that the command prints with --json."""
        return json.loads(self(*arguments, "--json", **options).stdout)

    def records(self, *arguments, **options):
        """The JSON Lines that the command prints."""
        return [json.loads(line) for line in self(*arguments, **options).stdout.splitlines()]

    def error(self, *arguments, status=1, **options):
        """The message of a command that must fail, and must print nothing on stdout."""
        result = self(*arguments, status=status, **options)
        assert result.stdout == ""
        assert "error:" in result.stderr
        return result.stderr


@pytest.fixture(scope="session")
def cli(request, tmp_path_factory):
    built = Path(os.environ.get("MINF_BUILD", ROOT / "build")) / "bin/mini-infer"
    path = Path(request.config.getoption("--program", None) or built).resolve()
    if not path.is_file():
        pytest.exit(f"{path} does not exist: build it, or name it with --program", returncode=2)
    return Program(path, tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def tiny():
    return ROOT / "models/tiny"


@pytest.fixture(scope="session")
def cuda(cli, tiny):
    """Skips the test where `--device auto` finds no GPU."""
    if not cli.json("run", tiny, "-p", "a", "-n", 1)["device"].startswith("cuda"):
        pytest.skip("no CUDA device")
    return "cuda"


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request):
    return request.getfixturevalue("cuda") if request.param == "cuda" else "cpu"


@pytest.fixture(scope="session")
def oracle(tiny):
    return Oracle(tiny)
