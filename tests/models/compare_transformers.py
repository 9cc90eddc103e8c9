"""Checks the built programs against transformers on this machine, and exits with 1 if they differ.

    python tests/models/compare_transformers.py MODEL... FILE --device cuda --build build

A MODEL is a checkpoint's folder, or generated:NAME for two random layers at a real model's widths: one of
smollm2-135m, qwen2.5-0.5b, qwen3-0.6b, llama-3.2-1b, qwen3-4b and qwen3-8b.

In f32, fused and unfused: token ids and greedy tokens are equal, and every log-probability, by prefill and by
decode, is within 0.002. With --formats, f16, bf16 and INT8 must also stay within their KL bounds of that f32.
Needs torch and transformers, and a build with MINF_TESTS on.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

LOGPROB_BOUND = 2e-3
KERNELS = ["fused", "unfused"]
FORMATS = ["dtype=f16", "dtype=bf16", "quantize=int8"]
PROMPT_CHARACTERS = 300
ROOT = Path(__file__).resolve().parents[2]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", metavar="model", help="a folder, or generated:NAME")
    parser.add_argument("file", type=Path, help="UTF-8 text")
    parser.add_argument("--device", default="cpu", help="cpu (the default) or cuda, for both sides")
    parser.add_argument("--build", type=Path, default=Path("build"), help="the build folder (build)")
    parser.add_argument(
        "--tokens", type=int, default=2048, help="how many of the file's tokens to score (2048)"
    )
    parser.add_argument("--new-tokens", type=int, default=64, help="how many to generate (64)")
    parser.add_argument("--formats", action="store_true", help="check f16, bf16 and INT8 too")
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


def locate(model: str, scratch: Path) -> str:
    """The model's folder, after writing it if it is a generated one."""
    if not model.startswith("generated:"):
        return model
    sys.path.insert(0, str(ROOT / "tests/fixtures/checkpoints"))
    from generate import build
    from llama_cases import WIDE_CASES

    name = model.removeprefix("generated:")
    if name not in WIDE_CASES:
        raise SystemExit(f"{model}: the generated models are {', '.join(WIDE_CASES)}")
    build(WIDE_CASES[name]).bfloat16().save_pretrained(scratch / name)
    shutil.copy(ROOT / "models/tiny/tokenizer.json", scratch / name)
    return str(scratch / name)


def run_ours(arguments: argparse.Namespace, model: str, prompt: str) -> dict[str, Any]:
    program = arguments.build / "bin/mini-infer"
    generate = [program, "run", model, "-p", prompt, "-n", arguments.new_tokens, "--ignore-eos", "--json"]
    generate += ["--device", arguments.device, "--dtype", "f32", "--temperature", "0"]
    score = [arguments.build / "bin/accuracy", model, arguments.file, "--tokens", arguments.tokens, "--json"]
    formats = ["dtype=f32", *(FORMATS if arguments.formats else [])]
    score += ["--with", f"device={arguments.device}", *(f"{f},kernels={k}" for f in formats for k in KERNELS)]
    return {
        "ids": run_program(program, "tokenize", model, "-f", arguments.file, "--json")[0]["tokens"],
        "greedy": {name: run_program(*generate, "--kernels", name)[0]["tokens"] for name in KERNELS},
        "scores": run_program(*score),
    }


def run_theirs(arguments: argparse.Namespace, model: str, text: str, prompt: str) -> dict[str, Any]:
    from oracle import Oracle  # here, so that our programs run during the seconds that torch takes to import

    oracle = Oracle(model, arguments.device)
    ids = oracle.encode(text)
    scored, window = ids[: arguments.tokens], min(oracle.context, 1024)
    windows = [scored[start : start + window] for start in range(0, len(scored), window)]
    return {
        "ids": ids,
        "greedy": oracle.greedy(oracle.encode(prompt), arguments.new_tokens),
        "logprobs": [logprob for tokens in windows for logprob in oracle.logprobs(tokens)],
    }


def compare(ours: dict[str, Any], theirs: dict[str, Any]) -> list[tuple[str, bool]]:
    checks = [(f"{len(theirs['ids'])} token ids are equal", ours["ids"] == theirs["ids"])]
    for name, tokens in ours["greedy"].items():
        checks.append((f"kernels={name}: {len(tokens)} greedy tokens are equal", tokens == theirs["greedy"]))
    for row in ours["scores"]:
        errors = [abs(a - b) for a, b in zip(row["logprobs"], theirs["logprobs"], strict=True)]
        label = f"{row['configuration']}, {row['feed']}: {len(errors)} log-probabilities"
        label += f" differ by at most {max(errors):.1e}"
        if row["configuration"].startswith("dtype=f32"):
            checks.append((label, all(e <= LOGPROB_BOUND for e in errors)))
        else:
            checks.append((f"{label}; mean KL {row['mean_kl']:.1e}", row["mean_kl"] <= row["kl_bound"]))
    return checks


def main() -> int:
    arguments = parse_arguments()
    text = arguments.file.read_bytes().decode("utf-8")
    prompt = text[:PROMPT_CHARACTERS]
    failures = 0
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(4) as pool:
        results = []
        for model in arguments.models:
            folder = locate(model, Path(scratch))
            running = pool.submit(run_ours, arguments, folder, prompt)
            results.append((model, running, run_theirs(arguments, folder, text, prompt)))
        for model, running, theirs in results:
            for label, passed in compare(running.result(), theirs):
                print("ok    " if passed else "FAILED", f"{model}: {label}", flush=True)
                failures += not passed
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
