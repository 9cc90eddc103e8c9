"""The library's options as keyword arguments, and the opening of a model or tokenizer with them."""

import difflib
import json
import logging
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from queue import SimpleQueue
from typing import Any, Literal, Protocol, TypedDict

from ._errors import UsageError
from ._library import Handle, NoticeCallback, ProgressCallback, quick, receive, slow

Path = str | os.PathLike[str]
Switch = bool | Literal["default", "on", "off"]
AddBos = bool | Literal["auto", "on", "off"]
Tools = Sequence[Mapping[str, Any]] | str | None
Progress = Callable[[str, str, int, int], object]
LISTS = ("stop", "stop_token", "allow_token", "allow_tool", "choice")


class SchemaClass(Protocol):
    """A pydantic model's class."""

    def model_json_schema(self) -> dict[str, Any]: ...


class TokenizerOptions(TypedDict, total=False):
    """Keyword arguments of Tokenizer. Each is the library's option of that name, with _ for -."""

    lora: Path | None
    tokenizer: Path | None
    revision: str | None
    offline: bool
    chat_template: Path | None


class ModelOptions(TokenizerOptions, total=False):
    """Keyword arguments of Model."""

    device: str
    dtype: Literal["auto", "f32", "f16", "bf16"]
    quantize: Literal["none", "int8", "int4"] | None
    threads: int | None
    kernels: Literal["fused", "unfused"]
    attention: Literal["default", "flash", "naive"]
    gemm: Literal["default", "auto", "tensor-core", "tiled", "cublas"]
    graphs: Switch
    overlap: Switch
    deterministic: bool
    context: int | None
    sequences: int | None
    step_tokens: int | None
    chunk_tokens: int | None
    cache_tokens: int | None
    cache_sizing: Literal["default", "memory", "step"] | None
    kv_dtype: Literal["auto", "int8"] | None
    prefix_reuse: bool
    speculate: Literal["off", "auto"] | int | None
    tuning: Path | None
    profile: bool


class RequestOptions(TypedDict, total=False):
    max_tokens: int | None
    min_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    logit_bias: Mapping[int, float] | None
    allow_token: int | Sequence[int] | None
    json_schema: Mapping[str, Any] | SchemaClass | str | None
    regex: str | None
    choice: Sequence[str] | None
    seed: int | None
    stop: str | Sequence[str] | None
    stop_token: int | Sequence[int] | None
    keep_stop: bool
    ignore_eos: bool
    skip_special_tokens: bool
    logprobs: bool
    top_logprobs: int | None
    private: bool


class GenerateOptions(RequestOptions, total=False):
    """Keyword arguments of generate and stream."""

    add_bos: AddBos


class ChatOptions(RequestOptions, total=False):
    """Keyword arguments of chat and stream_chat."""

    thinking: Switch
    chat_end: Literal["reply", "continue", "closed"]
    tools: Tools
    tool_choice: Literal["auto", "none", "required"] | Mapping[str, Any] | None
    allow_tool: str | Sequence[str] | None
    parallel_calls: bool | None
    split_reasoning: bool | None


def check_names(given: Mapping[str, object], kind: Any) -> None:
    known = list(kind.__annotations__)
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            advice = f"did you mean {close[0]}?" if close else f"there are: {', '.join(known)}"
            raise UsageError(f"this call has no option {name}; {advice}")


def c_string(name: str, value: object) -> bytes:
    if isinstance(value, bool):
        return b"on" if value else b"off"
    try:
        text = (
            os.fsencode(value)
            if isinstance(value, os.PathLike)
            else str(value).encode(errors="surrogateescape")
        )
    except UnicodeEncodeError as error:
        raise UsageError(f"{name} is not valid Unicode: {error}") from None
    if b"\0" in text:
        raise UsageError(f"{name} cannot hold a NUL character")
    return text


