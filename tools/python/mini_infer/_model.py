"""Model: weights, a tokenizer and one engine, through which every call is batched."""

from __future__ import annotations

import copy
import secrets
import weakref
from array import array
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any, overload

from . import _scoring
from ._errors import InputError, UsageError
from ._inputs import Conversation, Prompt, as_batch, as_ids, as_utf8, convert_each, is_message
from ._library import Handle, quick, read_json, slow
from ._options import (
    AddBos,
    ChatOptions,
    GenerateOptions,
    ModelOptions,
    Path,
    Progress,
    RequestOptions,
    check_names,
    make_options,
    open_named,
)
from ._results import Generation, Piece, Score
from ._tokenizer import DEFAULT_MODEL, Tokenizer
from ._worker import Job, Request, Worker

if TYPE_CHECKING:
    from typing_extensions import Unpack

Stream = Generator[Piece, None, None]
CHAT_TOKENS = 1024
STEPS_QUEUED = 6  # of windows to score: more than a GPU has in flight


def devices() -> dict[str, Any]:
    """The CUDA devices, or why there is none."""
    return read_json(slow.minf_devices_describe)


def open_engine(model: Handle, about: Mapping[str, Any], given: Mapping[str, Any]) -> Handle:
    """Unless they were given, sizes the batch for bulk work, and the KV cache by the device's memory."""
    sequences = given.get("sequences") or (512 if about["gpu"] else 64)
    options = make_options(
        {**given, "sequences": sequences, "cache_sizing": given.get("cache_sizing") or "memory"}
    )
    engine = Handle(slow.minf_engine_close)
    slow.minf_engine_open(engine.output, model, options)
    return engine


def finish(pieces: Stream, single: bool) -> object:
    with closing(pieces):
        results = {piece.index: piece.result for piece in pieces}
    return results[0] if single else [results[index] for index in range(len(results))]


