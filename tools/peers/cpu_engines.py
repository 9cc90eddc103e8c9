"""mini-infer, llama.cpp and CTranslate2 behind one interface, for the CPU's scripts. Each takes a folder."""

import ctypes
import json
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from cpu_gguf import convert_to_gguf
from numpy.typing import NDArray

Floats = NDArray[np.float32]
CONTEXT = 1024


class Engine(Protocol):
    def generate(self, prompt: list[int], count: int) -> list[int]:
        """Greedy tokens, from an empty cache and past any end of text."""

    def predict(self, tokens: list[int]) -> Floats:
        """Logits or log-probabilities after each token but the last."""


class MiniInfer:
    def __init__(self, library: Path, folder: Path, threads: int, settings: str) -> None:
        self.api = ctypes.CDLL(str(library))
        self.api.minf_error_message.restype = ctypes.c_char_p
        self.api.minf_request_finish_reason.restype = ctypes.c_char_p
        self.api.minf_request_tokens.restype = ctypes.POINTER(ctypes.c_int32)
        self.api.minf_request_distribution.restype = ctypes.POINTER(ctypes.c_float)
        self.model, self.engine = ctypes.c_void_p(), ctypes.c_void_p()
        options = self.options(f"device=cpu,threads={threads},context={CONTEXT},{settings}")
        self.call("model_open", ctypes.byref(self.model), bytes(folder), options)
        self.call("engine_open", ctypes.byref(self.engine), self.model, options)
        self.api.minf_options_free(options)

    def call(self, name: str, *arguments: object) -> None:
        if getattr(self.api, "minf_" + name)(*arguments) != 0:
            raise RuntimeError(self.api.minf_error_message().decode())

    def options(self, settings: str) -> ctypes.c_void_p:
        options = ctypes.c_void_p()
        self.call("options_create", ctypes.byref(options), None)
        for setting in settings.split(","):
            self.call("options_set", options, *setting.encode().split(b"="))
        return options

    def submit(self, prompt: list[int], settings: str) -> ctypes.c_void_p:
        request, options = ctypes.c_void_p(), self.options(settings)
        ids = (ctypes.c_int32 * len(prompt))(*prompt)
        self.call("submit", self.engine, options, ids, ctypes.c_size_t(len(prompt)), ctypes.byref(request))
        self.api.minf_options_free(options)
        return request

    def run(self, prompt: list[int], settings: str) -> ctypes.c_void_p:
        request = self.submit(prompt, settings)
        while self.api.minf_request_finish_reason(request) is None:
            self.call("step", self.engine)
        self.call("request_read", request, None, None)
        return request

    def new_tokens(self, request: ctypes.c_void_p) -> list[int]:
        first, total = ctypes.c_size_t(), ctypes.c_size_t()
        ids = self.api.minf_request_tokens(request, ctypes.byref(first), ctypes.byref(total))
        return list(ids[first.value : total.value])

    def generate(self, prompt: list[int], count: int) -> list[int]:
        request = self.run(prompt, f"max-tokens={count},ignore-eos=on")
        tokens = self.new_tokens(request)
        self.api.minf_request_free(request)
        return tokens

    def predict(self, tokens: list[int]) -> Floats:
        request = self.run(tokens, "max-tokens=0,score-from=1,distributions=on")
        shape = (self.api.minf_model_get(self.model, b"vocabulary"),)
        rows = (
            self.api.minf_request_distribution(request, ctypes.c_size_t(i)) for i in range(len(tokens) - 1)
        )
        result: Floats = np.stack([np.ctypeslib.as_array(row, shape) for row in rows])
        self.api.minf_request_free(request)
        return result

    def bandwidth(self) -> float:
        rate = ctypes.c_double()
        self.call("model_measure_bandwidth", self.model, ctypes.byref(rate))
        return rate.value

    def get(self, key: str) -> int:
        self.api.minf_engine_get.restype = ctypes.c_int64
        return int(self.api.minf_engine_get(self.engine, key.encode()))

    def close(self) -> None:
        self.api.minf_engine_close(self.engine)
        self.api.minf_model_close(self.model)


class LlamaCpp:
    def __init__(self, work: Path, folder: Path, threads: int, format_name: str) -> None:
        import llama_cpp

        path = work / f"{format_name}.gguf"
        if not path.exists():
            convert_to_gguf(folder, path.with_suffix(".part"), format_name)
            path.with_suffix(".part").rename(path)
        self.api: Any = llama_cpp
        self.silence = self.api.llama_log_callback(lambda level, text, context: None)
        self.api.llama_log_set(self.silence, None)
        self.api.llama_backend_init()
        model = self.api.llama_model_load_from_file(bytes(path), self.api.llama_model_default_params())
        self.vocabulary = self.api.llama_vocab_n_tokens(self.api.llama_model_get_vocab(model))
        settings = self.api.llama_context_default_params()
        settings.n_ctx = CONTEXT
        settings.n_threads = settings.n_threads_batch = threads
        settings.flash_attn_type = self.api.LLAMA_FLASH_ATTN_TYPE_ENABLED
        self.context = self.api.llama_init_from_model(model, settings)

    def step(self, tokens: list[int], outputs: int) -> Floats:
        """Appends tokens to the cache, and gives the logits of the last one or of them all."""
        ids = (ctypes.c_int32 * len(tokens))(*tokens)
        wanted = (ctypes.c_int8 * len(tokens))(*[0] * (len(tokens) - outputs), *[1] * outputs)
        batch = self.api.llama_batch_get_one(ids, len(tokens))
        batch.logits = wanted
        if self.api.llama_decode(self.context, batch) != 0:
            raise RuntimeError("llama_decode failed")
        return np.ctypeslib.as_array(self.api.llama_get_logits(self.context), (outputs, self.vocabulary))

    def forget(self) -> None:
        self.api.llama_memory_clear(self.api.llama_get_memory(self.context), False)

    def generate(self, prompt: list[int], count: int) -> list[int]:
        self.forget()
        tokens: list[int] = []
        while len(tokens) < count:
            tokens.append(int(self.step(tokens[-1:] or prompt, 1).argmax()))
        return tokens

    def predict(self, tokens: list[int]) -> Floats:
        self.forget()
        return self.step(tokens, len(tokens))[:-1]


class CTranslate2:
    def __init__(self, work: Path, folder: Path, threads: int, compute_type: str) -> None:
        import ctranslate2

        path = work / "ctranslate2"
        if not (path / "vocabulary.json").exists():
            ctranslate2.converters.TransformersConverter(str(folder)).convert(str(path), force=True)
        self.words = json.loads((path / "vocabulary.json").read_text())
        self.generator = ctranslate2.Generator(str(path), compute_type=compute_type, intra_threads=threads)

    def generate(self, prompt: list[int], count: int) -> list[int]:
        words = [self.words[token] for token in prompt]
        results = self.generator.generate_batch(
            [words], max_length=count, min_length=count, include_prompt_in_result=False
        )
        return list(results[0].sequences_ids[0])

    def predict(self, tokens: list[int]) -> Floats:
        logits: Floats = np.array(self.generator.forward_batch([tokens]))[0, :-1]
        return logits
