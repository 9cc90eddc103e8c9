"""Times mini-infer against llama.cpp and CTranslate2 on this CPU, on GPT-2 or a Llama model such as SmolLM2.

Usage: python tools/peers/cpu_peers.py BUILD MODEL_FOLDER TEXT_FILE [--threads N] [--quality]
Needs: pip install --no-binary llama-cpp-python llama-cpp-python gguf ctranslate2 torch transformers
That compiles llama.cpp for this CPU; a prebuilt one is much slower. Each engine stays loaded in a process of
its own, and they take turns, so that a busy moment of the machine falls on all of them alike.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from cpu_engines import CONTEXT, CTranslate2, Engine, Floats, LlamaCpp, MiniInfer
from cpu_gguf import read_config

PREFILL_TOKENS, DECODE_PROMPT, QUALITY_TOKENS = 512, 128, 8192
TABLES = ("speed", "variants", "start", "quality")

# In an engine's process, that engine.
loaded: list[Engine] = []


def load(opener: Callable[[], Engine]) -> None:
    loaded.append(opener())


def seconds_for(prompt: list[int], count: int) -> float:
    start = time.perf_counter()
    tokens = loaded[0].generate(prompt, count)
    elapsed = time.perf_counter() - start
    if len(tokens) != count:
        raise RuntimeError(f"an engine made {len(tokens)} tokens, not {count}")
    return elapsed


def time_once(ids: list[int], count: int) -> tuple[float, float]:
    """Decode and prefill, in tokens a second."""
    prompt = ids[:DECODE_PROMPT]
    seconds_for(prompt, 2)
    decode = seconds_for(prompt, count + 1) - seconds_for(prompt, 1)
    return count / decode, PREFILL_TOKENS / seconds_for(ids[:PREFILL_TOKENS], 1)


def decode_limit(count: int, unread_bytes: int) -> tuple[float, float]:
    """Memory bandwidth, and the tokens a second that it allows: a step reads the weights and the cache."""
    engine = loaded[0]
    assert isinstance(engine, MiniInfer)
    cached = engine.get("kv_bytes_per_token") * (DECODE_PROMPT + count // 2)
    bandwidth = engine.bandwidth()
    return bandwidth, bandwidth / (engine.get("weight_bytes") - unread_bytes + cached)


def unread_weight_bytes(model: Path) -> int:
    """Of GPT-2's table of positions, a step reads one row."""
    config = read_config(model)
    return int(4 * config.get("n_positions", 0) * config.get("n_embd", 0))


def memory_budget() -> float:
    engine = loaded[0]
    assert isinstance(engine, MiniInfer)
    return 1.15 * engine.get("weight_bytes") + engine.get("kv_bytes") + 64e6


def log_probabilities(window: list[int]) -> Floats:
    logits = loaded[0].predict(window)
    logits = logits - logits.max(axis=1, keepdims=True)
    result: Floats = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    return result


def save_truth(window: list[int], path: Path) -> None:
    np.save(path, log_probabilities(window))


def compare_with_truth(window: list[int], path: Path) -> tuple[float, float]:
    """Mean KL divergence, and the share of positions with the same top token."""
    truth, ours = np.load(path), log_probabilities(window)
    divergence = (np.exp(truth) * (truth - ours)).sum(axis=1, dtype=np.float64).mean()
    return float(divergence), float((truth.argmax(axis=1) == ours.argmax(axis=1)).mean())


def start(opener: Callable[[], Engine]) -> ProcessPoolExecutor:
    process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    process.submit(load, opener).result()
    return process


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):,.0f} ({min(values):,.0f} to {max(values):,.0f})"


