"""The models and workloads on which mini-infer meets vLLM, and how one figure is timed."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter

from gpu_cases import Record

Generate = Callable[[list[list[int]], int], int]  # from prompts and new tokens for each, to the count made
ARCHITECTURES = {
    "gpt2": "GPT2LMHeadModel",
    "llama": "LlamaForCausalLM",
    "qwen2": "Qwen2ForCausalLM",
    "qwen3": "Qwen3ForCausalLM",
}


@dataclass(frozen=True)
class Shape:
    family: str
    layers: int
    width: int
    hidden: int
    heads: int
    kv_heads: int
    head_size: int = 128
    vocabulary: int = 151936
    context: int = 8192
    tied: bool = True

    def config(self) -> Record:
        """The config.json from which each engine makes random weights."""
        if self.family == "gpt2":
            sizes = {
                "n_layer": self.layers,
                "n_embd": self.width,
                "n_inner": self.hidden,
                "n_head": self.heads,
                "n_positions": self.context,
            }
        else:
            sizes = {
                "num_hidden_layers": self.layers,
                "hidden_size": self.width,
                "intermediate_size": self.hidden,
                "num_attention_heads": self.heads,
                "num_key_value_heads": self.kv_heads,
                "head_dim": self.head_size,
                "max_position_embeddings": self.context,
            }
        return {
            "model_type": self.family,
            "architectures": [ARCHITECTURES[self.family]],
            "vocab_size": self.vocabulary,
            "tie_word_embeddings": self.tied,
            "bos_token_id": 1,
            "eos_token_id": 2,
            **sizes,
        }


@dataclass(frozen=True)
class Workload:
    kind: (
        str  # what is counted: "decode" the new tokens but the first, "prefill" the prompts', "whole" the new
    )
    prompts: int
    prompt_tokens: int
    new_tokens: int

    def rate(self, generate: Generate, vocabulary: int) -> float:
        """Tokens a second in one run, by the wall clock around the engine's call."""

        def seconds(new_tokens: int) -> float:
            prompts = [
                random.choices(range(3, vocabulary), k=self.prompt_tokens) for _ in range(self.prompts)
            ]
            start = perf_counter()
            made = generate(prompts, new_tokens)
            elapsed = perf_counter() - start
            if made != self.prompts * new_tokens:
                raise RuntimeError(f"the engine made {made} tokens, not {self.prompts * new_tokens}")
            return elapsed

        if self.kind == "decode":
            return self.prompts * (self.new_tokens - 1) / (seconds(self.new_tokens) - seconds(1))
        counted = self.prompt_tokens if self.kind == "prefill" else self.new_tokens
        return self.prompts * counted / seconds(self.new_tokens)


SHAPES = {
    "gpt2": Shape(
        "gpt2",
        layers=12,
        width=768,
        hidden=3072,
        heads=12,
        kv_heads=12,
        head_size=64,
        vocabulary=50257,
        context=1024,
    ),
    "qwen3-0.6b": Shape("qwen3", layers=28, width=1024, hidden=3072, heads=16, kv_heads=8),
    "llama-3.2-1b": Shape(
        "llama", layers=16, width=2048, hidden=8192, heads=32, kv_heads=8, head_size=64, vocabulary=128256
    ),
    "qwen2.5-1.5b": Shape("qwen2", layers=28, width=1536, hidden=8960, heads=12, kv_heads=2),
    "qwen3-4b": Shape("qwen3", layers=36, width=2560, hidden=9728, heads=32, kv_heads=8),
    "qwen3-8b": Shape("qwen3", layers=36, width=4096, hidden=12288, heads=32, kv_heads=8, tied=False),
    "tiny": Shape(
        "qwen3",
        layers=1,
        width=64,
        hidden=128,
        heads=2,
        kv_heads=1,
        head_size=32,
        vocabulary=512,
        context=512,
    ),
}
WORKLOADS = {
    **{f"decode-{batch}": Workload("decode", batch, 128, 256) for batch in (1, 8, 32, 64, 256)},
    "prefill": Workload("prefill", 32, 1000, 1),
    "bulk": Workload("whole", 512, 256, 128),
    "long": Workload("whole", 16, 4096, 128),
}
