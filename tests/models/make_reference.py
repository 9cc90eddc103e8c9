"""Writes *_reference.json: what transformers makes of passage.txt and a few prompts with real models.

Needs torch and transformers. Run it from anywhere: python tests/models/make_reference.py
"""

import json
from pathlib import Path

import transformers
from oracle import Oracle

HERE = Path(__file__).parent
MODELS = {"gpt2": "openai-community/gpt2", "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct"}
PROMPTS = ["The capital of France is", "def fibonacci(n):\n", "Ünïcödé: 日本語の"]
NEW_TOKENS = 12


def write_reference(name: str, model: str) -> None:
    oracle = Oracle(model, "cpu")
    ids = oracle.encode((HERE / "passage.txt").read_text(encoding="utf-8"))
    fields = {
        "model": model,
        "transformers": transformers.__version__,
        "tokens": ids,
        "logprobs": [round(logprob, 5) for logprob in oracle.logprobs(ids)],
        "greedy": [
            {"prompt": prompt, "tokens": oracle.greedy(oracle.encode(prompt), NEW_TOKENS)}
            for prompt in PROMPTS
        ],
    }
    lines = ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in fields.items())
    (HERE / f"{name}_reference.json").write_text(f"{{\n{lines}\n}}\n", encoding="utf-8")


if __name__ == "__main__":
    for item in MODELS.items():
        write_reference(*item)