def report_speed(
    engines: dict[str, ProcessPoolExecutor], ids: list[int], arguments: argparse.Namespace
) -> None:
    count, unread_bytes = arguments.decode_tokens, unread_weight_bytes(arguments.model)
    decode, prefill, shares = (defaultdict[str, list[float]](list) for _ in range(3))
    bandwidths = []
    for _ in range(arguments.rounds):
        for name, process in engines.items():
            time.sleep(0.3)  # the last engine's threads stop spinning
            rates = process.submit(time_once, ids, count).result()
            decode[name].append(rates[0])
            prefill[name].append(rates[1])
            if name.startswith("mini-infer"):
                bandwidth, limit = process.submit(decode_limit, count, unread_bytes).result()
                bandwidths.append(bandwidth / 1e9)
                shares[name].append(rates[0] / limit)
    print("| tokens/s, median (range) | decode | prefill | decode, of bandwidth |\n|---|---|---|---|")
    for name in engines:
        share = f"{statistics.median(shares[name]):.0%}" if name in shares else ""
        print(f"| {name} | {spread(decode[name])} | {spread(prefill[name])} | {share} |")
    print(f"\nMemory bandwidth: {spread(bandwidths)} GB/s\n", flush=True)


def time_briefly(ids: list[int]) -> tuple[float, float]:
    """Seconds for a short decode, and for a prefill."""
    return seconds_for(ids[:1], 32), seconds_for(ids[:PREFILL_TOKENS], 1)


def report_variants(
    pairs: dict[str, tuple[ProcessPoolExecutor, ProcessPoolExecutor]], ids: list[int], turns: int
) -> None:
    """These differ by less than a shared machine's noise, so they take many short turns."""
    print("| time against the default, median (quartiles) | decode | prefill |\n|---|---|---|")
    for name, pair in pairs.items():
        seconds = np.empty((turns, 2, 2))
        for turn in range(turns):
            for side in (turn % 2, 1 - turn % 2):
                seconds[turn, side] = pair[side].submit(time_briefly, ids).result()
        quartiles = np.percentile(seconds[:, 1] / seconds[:, 0], [50, 25, 75], axis=0).T
        cells = (f"{median:.2f} ({low:.2f} to {high:.2f})" for median, low, high in quartiles)
        print(f"| {name} | {' | '.join(cells)} |")
    print(flush=True)


def report_quality(
    engines: dict[str, ProcessPoolExecutor], exact: ProcessPoolExecutor, ids: list[int], work: Path
) -> None:
    results = defaultdict(list)
    for first in range(0, QUALITY_TOKENS, CONTEXT):
        window = ids[first : first + CONTEXT]
        exact.submit(save_truth, window, work / "truth.npy").result()
        for name, process in engines.items():
            results[name].append(process.submit(compare_with_truth, window, work / "truth.npy").result())
    print("| against mini-infer f32 | mean KL | same top token |\n|---|---|---|")
    for name, windows in results.items():
        divergence, same = np.mean(windows, axis=0)
        print(f"| {name} | {divergence:.2g} | {same:.1%} |")


def run_program(command: list[str]) -> tuple[float, float]:
    """Milliseconds from start to exit, and peak resident megabytes."""
    begun = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        raise subprocess.CalledProcessError(process.returncode, command)
    return (time.perf_counter() - begun) * 1e3, usage.ru_maxrss * 1024 / 1e6


def report_start(
    engines: dict[str, ProcessPoolExecutor], formats: dict[str, str], run: list[str], rounds: int
) -> None:
    print("| mini-infer run | first token, ms | peak MB, whole context | 1.15 x weights + KV + 64 MB |")
    print("|---|---|---|---|")
    for name, setting in formats.items():
        command = [*run, *f"--{setting}".split("=")]
        times = [
            run_program([*command, "-n", "1", "-p", "The capital of France is"])[0] for _ in range(rounds + 1)
        ]
        peak = run_program([*command, "-n", "24", "--ignore-eos", "-p", " the" * (CONTEXT - 24)])[1]
        budget = engines[f"mini-infer {name}"].submit(memory_budget).result() / 1e6
        print(f"| {name} | {spread(times[1:])} | {peak:.0f} | {budget:.0f} |")
    print(flush=True)


