"""GPT-2 with random weights in transformers and in plain PyTorch, each set up to run as fast as it can.

As in `mini-infer bench`, prefill lasts until the host has the first new token, and decode from then until it
has the last. Samples are in tokens a second.
"""

import time
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from gpu_cases import COMPILED, REPEATS, TRANSFORMERS, Measure, Model, Test
from torch import Tensor, nn
from torch.nn import functional

GENERATE_REPEATS = 3  # each takes seconds
Cache = tuple[Tensor, Tensor]  # keys and values [batch, heads, context, head size]


def dtype_on(device: str) -> torch.dtype:
    return torch.float16 if device == "cuda" else torch.float32


def seconds_for(work: Callable[[], object], device: str) -> float:
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - start


def samples_of(trial: Callable[[], float]) -> list[float]:
    """The first two trials warm up."""
    return [trial() for _ in range(2 + REPEATS)][2:]


def as_graph(work: Callable[[], object], device: str) -> Callable[[], object]:
    """Plain calls come first, in which libraries compile, tune and allocate. Keep `work`'s tensors alive."""
    work()
    work()
    if device != "cuda":
        return work
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return lambda: (graph.replay(), work)  # the graph holds addresses alone; `work` holds their tensors


class Layer(nn.Module):  # type: ignore[misc]
    def __init__(self, model: Model) -> None:
        super().__init__()
        width, self.heads = model.width, model.heads
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.project = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def split(self, x: Tensor) -> tuple[Tensor, ...]:
        """Queries, keys and values [batch, heads, length, head size]."""
        parts = self.qkv(self.attention_norm(x)).unflatten(-1, (3, self.heads, -1))
        return tuple(part.transpose(1, 2) for part in parts.unbind(2))

    def finish(self, x: Tensor, attended: Tensor) -> Tensor:
        x = x + self.project(attended.transpose(1, 2).flatten(2))
        return x + self.down(functional.gelu(self.up(self.mlp_norm(x)), approximate="tanh"))