class Model(Tokenizer):
    """A model on one device. `name` is a hub name, a folder, a .safetensors file or a random: preset.

    A call takes one input or many, and gives one result or a list. Calls from several threads share batches.
    """

    def __init__(
        self, name: Path = DEFAULT_MODEL, *, progress: Progress | None = None, **options: Unpack[ModelOptions]
    ) -> None:
        check_names(options, ModelOptions)
        model = open_named(slow.minf_model_open, Handle(slow.minf_model_close), name, options, progress)
        self._handle = Handle(lambda _: model)  # the tokenizer is the model's own, and only keeps that open
        self._handle._as_parameter_.value = quick.minf_model_tokenizer(model)
        self._model_address = model._as_parameter_.value
        self._about = read_json(quick.minf_model_describe, model)
        self._defaults = {
            option: value.decode()
            for option in RequestOptions.__annotations__
            if (value := quick.minf_model_default(model, option.replace("_", "-").encode()))
        }
        self._worker = Worker(open_engine(model, self._about, options))
        self._context, self._sequences = self._worker.count(b"context"), self._worker.count(b"sequences")
        weakref.finalize(self, self._worker.stop).atexit = False
        self._worker.thread.start()

    def close(self) -> None:
        """Frees the weights and the cache. Calls and streams that are under way raise CancelledError."""
        self._worker.close()
        super().close()

    def describe(self) -> dict[str, Any]:
        """The C API's descriptions, under "model" and "engine"."""
        return {"model": copy.deepcopy(self._about), "engine": self._worker.ask(slow.minf_engine_describe)}

    def profile(self) -> dict[str, Any]:
        """With `profile=True`: the kernel calls since the last such call."""
        return self._worker.ask(slow.minf_engine_profile)

    def _ids(self, prompt: object, options: Handle) -> array[int]:
        ids = as_ids(self._encode(prompt, options) if isinstance(prompt, str) else prompt, "a str or ")
        limit = self._about["vocabulary"]
        if ids and (min(ids) < 0 or max(ids) >= limit):
            wrong = next(token for token in ids if not 0 <= token < limit)
            raise InputError(f"there is no token {wrong}: the model has ids 0 to {limit - 1}")
        return ids

    def _start(
        self, prompts: list[Any], given: Mapping[str, Any], streams: bool, is_chat: bool = False
    ) -> Stream:
        """Checks every prompt at once. The work starts with the first read of the stream."""
        _keeps_model_open = self._open_handle()
        options = make_options(given)
        if is_chat:
            quick.minf_options_add_chat_defaults(options, self._model_address)

        def checked(prompt: object) -> array[int]:
            ids = self._ids(prompt, options)
            if len(ids) > self._context:
                raise InputError(f"the prompt has {len(ids)} tokens, but the context holds {self._context}")
            return ids

        seed = secrets.randbits(32) if given.get("seed") is None else int(given["seed"])
        prompts = convert_each(prompts, checked)
        requests = (Request(index, ids, (seed + index) % 2**64) for index, ids in enumerate(prompts))
        return self._run(Job(requests, options, b"seed", self._sequences, streams))

    def _run(self, job: Job) -> Stream:
        yield from self._worker.run(job)  # through `self`, so that a stream keeps its model open

    def _start_chat(self, conversations: list[Any], given: Mapping[str, Any], streams: bool) -> Stream:
        check_names(given, ChatOptions)
        options = make_options(given)
        prompts = convert_each(conversations, lambda messages: self._render(messages, options))
        chosen = {name: value for name, value in given.items() if value is not None}
        return self._start(
            prompts, {"max_tokens": CHAT_TOKENS, **self._defaults, **chosen}, streams, is_chat=True
        )

    @overload
    def generate(self, prompts: Prompt, **options: Unpack[GenerateOptions]) -> Generation: ...  # type: ignore[overload-overlap]
    @overload
    def generate(self, prompts: Iterable[Prompt], **options: Unpack[GenerateOptions]) -> list[Generation]: ...
    def generate(self, prompts: object, **options: Unpack[GenerateOptions]) -> object:
        """Continues a text or a list of ids, or each of many. Prompt i is sampled with `seed` + i."""
        check_names(options, GenerateOptions)
        items, single = as_batch(prompts)
        return finish(self._start(items, options, streams=False), single)

    def stream(self, prompts: Prompt | Iterable[Prompt], **options: Unpack[GenerateOptions]) -> Stream:
        """As generate, but gives the text as it is made. Closing or dropping the stream ends its requests."""
        check_names(options, GenerateOptions)
        return self._start(as_batch(prompts)[0], options, streams=True)

    @overload
    def chat(self, messages: Conversation, **options: Unpack[ChatOptions]) -> Generation: ...
    @overload
    def chat(self, messages: Iterable[Conversation], **options: Unpack[ChatOptions]) -> list[Generation]: ...
    def chat(self, messages: object, **options: Unpack[ChatOptions]) -> object:
        """The reply to a conversation, or to each of many, by the checkpoint's template and defaults."""
        items, single = as_batch(messages, is_message)
        return finish(self._start_chat(items, options, streams=False), single)

    def stream_chat(
        self, messages: Conversation | Iterable[Conversation], **options: Unpack[ChatOptions]
    ) -> Stream:
        """As chat, but gives the text as it is made."""
        return self._start_chat(as_batch(messages, is_message)[0], options, streams=True)

    def _pair(self, context: object, text: object, options: Handle) -> tuple[array[int], int]:
        """The ids of both, and where those of the text start."""
        if isinstance(context, str):
            as_utf8(text)
            ids, first = self._ids(f"{context}{text}", options), len(self._encode(context.rstrip(), options))
        else:
            ids = self._ids(context, options)
            ids, first = ids + self._ids(as_ids(text), options), len(ids)
        if first == 0:
            raise InputError(
                "the context is empty, so nothing predicts the first token; add_bos gives it one"
            )
        if first >= len(ids):
            raise InputError(
                "the text adds no token to the context's; is it empty, or its leading space missing?"
            )
        return ids, first

    @overload
    def score(  # type: ignore[overload-overlap]
        self,
        texts: Prompt,
        *,
        context: Prompt | None = ...,
        add_bos: AddBos = ...,
        top_logprobs: int = ...,
        window: int | None = ...,
        stride: int | None = ...,
    ) -> Score: ...
    @overload
    def score(
        self,
        texts: Iterable[Prompt],
        *,
        context: Prompt | Sequence[Prompt] | None = ...,
        add_bos: AddBos = ...,
        top_logprobs: int = ...,
        window: int | None = ...,
        stride: int | None = ...,
    ) -> list[Score]: ...
    def score(
        self,
        texts: object,
        *,
        context: object = None,
        add_bos: AddBos = False,
        top_logprobs: int = 0,
        window: int | None = None,
        stride: int | None = None,
    ) -> object:
        """Scores a text of any length, or each of many. `context` precedes all, or is one for each."""
        self._open_handle()
        items, single = as_batch(texts)
        options = make_options({"max_tokens": 0, "add_bos": add_bos, "top_logprobs": top_logprobs})
        window, stride = _scoring.choose_windows(self._context, window, stride)
        if context is None:
            encoded = convert_each(items, lambda text: (self._ids(text, options), 1))
        else:
            contexts, shared = as_batch(context)
            if not shared and len(contexts) != len(items):
                raise UsageError(f"there are {len(items)} texts, but {len(contexts)} contexts")
            pairs = list(zip(contexts * len(items) if shared else contexts, items, strict=True))
            encoded = convert_each(pairs, lambda pair: self._pair(pair[0], pair[1], options))
        owners: list[int] = []
        requests = _scoring.cut(encoded, window, stride, owners)
        job = Job(requests, options, b"score-from", STEPS_QUEUED * self._sequences)
        with closing(self._run(job)) as pieces:
            scores = _scoring.join(encoded, pieces, owners)
        return scores[0] if single else scores
