"""PyTorch's kernels on the cases of `mini-infer ops`, also timed back to back in a graph, in µs."""

import statistics
from collections.abc import Callable

import torch
from gpu_cases import CUBLAS, CUDNN, FLASH, Measure, Record
from gpu_models import as_graph, dtype_on, samples_of, seconds_for
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

ATTENTION_BACKENDS = {FLASH: SDPBackend.FLASH_ATTENTION, CUDNN: SDPBackend.CUDNN_ATTENTION}


def operation_for(peer: str, case: Record, device: str) -> Callable[[], object]:
    def normal(*shape: int) -> torch.Tensor:
        return torch.randn(shape, dtype=dtype_on(device), device=device)

    size = case["size"]
    if peer in ATTENTION_BACKENDS:
        queries, keys, values = normal(3, size["batch"], size["heads"], size["length"], size["head_size"])

        def attend() -> object:
            with sdpa_kernel(ATTENTION_BACKENDS[peer]):
                return functional.scaled_dot_product_attention(queries, keys, values, is_causal=True)

        return attend

    depth = size["k"]
    x, gain, shift = normal(size["m"], depth), normal(depth), normal(depth)
    weight, bias = normal(size["n"], depth) / depth**0.5, normal(size["n"])
    if peer == CUBLAS:
        return lambda: functional.linear(x, weight, bias)
    return lambda: functional.gelu(
        functional.linear(functional.layer_norm(x, (depth,), gain, shift), weight, bias), approximate="tanh"
    )


def prepare_kernel(peer: str, case: Record, device: str) -> Measure:
    operation, repeats = operation_for(peer, case, device), min(max(case["calls_per_repeat"], 3), 400)
    operation()

    def graph_seconds(count: int) -> list[float]:
        def work() -> None:
            for _ in range(count):
                operation()

        run = as_graph(work, device)
        return samples_of(lambda: seconds_for(run, device))

    def measure() -> list[float]:
        once = statistics.median(graph_seconds(1))
        return [1e6 * (seconds - once) / repeats for seconds in graph_seconds(1 + repeats)]

    return measure
