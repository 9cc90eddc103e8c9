"""Times mini-infer beside transformers, PyTorch and torch.compile on one GPU, and prints the ratios.

Usage: python tools/peers/gpu_peers.py BUILD [--json FILE]
Needs: pip install torch transformers, and a build with CUDA.
Weights and tokens are random, and the peers run in f16. Decode is greedy, from the first to the last of 256
new tokens after a prompt of 128; prefill is 1,024 tokens a sequence, up to the first new token. A figure is
the median of five runs after warming up, except transformers' decode, which gets three. Nothing else runs
while something is timed. The exit status is 1 if any figure is missing.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import gpu_cases as cases
from gpu_cases import MODELS, OURS, TESTS, Measure, Record, Test
from gpu_report import Log, list_of, print_rates, print_table, report_path, version_of
from gpu_workers import attempt, run_groups

PEERS = {"transformers": cases.TRANSFORMERS, "graph": cases.GRAPH, "compile": cases.COMPILED}
PARTS = ("model", "kernels")
ATTENTION_SHAPES = (  # batch, length and head size
    (1, 1024, 64),
    (32, 1024, 64),
    *((4, 4096, size) for size in (32, 64, 96, 128)),
    (1, 32768, 64),
)


@dataclass(frozen=True)
class Task:
    peer: str
    case: Test | Record  # a test of the whole model, or a result of `mini-infer ops`


def kernel_runs(small: bool, device: str) -> list[list[str]]:
    """The words of each `mini-infer ops` that is compared: GPT-2's products, and causal attention."""
    width, heads, shrink = (64, 1, 16) if small else (768, 12, 1)
    rows = (4, 64, 256) if small else (64, 1024, 32768)
    products = ((3 * width, width), (width, width), (4 * width, width), (width, 4 * width))
    plain = ",".join(f"{m}x{n}x{k}" for m in rows for n, k in products)
    fused = ",".join(f"{m}x{4 * width}x{width}" for m in rows)
    attention = ",".join(
        f"{batch}x{length // shrink}x{heads}x{size}" for batch, length, size in ATTENTION_SHAPES
    )
    product, stage = ("tensor-core", "in-model") if device == "cuda" else ("tiled", "fused")
    return [
        ["gemm", "--size", plain, "--variants", product, "--layout", "nt", "--bias", "fused"],
        ["norm-gemm-gelu", "--size", fused, "--variants", stage],
        ["attention", "--size", attention, "--variants", "flash"],
    ]


def kernel_peers(case: Record, device: str) -> list[str]:
    if case["op"] != "attention":
        return [cases.CUBLAS if case["op"] == "gemm" else cases.UNFUSED]
    return [cases.FLASH, cases.CUDNN] if device == "cuda" else [cases.FLASH]


def prepare_tasks(model: cases.Model, device: str, tasks: list[Task]) -> list[Measure | str]:
    """Runs in a worker, the only kind of process that imports PyTorch."""
    # The compilations share the cores.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(max(1, len(os.sched_getaffinity(0)) // 4)))
    import torch
    from gpu_kernels import prepare_kernel
    from gpu_models import prepare_model

    def prepare(task: Task) -> Measure:
        if isinstance(task.case, Test):
            return prepare_model(task.peer, model, task.case, device)
        return prepare_kernel(task.peer, task.case, device)

    torch.set_grad_enabled(False)
    torch.set_num_threads(1)  # idle threads would spin beside the next process
    measures = [attempt(prepare, task) for task in tasks]
    if device == "cuda":
        attempt(torch.cuda.synchronize)
    return measures