def schema_text(schema: Any) -> str:
    if isinstance(schema, str):
        return schema
    if hasattr(schema, "model_json_schema"):
        schema = schema.model_json_schema()
    if not isinstance(schema, Mapping):
        raise UsageError(
            f"json_schema takes a dict, a pydantic class or JSON text, not {type(schema).__name__}"
        )
    return json_text("json_schema", dict(schema))


def json_text(name: str, value: object) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"{name} is not JSON: {error}") from None


def complete_chat_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """Without those that are None, and with what a format or OpenAI's choice of one function implies."""
    chosen = {name: value for name, value in given.items() if value is not None}
    if chosen.keys() & {"json_schema", "regex", "choice"}:
        chosen.setdefault("split_reasoning", True)
    if isinstance(choice := chosen.get("tool_choice"), Mapping):
        function = choice.get("function", choice)
        if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
            raise UsageError('tool_choice names a tool as {"type": "function", "function": {"name": ...}}')
        chosen |= {"tool_choice": "required", "allow_tool": function["name"], "parallel_calls": False}
    return chosen


def set_option(options: Handle, name: str, value: object) -> None:
    if isinstance(value, Mapping) and name == "logit_bias":
        items: list[object] = [f"{token}:{bias}" for token, bias in value.items()]
    elif isinstance(value, list | tuple | set) and name in LISTS:
        if name in ("allow_token", "allow_tool", "choice") and not value:
            kind = "tool" if name == "allow_tool" else "token"
            raise UsageError(f"{name} is empty, which leaves no {kind} to choose")
        items = list(value)
    elif name == "json_schema" and value is not None:
        items = [schema_text(value)]
    elif name == "tools" and not isinstance(value, str | None):
        items = [json_text(name, value)]
    else:
        items = [] if value is None else [value]
    for item in items:
        if name in ("stop", "choice", "allow_tool") and not isinstance(item, str):
            raise UsageError(f"{name} takes a str or a list of them, not {type(item).__name__}")
        if name == "regex" and not isinstance(item, str):
            raise UsageError(f"regex takes a str, not {type(item).__name__}")
        library = slow if name in ("json_schema", "regex") else quick  # these are compiled as they are set
        library.minf_options_set(options, name.replace("_", "-").encode(), c_string(name, item))


def log_notice(_: object, message: bytes) -> None:
    level = logging.INFO if message.startswith(b"device auto chose") else logging.WARNING
    logging.getLogger("mini_infer").log(level, "%s", message.decode(errors="replace"))


NOTICE_CALLBACK = NoticeCallback(log_notice)


def make_options(given: Mapping[str, object]) -> Handle:
    options = Handle(quick.minf_options_free)
    quick.minf_options_create(options.output, None)
    quick.minf_options_on_notice(options, NOTICE_CALLBACK, None)
    for name, value in given.items():
        set_option(options, name, value)
    return options


def open_named(
    function: Callable[..., int],
    handle: Handle,
    name: Path,
    given: Mapping[str, object],
    progress: Progress | None,
) -> Handle:
    """Downloads and loads on another thread, since Ctrl-C could not interrupt this one inside the C call."""
    if not isinstance(name, str | os.PathLike):
        raise UsageError(f"a model's name is a str or a path, not {type(name).__name__}")
    path, options = c_string("a model's name", name), make_options(given)
    outcome: SimpleQueue[BaseException | None] = SimpleQueue()
    abandoned = False

    def report(_: object, task: bytes, item: bytes, done: int, total: int) -> bool:
        try:
            if progress and not abandoned:
                progress(task.decode(), item.decode(errors="replace"), done, total)
        except BaseException as error:
            outcome.put(error)
            return True
        return abandoned

    def run() -> None:
        callback = ProgressCallback(report)
        quick.minf_options_on_progress(options, callback, None)
        try:
            function(handle.output, path, options)
            outcome.put(None)
        except Exception as error:
            outcome.put(error)

    thread = threading.Thread(target=run, name="mini-infer-open")
    try:
        thread.start()
        receive(outcome)
    finally:
        abandoned = True
    thread.join()
    return handle
