"""Writes gpt2_reference.json: what transformers makes of passage.txt and a few prompts with real GPT-2.

Needs torch and transformers. Run it from anywhere: python tests/models/make_reference.py
"""

import json
from pathlib import Path

import transformers
from oracle import Oracle

HERE = Path(__file__).parent
MODEL = "openai-community/gpt2"
PROMPTS = ["The capital of France is", "def fibonacci(n):\n", "Ünïcödé: 日本語の"]
NEW_TOKENS = 12


def main() -> None:
    oracle = Oracle(MODEL, "cpu")
    ids = oracle.encode((HERE / "passage.txt").read_text(encoding="utf-8"))
    fields = {
        "model": MODEL,
        "transformers": transformers.__version__,
        "tokens": ids,
        "logprobs": [round(logprob, 5) for logprob in oracle.logprobs(ids)],
        "greedy": [
            {"prompt": prompt, "tokens": oracle.greedy(oracle.encode(prompt), NEW_TOKENS)}
            for prompt in PROMPTS
        ],
    }
    lines = ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in fields.items())
    (HERE / "gpt2_reference.json").write_text(f"{{\n{lines}\n}}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
