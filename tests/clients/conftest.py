"""Real SmolLM2 behind the server, and an environment in which a client finds that server and nothing else."""

import subprocess
import sys

import built
import pytest

sys.path.append(str(built.ROOT / "tests/server"))
from server_process import Server

# Under ASan the real model would take minutes, and tests/server covers the same code there.
collect_ignore_glob = ["test_*.py"] if built.asan_environment() else []

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NO_TELEMETRY = {
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
}


@pytest.fixture(scope="module")
def smollm2():
    """Greedy, so that a test does not depend on a draw."""
    words = [built.PROGRAM, "inspect", MODEL, "--device", "cpu"]
    fetch = subprocess.run(words, capture_output=True, text=True, check=False)
    if fetch.returncode:
        pytest.skip(f"needs {MODEL}: {fetch.stderr}")
    with Server(MODEL, "--temperature", 0) as server, pytest.MonkeyPatch.context() as patch:
        settings = {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": "none", "NO_PROXY": "127.0.0.1"}
        for name, value in (settings | NO_TELEMETRY).items():
            patch.setenv(name, value)
        yield server
