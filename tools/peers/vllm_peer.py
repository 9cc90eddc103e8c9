"""Times mini-infer beside vLLM on one GPU, each through its Python call, and prints the ratios.

Usage: python tools/peers/vllm_peer.py BUILD MODEL[,MODEL...] [--engines ours,ours-int8] [--json FILE]
Needs: a build with CUDA, and for vLLM's side pip install vllm.
Both engines make random weights for the same config.json, and get random prompts as ids. Decode is greedy,
from the first to the last of 256 new tokens after a prompt of 128. Prefill is 32 prompts of 1,000 tokens.
Bulk is 512 prompts of 256 tokens and long is 16 of 4,096; both make 128 tokens a prompt, and count those.
A workload that exceeds a model's context is left out. A figure is the median of the runs after a warm-up.
vLLM keeps its defaults, except that it caches no prefixes and turns no ids into text. Its engines compile all
at once and are then timed one at a time, so name no more models than fit the GPU together.
The exit status is 1 if any figure is missing.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gpu_report import Log, list_of, print_rates, report_path, version_of
from gpu_workers import Measures, run_groups
from vllm_cases import SHAPES, WORKLOADS, Generate, Shape

ENGINES = {"ours": "mini-infer", "ours-int8": "mini-infer INT8", "vllm": "vLLM", "vllm-fp8": "vLLM FP8"}
SEQUENCES, CACHE_TOKENS = 256, 102_400  # for both engines: the largest decode just fits
VLLM_ENVIRONMENT = {
    # It sends nothing, and listens on loopback alone.
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    # These two would be compiled at the start, and the engines share the cores.
    "VLLM_USE_FLASHINFER_SAMPLER": "0",
    "VLLM_USE_DEEP_GEMM": "0",
    "OMP_NUM_THREADS": "2",
}


@dataclass(frozen=True)
class Task:
    model: str
    engine: str
    workload: str


def open_ours(folder: str, int8: bool, arguments: argparse.Namespace) -> Generate:
    os.environ["MINF_LIBRARY"] = str(arguments.build.resolve() / "lib/libmini_infer.so")
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "python"))
    import mini_infer

    model = mini_infer.Model(
        f"random:{folder}",
        device=arguments.device,
        quantize="int8" if int8 else "none",
        sequences=SEQUENCES,
        cache_tokens=CACHE_TOKENS,
    )

    def generate(prompts: list[list[int]], new_tokens: int) -> int:
        results = model.generate(prompts, max_tokens=new_tokens, temperature=0, ignore_eos=True)
        return sum(len(result.tokens) for result in results)

    return generate


def open_vllm(folder: str, fp8: bool, shape: Shape) -> Generate:
    os.environ.update(VLLM_ENVIRONMENT)
    from vllm import LLM, SamplingParams

    token_bytes = shape.layers * 2 * shape.kv_heads * shape.head_size * 2  # a key and a value, of 16 bits
    engine = LLM(
        folder,
        load_format="dummy",
        dtype="float16" if shape.family == "gpt2" else "bfloat16",  # as ours
        quantization="fp8" if fp8 else None,
        skip_tokenizer_init=True,
        enable_prefix_caching=False,
        max_num_seqs=SEQUENCES,
        kv_cache_memory_bytes=CACHE_TOKENS * token_bytes,
        gpu_memory_utilization=0.1,  # with the cache's size given, only how much must be free at the start
    )

    def generate(prompts: list[list[int]], new_tokens: int) -> int:
        sampling = SamplingParams(max_tokens=new_tokens, temperature=0, ignore_eos=True, detokenize=False)
        results = engine.generate([{"prompt_token_ids": ids} for ids in prompts], sampling, use_tqdm=False)
        return sum(len(result.outputs[0].token_ids) for result in results)

    return generate


def prepare(root: str, arguments: argparse.Namespace, tasks: list[Task]) -> Measures:
    """Runs in a worker, whose tasks differ only in their workloads."""
    shape, engine = SHAPES[tasks[0].model], tasks[0].engine
    folder = tempfile.mkdtemp(dir=root)
    Path(folder, "config.json").write_text(json.dumps(shape.config()))
    if engine.startswith("ours"):
        generate = open_ours(folder, engine == "ours-int8", arguments)
    else:
        generate = open_vllm(folder, engine == "vllm-fp8", shape)

    def samples(workload: str) -> list[float]:
        return [WORKLOADS[workload].rate(generate, shape.vocabulary) for _ in range(1 + arguments.repeats)][
            1:
        ]

    return [partial(samples, task.workload) for task in tasks]


def tasks_of(model: str, engine: str, workloads: list[str]) -> list[Task]:
    return [
        Task(model, engine, name)
        for name in workloads
        if WORKLOADS[name].prompt_tokens + WORKLOADS[name].new_tokens <= SHAPES[model].context
    ]


def measure(log: Log, root: str, arguments: argparse.Namespace) -> None:
    ours: list[list[Task]] = []
    theirs: list[list[Task]] = []
    for model in arguments.models:
        for engine in arguments.engines:
            (ours if engine.startswith("ours") else theirs).append(
                tasks_of(model, engine, arguments.workloads)
            )
    # Ours start in seconds, so each has the GPU's memory to itself.
    for together in (*([tasks] for tasks in ours), theirs):
        for task, samples in run_groups(together, partial(prepare, root, arguments), arguments.timeout):
            subject, engine = f"{task.model}, {task.workload}", ENGINES[task.engine]
            if isinstance(samples, str):
                log.fail(subject, engine, samples)
            else:
                case = {**vars(task), "engine": engine}
                log.add_rate(
                    subject, case, statistics.median(samples), min(samples), max(samples), len(samples)
                )


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("build", type=Path, help="mini-infer's build folder")
    parser.add_argument("models", type=list_of(SHAPES), help=f"of {','.join(SHAPES)}")
    parser.add_argument(
        "--engines",
        type=list_of(ENGINES),
        default="ours,ours-int8,vllm",
        help=f"of {','.join(ENGINES)}; default: all but the last",
    )
    parser.add_argument(
        "--workloads", type=list_of(WORKLOADS), default=list(WORKLOADS), help=f"of {','.join(WORKLOADS)}"
    )
    parser.add_argument("--repeats", type=int, default=3, help="timed runs for a figure; default: 3")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="cpu only tries our side")
    parser.add_argument("--timeout", type=float, default=600, help="seconds to get ready, and for one figure")
    parser.add_argument("--json", type=report_path, help="save the figures here")
    arguments = parser.parse_args()
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")

    log = Log({"versions": {name: version_of(name) for name in ("vllm", "torch")}}, arguments.json)
    with tempfile.TemporaryDirectory() as root:
        measure(log, root, arguments)
    for model in arguments.models:
        rates: dict[str, dict[str, float]] = {}
        for row in (row for row in log.report["speed"] if row["model"] == model):
            rates.setdefault(row["engine"], {})[row["workload"]] = row["tokens_per_s"]
        print_rates(f"{model}, tokens/s", arguments.workloads, rates)
    return 1 if log.report["failures"] else 0


if __name__ == "__main__":
    sys.exit(main())