class Network(nn.Module):  # type: ignore[misc]
    def __init__(self, model: Model) -> None:
        super().__init__()
        padded = -(-model.vocabulary // 64) * 64  # an odd vocabulary would keep the head off the best kernels
        self.tokens, self.positions = nn.Embedding(padded, model.width), nn.Embedding(1024, model.width)
        self.layers = nn.ModuleList(Layer(model) for _ in range(model.layers))
        self.norm = nn.LayerNorm(model.width)

    def choose(self, x: Tensor, chosen: Tensor) -> None:
        chosen.copy_(functional.linear(self.norm(x[:, -1]), self.tokens.weight).argmax(-1, keepdim=True))

    def prefill(self, prompts: Tensor, chosen: Tensor, caches: list[Cache] | None = None) -> None:
        length = prompts.shape[1]
        x = self.tokens(prompts) + self.positions.weight[:length]
        for index, layer in enumerate(self.layers):
            queries, keys, values = layer.split(x)
            if caches is not None:
                caches[index][0][:, :, :length] = keys
                caches[index][1][:, :, :length] = values
            x = layer.finish(
                x, functional.scaled_dot_product_attention(queries, keys, values, is_causal=True)
            )
        self.choose(x, chosen)

    def decode(self, chosen: Tensor, position: Tensor, caches: list[Cache]) -> None:
        """Advances `chosen` [batch, 1] and `position` [1] on the device: one graph serves all steps."""
        x = self.tokens(chosen) + self.positions(position)
        visible = (torch.arange(caches[0][0].shape[2], device=x.device) <= position).view(1, 1, 1, -1)
        for index, layer in enumerate(self.layers):
            queries, key, value = layer.split(x)
            keys, values = caches[index]
            keys[:, :, position] = key
            values[:, :, position] = value
            x = layer.finish(x, functional.scaled_dot_product_attention(queries, keys, values, visible))
        self.choose(x, chosen)
        position.add_(1)


@cache
def open_network(model: Model, device: str) -> Network:
    with torch.device(device):
        network: Network = Network(model).to(dtype_on(device))
    return network


def compiled(function: Callable[..., None]) -> Any:
    """Tuning also turns products of one row into reductions, which decode faster than cuBLAS does."""
    return torch.compile(function, fullgraph=True, dynamic=False, options={"coordinate_descent_tuning": True})


def prepare_graph(model: Model, test: Test, prompts: Tensor, device: str, compiles: bool) -> Measure:
    network = open_network(model, device)
    function: Callable[..., None] = network.prefill if test.phase == "prefill" else network.decode
    forward = compiled(function) if compiles else function
    chosen = torch.ones(test.batch, 1, dtype=torch.long, device=device)
    if test.phase == "prefill":  # it is spared writing a cache
        run = as_graph(lambda: forward(prompts, chosen), device)
        return lambda: samples_of(
            lambda: prompts.numel() / seconds_for(lambda: (run(), chosen.cpu()), device)
        )

    shape = (test.batch, model.heads, model.prompt_tokens + model.new_tokens, model.width // model.heads)
    blank = torch.zeros(shape, dtype=dtype_on(device), device=device)
    caches = [(blank.clone(), blank.clone()) for _ in range(model.layers)]
    position = torch.tensor([model.prompt_tokens], device=device)
    step = as_graph(lambda: forward(chosen, position, caches), device)

    def decode() -> None:
        for _ in range(model.new_tokens - 1):
            step()
        chosen.cpu()

    def trial() -> float:
        network.prefill(prompts, chosen, caches)
        position.fill_(model.prompt_tokens)
        return test.batch * (model.new_tokens - 1) / seconds_for(decode, device)

    network.prefill(prompts, chosen, caches)
    return lambda: samples_of(trial)


@cache
def open_transformers(model: Model, device: str) -> Any:
    import transformers  # it takes seconds, which the other peers are spared

    transformers.logging.set_verbosity_error()
    config = transformers.GPT2Config(
        vocab_size=model.vocabulary, n_embd=model.width, n_layer=model.layers, n_head=model.heads
    )
    config.bos_token_id = config.eos_token_id = model.vocabulary - 1
    with torch.device(device):
        return transformers.GPT2LMHeadModel(config).to(dtype_on(device)).eval()


def prepare_transformers(model: Model, test: Test, prompts: Tensor, device: str) -> Measure:
    network = open_transformers(model, device)
    settings = {"attention_mask": torch.ones_like(prompts), "do_sample": False, "pad_token_id": 0}

    def prefill() -> float:
        torch.backends.cuda.enable_cudnn_sdp(True)
        return seconds_for(lambda: network(prompts, logits_to_keep=1).logits.argmax(-1).cpu(), device)

    def generate(count: int) -> float:
        torch.backends.cuda.enable_cudnn_sdp(False)  # it would plan anew at every length
        lengths = {"min_new_tokens": count, "max_new_tokens": count}
        return seconds_for(lambda: network.generate(prompts, **settings, **lengths).cpu(), device)

    if test.phase == "prefill":
        prefill()
        return lambda: samples_of(lambda: prompts.numel() / prefill())
    generate(8)
    decoded = test.batch * (model.new_tokens - 1)
    return lambda: [decoded / (generate(model.new_tokens) - generate(1)) for _ in range(GENERATE_REPEATS)]


def prepare_model(peer: str, model: Model, test: Test, device: str) -> Measure:
    length = model.prefill_tokens if test.phase == "prefill" else model.prompt_tokens
    prompts = torch.randint(1, model.vocabulary, (test.batch, length), device=device)
    if peer == TRANSFORMERS:
        return prepare_transformers(model, test, prompts, device)
    return prepare_graph(model, test, prompts, device, compiles=peer == COMPILED)
