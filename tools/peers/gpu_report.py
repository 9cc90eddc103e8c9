"""What the GPU comparisons share: flags, a log that is saved as it grows, and tables."""

import argparse
import json
import time
from collections.abc import Callable, Collection, Iterable
from importlib import metadata
from pathlib import Path

from gpu_cases import Record


def version_of(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def list_of(choices: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = list(dict.fromkeys(filter(None, text.split(","))))
        if not set(names) <= set(choices):
            raise argparse.ArgumentTypeError(f"choose among {','.join(choices)}")
        return names

    return parse


def report_path(text: str) -> Path:
    path = Path(text)
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"there is no folder {path.parent}")
    return path


def print_table(headings: list[str], rows: Iterable[list[str]]) -> None:
    print()
    for cells in (headings, ["---"] * len(headings), *rows):
        print("| " + " | ".join(cells) + " |")


def print_rates(corner: str, titles: list[str], rates: dict[str, dict[str, float]]) -> None:
    """Each engine's rate under each title, and then ours over each peer's."""

    def cells(label: str, values: dict[str, float], form: str) -> list[str]:
        return [label, *(form.format(values[title]) if title in values else "" for title in titles)]

    rows = [cells(engine, values, "{:,.0f}") for engine, values in rates.items()]
    peers = {engine: values for engine, values in rates.items() if not engine.startswith("mini-infer")}
    for ours in (engine for engine in rates if engine not in peers):
        for peer, theirs in peers.items():
            ratios = {title: rate / theirs[title] for title, rate in rates[ours].items() if title in theirs}
            rows.append(cells(f"{ours} / {peer}", ratios, "{:.2f}x"))
    print_table([corner, *titles], rows)


class Log:
    def __init__(self, report: Record, path: Path | None) -> None:
        self.report: Record = {**report, "speed": [], "failures": []}
        self.path, self.started = path, time.monotonic()

    def note(self, subject: str, engine: str, result: str) -> None:
        """Prints one result and saves all so far, so that a run that is cut short loses nothing."""
        seconds = time.monotonic() - self.started
        print(f"{seconds:4.0f} s  {subject:<36} {engine:<27} {result}", flush=True)
        if self.path:
            self.path.write_text(json.dumps(self.report, indent=1) + "\n")

    def fail(self, subject: str, engine: str, reason: str) -> None:
        self.report["failures"].append({"subject": subject, "engine": engine, "reason": reason})
        self.note(subject, engine, f"FAILED: {reason}")

    def add_rate(
        self, subject: str, case: Record, median: float, least: float, most: float, runs: int
    ) -> None:
        rates = {"tokens_per_s": median, "min_tokens_per_s": least, "max_tokens_per_s": most}
        self.report["speed"].append({**case, **rates, "repeats": runs})
        result = f"{median:11,.0f} tokens/s ({least:,.0f} to {most:,.0f} in {runs} runs)"
        self.note(subject, case["engine"], result)
