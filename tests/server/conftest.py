"""Fixtures for the server's tests, which run $MINF_BUILD/bin/mini-infer."""

import json
import subprocess

import openai
import pytest
from server_process import PROGRAM, ROOT, TEMPLATE, TINY, Server, environment

# f32, so that results hardly depend on what shares a step.
EXACT = (TINY, "--device", "cpu", "--threads", "1", "--dtype", "f32")


def pytest_configure(config):
    # The client marks `completions.create` as deprecated.
    config.addinivalue_line("filterwarnings", "ignore:deprecated$:DeprecationWarning:test_server_.*")


@pytest.fixture(scope="session")
def serve():
    """Starts a server of the test's own."""
    return lambda *flags, **options: Server(*EXACT, *flags, **options)


@pytest.fixture(scope="session")
def server(serve):
    with serve("--chat-template", TEMPLATE) as shared:
        yield shared


@pytest.fixture(scope="session")
def connect():
    """The `openai` client for a server, without retries or a proxy."""
    return lambda server, key="none": openai.OpenAI(
        base_url=f"{server.url}/v1",
        api_key=key,
        max_retries=0,
        http_client=openai.DefaultHttpxClient(trust_env=False),
    )


@pytest.fixture(scope="session")
def client(server, connect):
    with connect(server) as opened:
        yield opened


@pytest.fixture(scope="session")
def command():
    """Runs one of the program's commands on the same model, to its end."""
    return lambda name, *flags, env=None: subprocess.run(
        [PROGRAM, name, *EXACT, *map(str, flags)],
        cwd=ROOT, env=environment(**env or {}), capture_output=True, text=True, timeout=60, check=False,
    )  # fmt: skip


@pytest.fixture(scope="session")
def run(command):
    """What `mini-infer run --json` gives."""
    return lambda prompt, *flags: json.loads(command("run", "-p", prompt, "--json", *flags).stdout)
