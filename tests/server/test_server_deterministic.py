"""With --deterministic, an answer does not depend on what else the server is doing."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest


def mixed_requests():
    """Prompts of all lengths that begin alike: drawn, greedy, penalised, constrained and only scored."""
    draw = random.Random(0)
    text = [draw.randrange(2000) for _ in range(300)]
    kinds = [
        {"temperature": 1, "top_p": 0.9},
        {"temperature": 0, "frequency_penalty": 0.5},
        {"temperature": 0.7, "structured_outputs": {"regex": "[a-z ]{30}"}},
        {"echo": True, "max_tokens": 0},
    ]
    for seed in range(40):
        prompt = text[: draw.choice([0, 64, 200])] + draw.sample(text, draw.randrange(2, 70))
        yield {"prompt": prompt, "seed": seed, "max_tokens": 24, "logprobs": 2} | kinds[seed % len(kinds)]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_answers_under_mixed_load_equal_those_alone(serve, command, device):
    if device == "cuda" and command("inspect", "--device", device).returncode:
        pytest.skip("no CUDA device")
    flags = ("--deterministic", "--device", device, "--dtype", "bf16")
    with serve(*flags, "--prefix-reuse", "off") as server:
        alone = [server.complete(**body)["choices"] for body in mixed_requests()]
    crowded = ("--threads", 2, "--cache-tokens", 1024, "--step-tokens", 100, "--speculate", 3)
    with serve(*flags, *crowded) as server, ThreadPoolExecutor(16) as clients:
        together = list(clients.map(lambda body: server.complete(**body)["choices"], mixed_requests()))
        assert server.metrics()["reused_tokens_total"] > 0
    assert together == alone
