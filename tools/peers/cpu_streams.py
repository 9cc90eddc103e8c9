"""Times the CPU's decode with one, two and four streams, and prints a Markdown table.

Usage: python tools/peers/cpu_streams.py BUILD MODEL...
The test is bench's: 256 greedy tokens after random prompts of 128. A shared host's speed drifts between
bench's rows, so here the three engines take turns every 16 steps. A figure is the median of the runs.
"""

import argparse
import random
import statistics
from pathlib import Path
from time import perf_counter

from cpu_engines import MiniInfer

STREAMS = (1, 2, 4)
PROMPT_TOKENS, NEW_TOKENS, TURN_STEPS = 128, 256, 16


class Streams:
    """One run on one engine, from when every stream has its first token."""

    def __init__(self, engine: MiniInfer) -> None:
        self.engine = engine
        ids = range(1, engine.api.minf_model_get(engine.model, b"vocabulary"))
        self.requests = [
            engine.submit(random.choices(ids, k=PROMPT_TOKENS), f"max-tokens={NEW_TOKENS},ignore-eos=on")
            for _ in range(engine.get("sequences"))
        ]
        while not all(map(engine.new_tokens, self.requests)):
            engine.call("step", engine.engine)
        self.untimed_tokens, self.seconds = self.tokens(), 0.0

    def tokens(self) -> int:
        return sum(len(self.engine.new_tokens(request)) for request in self.requests)

    def take_turn(self) -> None:
        start = perf_counter()
        for _ in range(TURN_STEPS):
            self.engine.call("step", self.engine.engine)
        self.seconds += perf_counter() - start

    def finish(self) -> float:
        """The total in tokens a second."""
        rate = (self.tokens() - self.untimed_tokens) / self.seconds
        for request in self.requests:
            self.engine.call("request_read", request, None, None)
            self.engine.api.minf_request_free(request)
        return rate


def time_in_turns(engines: list[MiniInfer]) -> list[float]:
    runs = [Streams(engine) for engine in engines]
    for _ in range(NEW_TOKENS // TURN_STEPS):
        for run in runs:
            run.take_turn()
    return [run.finish() for run in runs]


def cells(rates: list[list[float]]) -> list[str]:
    """From [runs, STREAMS]: one stream's rate, and each other total as a multiple of its own run's."""
    multiples = ([run[column] / run[0] for run in rates] for column in range(1, len(STREAMS)))
    return [
        f"{statistics.median(run[0] for run in rates):.0f}",
        *(f"{statistics.median(each):.2f} ({min(each):.2f}\N{EN DASH}{max(each):.2f})" for each in multiples),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("build", type=Path, help="mini-infer's build folder")
    parser.add_argument("models", nargs="+", type=Path, help="such as random:gpt2")
    parser.add_argument("--threads", type=int, default=0, help="default: as the engine's")
    parser.add_argument("--runs", type=int, default=5, help="default: 5")
    flags = parser.parse_args()
    if flags.runs < 1:
        parser.error("--runs must be at least 1")

    library = flags.build / "lib/libmini_infer.so"
    print("| | one stream | two, as a multiple (range) | four | GB/s |\n|---|---|---|---|---|")
    for model in flags.models:
        for quantize, label in (("none", "16 bits"), ("int8", "INT8")):
            engines = [
                MiniInfer(library, model, flags.threads, f"quantize={quantize},sequences={count}")
                for count in STREAMS
            ]
            row = cells([time_in_turns(engines) for _ in range(flags.runs)])
            print(
                f"| {model}, {label} | {' | '.join(row)} | {engines[0].bandwidth() / 1e9:.0f} |", flush=True
            )
            for engine in engines:
                engine.close()


if __name__ == "__main__":
    main()
