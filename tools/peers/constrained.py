"""Times a real chat model's replies with a ten-field schema and without, and prints a Markdown table.

Usage: python tools/peers/constrained.py [MODEL] [--device cuda]
It needs the mini_infer package. Replies are greedy, and all are cut to the length of the shortest with the
schema, so both sides make as many tokens. Timing is as in speculation.py.
"""

import argparse
import time

import mini_infer
from speculation import Timing, decode_seconds, time_batch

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
    def timed(**options: object) -> Timing:
        return time_batch(model, prompts, options, time.perf_counter)

    length = min(map(len, timed(json_schema=SCHEMA).replies))
    pairs = [
        (timed(max_tokens=length, ignore_eos=True), timed(max_tokens=length, json_schema=SCHEMA))
        for _ in range(runs)
    ]
    free, constrained = (
        len(prompts) * (length - 1) / decode_seconds(side) for side in zip(*pairs, strict=True)
    )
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
