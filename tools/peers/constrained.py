"""Times a real chat model's replies with a ten-field schema and without, and prints a Markdown table.

Usage: python tools/peers/constrained.py [MODEL] [--device cuda]
It needs the mini_infer package. Replies are greedy, and all are cut to the length of the shortest with the
schema, so both sides make as many tokens. Whole calls are timed, in turns, and the best counts.
"""

import argparse
import time
from typing import Any

import mini_infer

FIELDS = {
    "name": {"type": "string"},
    "age": {"type": "integer"},
    "email": {"type": "string"},
    "city": {"type": "string"},
    "country": {"type": "string"},
    "job": {"type": "string"},
    "height_m": {"type": "number"},
    "married": {"type": "boolean"},
    "status": {"enum": ["active", "retired", "student"]},
    "hobbies": {"type": "array", "items": {"type": "string"}},
}
SCHEMA = {"type": "object", "properties": FIELDS, "required": list(FIELDS), "additionalProperties": False}
NAMES = ["Ana", "Ben", "Chloe", "Dev", "Emma", "Farid", "Grace", "Hugo"]
JOBS = ["baker", "nurse", "pilot", "farmer", "teacher", "painter", "lawyer", "driver"]
PROMPTS = [
    f"{name} is a {job} of 41 from Lyon in France, who likes chess and hiking. Describe {name} in JSON."
    for name in NAMES
    for job in JOBS
]


def compare(model: mini_infer.Model, prompts: list[str], runs: int) -> str:
    chats = [[{"role": "user", "content": prompt}] for prompt in prompts]

    def rate(**options: Any) -> tuple[float, int]:
        start = time.perf_counter()
        lengths = [len(reply.tokens) for reply in model.chat(chats, temperature=0, **options)]
        return sum(lengths) / (time.perf_counter() - start), min(lengths)

    _, length = rate(max_tokens=200, json_schema=SCHEMA)
    pairs = [
        (rate(max_tokens=length, ignore_eos=True)[0], rate(max_tokens=length, json_schema=SCHEMA)[0])
        for _ in range(runs)
    ]
    free, constrained = (max(side) for side in zip(*pairs, strict=True))
    return f"| {len(prompts)} | {length} | {free:,.0f} | {constrained:,.0f} | {constrained / free:.0%} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--runs", type=int, default=5)
    flags = parser.parse_args()
    print("| Streams | Tokens each | Free, tokens/s | With the schema | Share |")
    print("|---:|---:|---:|---:|---:|")
    with mini_infer.Model(flags.model, device=flags.device, sequences=len(PROMPTS)) as model:
        for prompts in (PROMPTS[:1], PROMPTS):
            print(compare(model, prompts, flags.runs), flush=True)


if __name__ == "__main__":
    main()