class Comparison(Log):
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments, self.model = arguments, MODELS[arguments.model]
        self.tests = [TESTS[name] for name in arguments.tests] if "model" in arguments.parts else []
        report: Record = {
            "device_name": None,
            "model": arguments.model,
            "prefill_tokens": self.model.prefill_tokens,
            "versions": {name: version_of(name) for name in ("torch", "transformers", "triton")},
            "kernels": [],
        }
        super().__init__(report, arguments.json)

    def add_speed(self, engine: str, test: Test, median: float, least: float, most: float, runs: int) -> None:
        case = {"engine": engine, **vars(test)}
        self.add_rate(test.title(self.model.prefill_tokens), case, median, least, most, runs)

    def run_ours(self, *words: str) -> list[Record]:
        """Each line of JSON that mini-infer printed, even if it failed later."""
        command = [str(self.arguments.build / "bin/mini-infer"), *words]
        try:
            done = subprocess.run(
                command, stdout=subprocess.PIPE, timeout=self.arguments.timeout, check=False
            )
            output, failure = done.stdout, f"exit status {done.returncode}" if done.returncode else ""
        except subprocess.TimeoutExpired as error:
            output, failure = error.stdout or b"", "it ran past --timeout"
        except OSError as error:
            output, failure = b"", str(error)
        if failure:
            self.fail(words[0], "mini-infer", failure)
        return [json.loads(line) for line in output.splitlines() if line.endswith(b"}")]

    def time_our_model(self) -> None:
        words = [f"random:{self.arguments.model}"]
        if self.arguments.model == "tiny":
            words = [str(Path(__file__).resolve().parents[2] / "models/tiny")]
            words += ["--prompt-tokens", str(self.model.prompt_tokens), "-n", str(self.model.new_tokens)]
        batches = ",".join(map(str, sorted({test.batch for test in self.tests})))
        words += [
            "--device",
            self.arguments.device,
            "--dtype",
            "f16",
            "--kernels",
            "fused",
            "--batch",
            batches,
        ]
        words += ["--quantize", ",".join(OURS.values()), "--repeats", str(cases.REPEATS), "--json"]
        for bench in self.run_ours("bench", *words):
            self.report["device_name"] = bench["results"][0]["device_name"]
            self.report["versions"]["mini-infer"] = bench["version"]
            rows = {(row["quantize"], row["batch"]): row for row in bench["results"]}
            for engine, quantize in OURS.items():
                for test in self.tests:
                    row = rows[quantize, test.batch]
                    median, least, most = (row[f"{test.phase}_{x}tokens_per_s"] for x in ("", "min_", "max_"))
                    self.add_speed(engine, test, median, least, most, bench["repeats"])

    def time_our_kernels(self) -> None:
        for words in kernel_runs(self.arguments.model == "tiny", self.arguments.device):
            for ops in self.run_ours(
                "ops", *words, "--device", self.arguments.device, "--dtype", "f16", "--json"
            ):
                self.report["device_name"] = ops["device_name"]
                for case in (row for row in ops["results"] if "us" in row):
                    self.report["kernels"].append({**case, "peer_us": {}})
                    self.note(case["title"], "mini-infer", f"{case['us']:11,.1f} us ({case['kernel']})")

    def time_peers(self, groups: list[list[Task]]) -> None:
        prepare = partial(prepare_tasks, self.model, self.arguments.device)
        for task, samples in run_groups(groups, prepare, self.arguments.timeout):
            case = task.case
            title = case.title(self.model.prefill_tokens) if isinstance(case, Test) else case["title"]
            if isinstance(samples, str):
                self.fail(title, task.peer, samples)
                continue
            median = statistics.median(samples)
            if isinstance(case, Test):
                self.add_speed(task.peer, case, median, min(samples), max(samples), len(samples))
            else:
                case["peer_us"][task.peer] = median
                self.note(
                    title, task.peer, f"{median:11,.1f} us ({min(samples):,.1f} to {max(samples):,.1f})"
                )

    def measure(self) -> None:
        if self.tests:
            self.time_our_model()
        if "kernels" in self.arguments.parts:
            self.time_our_kernels()
        tasks = {
            PEERS[name]: [Task(PEERS[name], test) for test in self.tests] for name in self.arguments.peers
        }
        compilations = tasks.pop(cases.COMPILED, [])
        kernels = [
            Task(peer, case)
            for case in self.report["kernels"]
            for peer in kernel_peers(case, self.arguments.device)
        ]
        self.time_peers([*tasks.values(), kernels])
        self.time_peers([[task] for task in compilations])

    def print_speed(self) -> None:
        rates: dict[str, dict[str, float]] = {}
        for row in self.report["speed"]:
            title = Test(row["phase"], row["batch"]).title(self.model.prefill_tokens)
            rates.setdefault(row["engine"], {})[title] = row["tokens_per_s"]
        print_rates("tokens/s", [test.title(self.model.prefill_tokens) for test in self.tests], rates)

    def print_kernels(self) -> None:
        rows = []
        shares: dict[str, list[float]] = {}
        for case in self.report["kernels"]:
            for peer, us in case["peer_us"].items():
                timed = min(us, case["us"]) > 0  # on a busy machine, noise can outweigh a short kernel
                ratio = f"{us / case['us']:.2f}x" if timed else "noise"
                rows.append([case["title"], f"{case['us']:,.1f}", peer, f"{us:,.1f}", ratio])
                if timed and peer == cases.CUBLAS:
                    for group in ("all rows", f"{case['size']['m']:,} rows"):
                        shares.setdefault(group, []).append(us / case["us"])
        print_table(["kernel", "mini-infer, us", "peer", "us", "our speed over the peer's"], rows)
        print()
        for group, values in shares.items():
            mean = statistics.geometric_mean(values)
            print(f"{mean:.1%} of cuBLASLt's speed at {group} (geometric mean of {len(values)} shapes)")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("build", type=Path, help="mini-infer's build folder")
    for flag, choices in (("--parts", PARTS), ("--peers", PEERS), ("--tests", TESTS)):
        parser.add_argument(
            flag, type=list_of(choices), default=list(choices), help=f"of {','.join(choices)}"
        )
    parser.add_argument("--model", choices=MODELS, help="default: gpt2, or tiny on the CPU")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="cpu only tries the script")
    parser.add_argument("--timeout", type=float, default=300, help="seconds to get ready, and for one figure")
    parser.add_argument("--json", type=report_path, help="save the figures here, for chart.py")
    arguments = parser.parse_args()
    arguments.model = arguments.model or ("gpt2" if arguments.device == "cuda" else "tiny")

    comparison = Comparison(arguments)
    comparison.measure()
    report = comparison.report
    versions = [f"{name} {version}" for name, version in report["versions"].items() if version]
    print("\n" + ", ".join(filter(None, [report["device_name"], *versions])))
    if report["speed"]:
        comparison.print_speed()
    if report["kernels"]:
        comparison.print_kernels()
    return 1 if report["failures"] else 0


if __name__ == "__main__":
    sys.exit(main())
