"""Checks the built programs against transformers on this machine, and exits with 1 if they differ.

    python tests/models/compare_transformers.py MODEL_FOLDER FILE --device cuda --build build

In f32, fused and unfused: token ids and greedy tokens are equal, and every log-probability, by prefill and by
decode, is within 0.002. Needs torch and transformers, and a build with MINF_TESTS on.
"""

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

LOGPROB_BOUND = 2e-3
KERNELS = ["fused", "unfused"]
PROMPT_CHARACTERS = 300


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", help="a GPT-2 checkpoint's folder")
    parser.add_argument("file", type=Path, help="UTF-8 text")
    parser.add_argument("--device", default="cpu", help="cpu (the default) or cuda, for both sides")
    parser.add_argument("--build", type=Path, default=Path("build"), help="the build folder (build)")
    parser.add_argument(
        "--tokens", type=int, default=2048, help="how many of the file's tokens to score (2048)"
    )
    parser.add_argument("--new-tokens", type=int, default=64, help="how many to generate (64)")
    return parser.parse_args()


def run_program(*command: object) -> list[Any]:
    """The JSON values that it prints."""
    done = subprocess.run([str(word) for word in command], capture_output=True, encoding="utf-8", check=False)
    if done.returncode != 0:
        raise SystemExit(f"{command[0]} failed: {done.stderr}")
    values, rest = [], done.stdout.strip()
    while rest:
        value, end = json.JSONDecoder().raw_decode(rest)
        values.append(value)
        rest = rest[end:].lstrip()
    return values


def run_ours(arguments: argparse.Namespace, prompt: str) -> dict[str, Any]:
    program, model = arguments.build / "bin/mini-infer", arguments.model
    generate = [program, "run", model, "-p", prompt, "-n", arguments.new_tokens, "--ignore-eos", "--json"]
    generate += ["--device", arguments.device, "--dtype", "f32", "--temperature", "0"]
    score = [arguments.build / "bin/accuracy", model, arguments.file, "--tokens", arguments.tokens, "--json"]
    score += ["--with", f"device={arguments.device},dtype=f32", *(f"kernels={name}" for name in KERNELS)]
    return {
        "ids": run_program(program, "tokenize", model, "-f", arguments.file, "--json")[0]["tokens"],
        "greedy": {name: run_program(*generate, "--kernels", name)[0]["tokens"] for name in KERNELS},
        "scores": run_program(*score),
    }


def run_theirs(arguments: argparse.Namespace, text: str, prompt: str) -> dict[str, Any]:
    from oracle import Oracle  # here, so that our programs run during the seconds that torch takes to import

    oracle = Oracle(arguments.model, arguments.device)
    ids = oracle.encode(text)
    scored, window = ids[: arguments.tokens], min(oracle.context, 1024)
    windows = [scored[start : start + window] for start in range(0, len(scored), window)]
    return {
        "ids": ids,
        "greedy": oracle.greedy(oracle.encode(prompt), arguments.new_tokens),
        "logprobs": [logprob for tokens in windows for logprob in oracle.logprobs(tokens)],
    }


def main() -> int:
    arguments = parse_arguments()
    text = arguments.file.read_bytes().decode("utf-8")
    prompt = text[:PROMPT_CHARACTERS]
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run_ours, arguments, prompt)
        theirs = run_theirs(arguments, text, prompt)
        ours = running.result()

    checks = [(f"{len(theirs['ids'])} token ids are equal", ours["ids"] == theirs["ids"])]
    for name, tokens in ours["greedy"].items():
        checks.append((f"kernels={name}: {len(tokens)} greedy tokens are equal", tokens == theirs["greedy"]))
    for row in ours["scores"]:
        errors = [abs(a - b) for a, b in zip(row["logprobs"], theirs["logprobs"], strict=True)]
        label = f"{row['configuration']}, {row['feed']}: {len(errors)} log-probabilities"
        checks.append(
            (f"{label} differ by at most {max(errors):.1e}", all(e <= LOGPROB_BOUND for e in errors))
        )
    for label, passed in checks:
        print("ok    " if passed else "FAILED", label)
    return 0 if all(passed for _, passed in checks) else 1


if __name__ == "__main__":
    sys.exit(main())
