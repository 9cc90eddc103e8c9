"""Times the tokenizer against the `tokenizers` library on one thread, and checks that the ids are equal.

Usage: python tools/peers/tokenizer_speed.py BUILD/bin/tokenizer_driver TOKENIZER_JSON TEXT_FILE
Times are CPU time, the least of several runs, each on a freshly opened tokenizer. The library is called
through encode_batch_fast, which skips offsets and crosses from Python only once.
"""

import argparse
import os
import struct
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from tokenizers import Tokenizer


@dataclass
class Result:
    open_seconds: float
    encode_seconds: float
    ids: list[list[int]]


def run_library(tokenizer: Path, texts: list[str], runs: int) -> Result:
    best = Result(float("inf"), float("inf"), [])
    for _ in range(runs):
        start = time.process_time()
        library = Tokenizer.from_file(str(tokenizer))
        opened = time.process_time()
        encodings = library.encode_batch_fast(texts, add_special_tokens=False)
        best.encode_seconds = min(best.encode_seconds, time.process_time() - opened)
        best.open_seconds = min(best.open_seconds, opened - start)
        best.ids = [encoding.ids for encoding in encodings]
        del library, encodings  # or the next run would pay for freeing them
    return best


def run_driver(driver: Path, tokenizer: Path, texts: list[str], runs: int) -> Result:
    with tempfile.NamedTemporaryFile() as file:
        file.write(b"".join(struct.pack("=I", len(data)) + data for data in map(str.encode, texts)))
        file.flush()
        command = [str(driver), str(tokenizer), file.name, "0"]
        ids = [list(map(int, line.split())) for line in subprocess.check_output(command).splitlines()]
        times = [subprocess.check_output([*command, "--time"]).split() for _ in range(runs)]
    return Result(min(float(row[0]) for row in times), min(float(row[1]) for row in times), ids)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("driver", type=Path)
    parser.add_argument("tokenizer", type=Path)
    parser.add_argument("text", type=Path)
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    text = arguments.text.read_bytes().decode()
    inputs = {
        "the file as one text": [text],
        "the file in texts of 40 characters": [text[i : i + 40] for i in range(0, len(text), 40)],
        **{f"1 MB of `{repr(unit)[1:-1]}`": [unit * 1_000_000] for unit in "z-7\n"},
    }
    print("| input | mini-infer, ms | M tokens/s | tokenizers, ms | ratio |\n|---|---|---|---|---|")
    for name, texts in inputs.items():
        ours = run_driver(arguments.driver, arguments.tokenizer, texts, arguments.runs)
        theirs = run_library(arguments.tokenizer, texts, arguments.runs)
        if ours.ids != theirs.ids:
            raise SystemExit(f"the ids differ on {name}")
        print_row(name, ours.encode_seconds, theirs.encode_seconds, sum(map(len, ours.ids)))
    print_row("opening the tokenizer", ours.open_seconds, theirs.open_seconds, 0)


def print_row(name: str, ours: float, theirs: float, tokens: int) -> None:
    rate = f"{tokens / ours / 1e6:.1f}" if tokens else ""
    print(f"| {name} | {ours * 1e3:.1f} | {rate} | {theirs * 1e3:.0f} | {theirs / ours:.1f} |", flush=True)


if __name__ == "__main__":
    main()