def compare(arguments: argparse.Namespace, work: Path) -> None:
    program, model, threads = str(arguments.build / "bin/mini-infer"), arguments.model, arguments.threads
    tables = [arguments.only] if arguments.only else TABLES if arguments.quality else TABLES[:-1]
    dtype = "f16" if read_config(model)["model_type"] == "gpt2" else "bf16"
    formats = {dtype: f"dtype={dtype}", "INT8": "quantize=int8", "4 bits": "quantize=int4"}
    tokenize = [program, "tokenize", str(model), "-f", str(arguments.text), "--json"]
    ids = json.loads(subprocess.check_output(tokenize))["tokens"][:QUALITY_TOKENS]
    needed = QUALITY_TOKENS if "quality" in tables else PREFILL_TOKENS
    if len(ids) < needed:
        raise SystemExit(f"{arguments.text} has {len(ids)} tokens; give a text of at least {needed}")

    ours = partial(MiniInfer, arguments.build.resolve() / "lib/libmini_infer.so", model)
    engines = {
        f"mini-infer {name}": start(partial(ours, threads, setting)) for name, setting in formats.items()
    }
    if "speed" in tables or "quality" in tables:
        for name in filter(None, arguments.llama_formats.split(",")):
            engines[f"llama.cpp {name}"] = start(partial(LlamaCpp, work, model, threads, name))
        for name in filter(None, arguments.ctranslate2_formats.split(",")):
            engines[f"CTranslate2 {name.upper()}"] = start(partial(CTranslate2, work, model, threads, name))

    if "speed" in tables:
        report_speed(engines, ids, arguments)
    if "variants" in tables:
        variants = {}
        for name, setting in formats.items():
            unfused = start(partial(ours, threads, setting + ",kernels=unfused"))
            variants[f"{name}, unfused"] = engines[f"mini-infer {name}"], unfused
        crowded = start(partial(ours, 4 * threads, formats["INT8"]))
        variants[f"INT8, {4 * threads} threads"] = engines["mini-infer INT8"], crowded
        report_variants(variants, ids, 4 * arguments.rounds)
    if "start" in tables:
        run = [
            program,
            "run",
            str(model),
            "--device",
            "cpu",
            "--threads",
            str(threads),
            "--context",
            str(CONTEXT),
        ]
        report_start(engines, formats, run, arguments.rounds)
    if "quality" in tables:
        report_quality(engines, start(partial(ours, threads, "dtype=f32")), ids, work)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("build", type=Path, help="mini-infer's build folder")
    parser.add_argument(
        "model", type=Path, help="a folder with config.json, model.safetensors and a tokenizer"
    )
    parser.add_argument("text", type=Path, help="the prompts' source")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--llama-formats", default="F16,Q8_0", help="such as F32,F16,BF16,Q8_0,Q4_0")
    parser.add_argument("--ctranslate2-formats", default="int8", help="such as int8,float32; empty for none")
    parser.add_argument("--quality", action="store_true", help="also compare predictions with those of f32")
    parser.add_argument("--only", choices=TABLES, help="make just this table")
    parser.add_argument("--decode-tokens", type=int, default=256, help=f"after a prompt of {DECODE_PROMPT}")
    parser.add_argument("--keep", type=Path, help="a folder that keeps this model's conversions between runs")
    arguments = parser.parse_args()
    if arguments.rounds < 1 or not 0 < arguments.decode_tokens < CONTEXT - DECODE_PROMPT:
        parser.error(f"give at least one round, and 1 to {CONTEXT - DECODE_PROMPT - 1} decode tokens")
    with tempfile.TemporaryDirectory() as temporary:
        work = arguments.keep or Path(temporary)
        work.mkdir(parents=True, exist_ok=True)
        compare(arguments, work)


if __name__ == "__main__":
    main()
