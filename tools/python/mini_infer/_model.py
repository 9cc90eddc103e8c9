"""Model: weights, a tokenizer and one engine, through which every call is batched."""

from __future__ import annotations

import copy
import logging
import secrets
import struct
import weakref
from array import array
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from itertools import accumulate, chain, pairwise
from typing import TYPE_CHECKING, Any, Literal, overload

from . import _scoring
from ._errors import InputError, UsageError
from ._inputs import Conversation, Prompt, as_batch, as_ids, as_utf8, convert_each, is_integer, is_message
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
    complete_chat_options,
    make_options,
    open_named,
)
from ._results import Generation, Piece, Score, Source
from ._scoring import Encoded
from ._tokenizer import DEFAULT_MODEL, Tokenizer
from ._worker import EmbeddingJob, Job, Request, Worker

if TYPE_CHECKING:
    from typing_extensions import Unpack

Stream = Generator[Piece, None, None]
Vector = list[float]
Pooled = Literal["auto", "mean", "last"]
CHAT_TOKENS = 1024
CHOICE_SPACING = 0x9E3779B97F4A7C15  # between the seeds of one prompt's samples, as in the server
STEPS_QUEUED = 6  # of windows to score or texts to embed: more than a GPU has in flight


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


def note_repeats(prompts: list[array[int]], given: Mapping[str, Any], n: int) -> None:
    warn = logging.getLogger("mini_infer").warning
    if not float(given.get("temperature") or 0):
        if n > 1:
            warn("the %d samples of a prompt are all the same: decoding is greedy without a temperature", n)
    elif given.get("seed") is not None and len({ids.tobytes() for ids in prompts}) < len(prompts):
        warn(
            "a prompt is repeated, and prompt i is sampled with seed + i, so calls with nearby seeds share "
            "samples; give the prompt once, with n="
        )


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
        self._token_texts: dict[int, str] = {}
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

    def _with_bos(self, ids: array[int], options: Handle) -> array[int]:
        """The ids after the BOS that a text would get, unless they start with it."""
        bos = array("i", self._encode("", options)[:1])
        return ids if ids[:1] == bos else bos + ids

    def _fitting_ids(self, prompt: object, options: Handle, add_bos: object, noun: str) -> array[int]:
        ids = self._ids(prompt, options)
        if not isinstance(prompt, str) and add_bos in (True, "on"):
            ids = self._with_bos(ids, options)
        if len(ids) > self._context:
            raise InputError(f"the {noun} has {len(ids)} tokens, but the context holds {self._context}")
        return ids

    def _reporter(self, progress: Progress | None, task: str, total: int) -> Callable[[int], object]:
        if progress is None:
            return lambda _: None
        progress(task, self._about["name"], 0, total)
        return lambda done: progress(task, self._about["name"], done, total)

    def _finish(
        self, pieces: Stream, count: int, single: bool, n: int | None, progress: Progress | None
    ) -> object:
        found = {}
        with closing(pieces):
            report = self._reporter(progress, "generate", count * (n or 1))
            for piece in pieces:
                found[piece.index] = piece.result
                report(len(found))
        results: list[Any] = [found[index] for index in range(len(found))]
        if n:
            results = [results[start : start + n] for start in range(0, len(results), n)]
        return results[0] if single else results

    def _start(
        self,
        prompts: list[Any],
        given: Mapping[str, Any],
        streams: bool,
        n: int | None = None,
        is_chat: bool = False,
    ) -> Stream:
        """Checks every prompt at once. The work starts with the first read of the stream."""
        _keeps_model_open = self._open_handle()
        options = make_options(given)
        if is_chat:
            quick.minf_options_add_chat_eos(options, self._model_address)
            slow.minf_options_compile_tools(options, self._open_handle())
        if n is not None and (isinstance(n, bool) or not is_integer(n) or n < 1):
            raise UsageError(f"n is {n!r}; it takes 1 or more")
        samples = int(n or 1)

        seed = secrets.randbits(32) if given.get("seed") is None else int(given["seed"])
        prompts = convert_each(
            prompts, lambda prompt: self._fitting_ids(prompt, options, given.get("add_bos"), "prompt")
        )
        note_repeats(prompts, given, samples)
        requests = (
            Request(index * samples + sample, ids, (seed + index + sample * CHOICE_SPACING) % 2**64)
            for index, ids in enumerate(prompts)
            for sample in range(samples)
        )
        return self._run(Job(requests, options, b"seed", self._sequences, streams, is_chat))

    def _run(self, job: Job) -> Stream:
        yield from self._worker.run(job)  # through `self`, so that a stream keeps its model open

    def _start_chat(
        self, conversations: list[Any], given: Mapping[str, Any], streams: bool, n: int | None = None
    ) -> Stream:
        check_names(given, ChatOptions)
        chosen = complete_chat_options(given)
        options = make_options(chosen)
        prompts = convert_each(conversations, lambda messages: self._render(messages, options))
        return self._start(
            prompts, {"max_tokens": CHAT_TOKENS, **self._defaults, **chosen}, streams, n, is_chat=True
        )

    @overload
    def generate(  # type: ignore[overload-overlap]
        self,
        prompts: Prompt,
        *,
        n: None = ...,
        progress: Progress | None = ...,
        **options: Unpack[GenerateOptions],
    ) -> Generation: ...
    @overload
    def generate(
        self,
        prompts: Iterable[Prompt],
        *,
        n: None = ...,
        progress: Progress | None = ...,
        **options: Unpack[GenerateOptions],
    ) -> list[Generation]: ...
    @overload
    def generate(  # type: ignore[overload-overlap]
        self, prompts: Prompt, *, n: int, progress: Progress | None = ..., **options: Unpack[GenerateOptions]
    ) -> list[Generation]: ...
    @overload
    def generate(
        self,
        prompts: Iterable[Prompt],
        *,
        n: int,
        progress: Progress | None = ...,
        **options: Unpack[GenerateOptions],
    ) -> list[list[Generation]]: ...
    def generate(
        self,
        prompts: object,
        *,
        n: int | None = None,
        progress: Progress | None = None,
        **options: Unpack[GenerateOptions],
    ) -> object:
        """Continues a text or a list of ids, or each of many. Prompt i is sampled with `seed` + i.

        With `n`, each prompt gives a list of that many samples.
        """
        check_names(options, GenerateOptions)
        items, single = as_batch(prompts)
        return self._finish(self._start(items, options, False, n), len(items), single, n, progress)

    def stream(self, prompts: Prompt | Iterable[Prompt], **options: Unpack[GenerateOptions]) -> Stream:
        """As generate, but gives the text as it is made. Closing or dropping the stream ends its requests."""
        check_names(options, GenerateOptions)
        return self._start(as_batch(prompts)[0], options, streams=True)

    @overload
    def chat(
        self,
        messages: Conversation,
        *,
        n: None = ...,
        progress: Progress | None = ...,
        **options: Unpack[ChatOptions],
    ) -> Generation: ...
    @overload
    def chat(
        self,
        messages: Iterable[Conversation],
        *,
        n: None = ...,
        progress: Progress | None = ...,
        **options: Unpack[ChatOptions],
    ) -> list[Generation]: ...
    @overload
    def chat(
        self,
        messages: Conversation,
        *,
        n: int,
        progress: Progress | None = ...,
        **options: Unpack[ChatOptions],
    ) -> list[Generation]: ...
    @overload
    def chat(
        self,
        messages: Iterable[Conversation],
        *,
        n: int,
        progress: Progress | None = ...,
        **options: Unpack[ChatOptions],
    ) -> list[list[Generation]]: ...
    def chat(
        self,
        messages: object,
        *,
        n: int | None = None,
        progress: Progress | None = None,
        **options: Unpack[ChatOptions],
    ) -> object:
        """The reply to a conversation, or to each of many, by the checkpoint's template and defaults."""
        items, single = as_batch(messages, is_message)
        return self._finish(self._start_chat(items, options, False, n), len(items), single, n, progress)

    def stream_chat(
        self, messages: Conversation | Iterable[Conversation], **options: Unpack[ChatOptions]
    ) -> Stream:
        """As chat, but gives the text as it is made."""
        return self._start_chat(as_batch(messages, is_message)[0], options, streams=True)

    def _spell(self, ids: array[int]) -> list[str]:
        known = self._token_texts
        for token in set(ids).difference(known):
            known[token] = self._token_bytes(token).decode(errors="replace")
        return list(map(known.__getitem__, ids))

    def _text(self, text: object, options: Handle, bos: int) -> Encoded:
        """`bos` is 1 if the options add one."""
        if isinstance(text, str):
            found, offsets = self._locate(text, options)
            ids = self._ids(found, options)
            return Encoded(ids, 1, self._spell(ids), Source(text.encode(), offsets, bos))
        ids = self._ids(text, options)
        if bos:
            ids = self._with_bos(ids, options)
        if not self._has_tokenizer():
            return Encoded(ids, 1, [], Source())
        pieces = [b""] * bos + [self._token_bytes(token) for token in ids[bos:]]
        if (
            ids[bos:]
            and pieces[bos][:1] == b" "
            and b" " + self._decode(ids[bos : bos + 1]).encode() == pieces[bos]
        ):
            pieces[bos] = pieces[bos][1:]  # SentencePiece added that space to the text
        ends = list(chain.from_iterable(pairwise(accumulate(map(len, pieces), initial=0))))
        return Encoded(
            ids, 1, self._spell(ids), Source(b"".join(pieces), struct.pack(f"{len(ends)}N", *ends), bos)
        )

    def _has_tokenizer(self) -> bool:
        return bool(self._open_handle()._as_parameter_.value)

    def _pair(self, context: object, text: object, options: Handle, bos: int) -> Encoded:
        if isinstance(context, str):
            as_utf8(text)
            both, first = (
                self._text(f"{context}{text}", options, bos),
                len(self._encode(context.rstrip(), options)),
            )
        else:
            ending = as_ids(text)
            both = self._text(self._ids(context, options) + ending, options, bos)
            first = len(both.ids) - len(ending)
        if first == 0:
            raise InputError(
                "the context is empty, so nothing predicts the first token; add_bos gives it one"
            )
        if first >= len(both.ids):
            raise InputError(
                "the text adds no token to the context's; is it empty, or its leading space missing?"
            )
        moved = False
        if isinstance(context, str):
            start, end = memoryview(both.source.offsets).cast("L")[2 * first : 2 * first + 2]
            moved = start != len(context.rstrip().encode()) or end <= len(context.encode())
        return both._replace(first=first, source=both.source._replace(listed=first), boundary_moved=moved)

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
        progress: Progress | None = ...,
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
        progress: Progress | None = ...,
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
        progress: Progress | None = None,
    ) -> object:
        """Scores a text of any length, or each of many. `context` precedes all, or is one for each."""
        self._open_handle()
        items, single = as_batch(texts)
        options = make_options({"max_tokens": 0, "add_bos": add_bos, "top_logprobs": top_logprobs})
        window, stride = _scoring.choose_windows(self._context, window, stride)
        asked = add_bos in (True, "on") or self._has_tokenizer()
        bos = len(self._encode("", options)[:1]) if asked else 0
        if context is None:
            encoded = convert_each(items, lambda text: self._text(text, options, bos))
        else:
            contexts, shared = as_batch(context)
            if not shared and len(contexts) != len(items):
                raise UsageError(f"there are {len(items)} texts, but {len(contexts)} contexts")
            pairs = list(zip(contexts * len(items) if shared else contexts, items, strict=True))
            encoded = convert_each(pairs, lambda pair: self._pair(pair[0], pair[1], options, bos))
        requests = _scoring.cut(encoded, window, stride)
        job = Job(requests, options, b"score-from", STEPS_QUEUED * self._sequences)
        with closing(self._run(job)) as pieces:
            scores = _scoring.join(encoded, pieces, self._reporter(progress, "score", len(items)))
        return scores[0] if single else scores

    @overload
    def embed(  # type: ignore[overload-overlap]
        self,
        texts: Prompt,
        *,
        pooling: Pooled = ...,
        normalize: bool | None = ...,
        dimensions: int | None = ...,
        add_bos: AddBos = ...,
        progress: Progress | None = ...,
    ) -> Vector: ...
    @overload
    def embed(
        self,
        texts: Iterable[Prompt],
        *,
        pooling: Pooled = ...,
        normalize: bool | None = ...,
        dimensions: int | None = ...,
        add_bos: AddBos = ...,
        progress: Progress | None = ...,
    ) -> list[Vector]: ...
    @overload
    def embed(  # type: ignore[overload-overlap]
        self,
        texts: Prompt,
        *,
        pooling: Literal["none"],
        normalize: bool | None = ...,
        dimensions: int | None = ...,
        add_bos: AddBos = ...,
        progress: Progress | None = ...,
    ) -> list[Vector]: ...
    @overload
    def embed(
        self,
        texts: Iterable[Prompt],
        *,
        pooling: Literal["none"],
        normalize: bool | None = ...,
        dimensions: int | None = ...,
        add_bos: AddBos = ...,
        progress: Progress | None = ...,
    ) -> list[list[Vector]]: ...
    def embed(
        self,
        texts: object,
        *,
        pooling: str = "auto",
        normalize: bool | None = None,
        dimensions: int | None = None,
        add_bos: AddBos = "auto",
        progress: Progress | None = None,
    ) -> object:
        """A vector for a text or a list of ids, or for each of many. `pooling="none"` gives one a token.

        The defaults are those of the checkpoint's sentence-transformers files, or else the plain mean.
        """
        self._open_handle()
        items, single = as_batch(texts)
        options = make_options(
            {"pooling": pooling, "normalize": normalize, "dimensions": dimensions, "add_bos": add_bos}
        )

        def checked(text: object) -> array[int]:
            ids = self._fitting_ids(text, options, add_bos, "text")
            if not ids:
                raise InputError("the text has no tokens, so there is nothing to embed")
            return ids

        requests = [Request(index, ids, 0) for index, ids in enumerate(convert_each(items, checked))]
        job = EmbeddingJob(iter(requests), options, b"", STEPS_QUEUED * self._sequences)
        found: list[object] = [None] * len(items)
        report = self._reporter(progress, "embed", len(items))
        with closing(self._worker.run(job)) as results:
            for done, (index, values, width) in enumerate(results, 1):
                vectors = [values[start : start + width].tolist() for start in range(0, len(values), width)]
                found[index] = vectors if pooling == "none" else vectors[0]
                report(done)
        return found[0] if single else found
