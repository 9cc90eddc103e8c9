"""Times a real chat model with and without speculation, by workload, and prints a Markdown table.

Usage: python tools/peers/speculation.py [MODEL] [--device cuda | --cpu-time]
It needs the mini_infer package. Replies are greedy. A speed counts the tokens after each reply's first, from
when the last of a batch has its first. The engines take turns, and each prompt's best time counts.

A shared host's speed drifts by a tenth between turns of some seconds. With --cpu-time the engines have one
thread each and run at once on one core, so that they take turns every few milliseconds.
"""

import argparse
import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import mini_infer

LETTER = """The roof of the village hall will be repaired during the first two weeks of \
March. While the builders are at work, the libary van will stop outside the school, and the chess club will \
meet in the back room of the bakery. Please do not park in the lane behind the hall, becuase the lorries \
need room to turn. If the weather is bad, the work may take another week. We are sorry for the noise, and we \
hope to see you all at the spring concert, wich will take place under a dry roof."""
REPORT = """The river rose by almost two metres on Tuesday night, after three days of heavy rain in the \
hills. Firefighters helped twelve families to leave their homes near the old mill, and nobody was hurt. The \
bridge on Station Road will stay closed until engineers have checked its foundations. The council said that \
sandbags are available at the town hall, and that schools will open as usual on Thursday. Farmers expect to \
lose part of the potato harvest, since many fields are still under water."""
CODE = """def summarize_orders(orders):
    totals = {}
    for order in orders:
        if order["status"] == "cancelled":
            continue
        customer = order["customer"]
        amount = order["price"] * order["quantity"]
        totals[customer] = totals.get(customer, 0) + amount
    ranked = sorted(totals.items(), key=lambda item: item[1], reverse=True)
    for customer, amount in ranked:
        print(f"{customer}: {amount:.2f}")
    return ranked"""
QUESTIONS = [
    "Why is the sky blue?",
    "Write a short story about a lighthouse keeper.",
    "How should I prepare for a job interview?",
    "Explain how vaccines work.",
]
TOPICS = ["volcanoes", "chess", "bread", "the Moon", "bicycles", "jazz", "glaciers", "honey bees"]
ASKS = ["Tell me about", "Write a poem about", "Give the history of", "Tell a child about"]
ASKS += ["Why do people like", "Write a story about", "Describe", "List some facts about"]
PERSON = {
    "type": "object",
    "properties": {key: {"type": "string"} for key in ("full_name", "date_of_birth", "place_of_birth")},
    "required": ["full_name", "date_of_birth", "place_of_birth"],
    "additionalProperties": False,
}


@dataclass
class Workload:
    name: str
    batches: list[list[str]]
    options: dict[str, Any] = field(default_factory=dict)


def alone(*prompts: str) -> list[list[str]]:
    return [[prompt] for prompt in prompts]


WORKLOADS = [
    Workload("repeat a text", alone(*(f"Repeat this text word for word:\n\n{t}" for t in (LETTER, REPORT)))),
    Workload(
        "edit a text or code",
        alone(
            f"Fix the spelling mistakes in this text:\n\n{LETTER}",
            f"Rewrite this text, replacing Tuesday with Monday:\n\n{REPORT}",
            f"Rename the variable totals to sums in this code:\n\n```python\n{CODE}\n```",
            f"Add a docstring to this function:\n\n```python\n{CODE}\n```",
        ),
    ),
    Workload("JSON", alone("Describe Marie Curie.", "Describe Isaac Newton."), {"json_schema": PERSON}),
    Workload("open chat", alone(*QUESTIONS)),
    Workload("batch 64", [[f"{ask} {topic}." for ask in ASKS for topic in TOPICS]], {"max_tokens": 48}),
]


@dataclass
class Timing:
    first_seconds: float  # of a call for one token
    seconds: float
    replies: list[list[int]]


def time_batch(
    model: mini_infer.Model, prompts: list[str], options: dict[str, Any], clock: Callable[[], float]
) -> Timing:
    chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
    options = {"temperature": 0, "max_tokens": 200} | options
    first_only: dict[str, Any] = options | {"max_tokens": 1}
    start = clock()
    model.chat(chats, **first_only)
    middle = clock()
    replies = [reply.tokens for reply in model.chat(chats, **options)]
    return Timing(middle - start, clock() - middle, replies)


def decode_seconds(runs: Sequence[Timing]) -> float:
    """Each call's best time counts apart, or a first call's one-off costs would be taken off the rest."""
    return min(run.seconds for run in runs) - min(run.first_seconds for run in runs)


@dataclass
class Side:
    model: mini_infer.Model
    clock: Callable[[], float]


def open_side(flags: argparse.Namespace, speculate: Any) -> Side:
    others = set(threading.enumerate())
    model = mini_infer.Model(
        flags.model,
        device=flags.device,
        threads=1 if flags.cpu_time else flags.threads,
        quantize=flags.quantize,
        sequences=64,
        speculate=speculate,
    )
    if not flags.cpu_time:
        return Side(model, time.perf_counter)
    (engine_thread,) = set(threading.enumerate()) - others
    clock_id = time.pthread_getcpuclockid(engine_thread.ident or 0)
    return Side(model, lambda: time.clock_gettime(clock_id))


def time_sides(sides: list[Side], prompts: list[str], options: dict[str, Any], at_once: bool) -> list[Timing]:
    with ThreadPoolExecutor(len(sides) if at_once else 1) as pool:
        return list(pool.map(lambda side: time_batch(side.model, prompts, options, side.clock), sides))


def compare(sides: list[Side], workload: Workload, runs: int, at_once: bool) -> str:
    before = sides[1].model.describe()["engine"]
    seconds, tokens, same = [0.0, 0.0], [0, 0], True
    for prompts in workload.batches:
        timings = [time_sides(sides, prompts, workload.options, at_once) for _ in range(runs)]
        for side in (0, 1):
            seconds[side] += decode_seconds([pair[side] for pair in timings])
            tokens[side] += sum(len(reply) - 1 for reply in timings[0][side].replies)
        same &= all(plain.replies == drafted.replies for plain, drafted in timings)
    after = sides[1].model.describe()["engine"]
    drafted, accepted = ((after[key] - before[key]) // runs for key in ("drafted_tokens", "accepted_tokens"))
    plain, speculative = (count / spent for count, spent in zip(tokens, seconds, strict=True))
    return (
        f"| {workload.name} | {tokens[1]:,} | {accepted:,} of {drafted:,} | {plain:,.1f} "
        f"| {speculative:,.1f} | {speculative / plain:.2f}x | {'yes' if same else 'no'} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--quantize", default="none")
    parser.add_argument("--speculate", default="auto")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", default="", help="a part of a workload's name")
    parser.add_argument(
        "--cpu-time", action="store_true", help="in place of the wall clock, on a busy machine"
    )
    flags = parser.parse_args()
    if flags.cpu_time:
        if flags.device != "cpu" or flags.threads > 1:
            parser.error("--cpu-time times one thread of the CPU")
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    sides = [open_side(flags, speculate) for speculate in ("off", flags.speculate)]
    print("| Workload | Tokens | Drafts accepted | Off, tokens/s | On | Gain | Same tokens |")
    print("|---|---:|---:|---:|---:|---:|---|")
    for workload in WORKLOADS:
        if flags.only in workload.name:
            print(compare(sides, workload, flags.runs, flags.cpu_time), flush=True)


if __name__ == "__main__":
    main()
