"""What the GPU comparison measures. Free of PyTorch, so that the process in charge starts at once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

OURS = {"mini-infer f16": "none", "mini-infer INT8": "int8"}  # and each one's --quantize
TRANSFORMERS, GRAPH, COMPILED = "transformers", "PyTorch + CUDA graph", "torch.compile + CUDA graph"
CUBLAS, UNFUSED, FLASH, CUDNN = "cuBLASLt", "norm + cuBLASLt + GELU", "FlashAttention-2", "cuDNN"
REPEATS = 5

Record = dict[str, Any]  # an object of the JSON report
Measure = Callable[[], list[float]]  # times something that is ready to run, and returns its samples


@dataclass(frozen=True)
class Model:
    layers: int
    width: int
    heads: int
    vocabulary: int = 50257
    prefill_tokens: int = 1024
    prompt_tokens: int = 128  # before a decode
    new_tokens: int = 256


@dataclass(frozen=True)
class Test:
    phase: str
    batch: int

    def title(self, prefill_tokens: int) -> str:
        if self.phase == "decode":
            return f"decode, batch {self.batch}"
        return f"prefill, {self.batch} x {prefill_tokens:,}"


MODELS = {
    "gpt2": Model(12, 768, 12),
    "gpt2-xl": Model(48, 1600, 25),
    "tiny": Model(4, 128, 2, vocabulary=2049, prefill_tokens=16, prompt_tokens=16, new_tokens=8),
}
TESTS = {
    "decode-1": Test("decode", 1),
    "decode-64": Test("decode", 64),
    "prefill-1": Test("prefill", 1),
    "prefill-32": Test("prefill", 32),
}
