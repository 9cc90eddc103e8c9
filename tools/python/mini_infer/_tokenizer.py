"""Text to ids and back, with or without a model's weights."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from ctypes import byref, c_char_p, c_size_t, c_void_p, sizeof, string_at
from typing import TYPE_CHECKING, Any, overload

from ._errors import UsageError
from ._inputs import Conversation, as_batch, as_ids, as_utf8, convert_each, is_message
from ._library import Handle, Ids, Sizes, quick, slow
from ._messages import read_conversation
from ._options import (
    AddBos,
    Path,
    Progress,
    Switch,
    TokenizerOptions,
    Tools,
    check_names,
    make_options,
    open_named,
)

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

DEFAULT_MODEL = "openai-community/gpt2"
LONG_TEXT_BYTES = 2048  # a shorter text is done before another thread could have taken the GIL


class Tokenizer:
    """A model's tokenizer, opened without its weights. Any number of threads may share it."""

    def __init__(
        self,
        name: Path = DEFAULT_MODEL,
        *,
        progress: Progress | None = None,
        **options: Unpack[TokenizerOptions],
    ) -> None:
        check_names(options, TokenizerOptions)
        handle = Handle(slow.minf_tokenizer_close)
        self._handle: Handle | None = open_named(slow.minf_tokenizer_open, handle, name, options, progress)

    def close(self) -> None:
        """Releases it, once the calls that other threads are in have ended."""
        self._handle = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError(f"a {type(self).__name__} cannot be copied or pickled; open one in each process")

    def _open_handle(self) -> Handle:
        handle = self._handle
        if handle is None:
            raise UsageError(f"the {type(self).__name__.lower()} is closed")
        return handle

    def _encode(self, text: object, options: Handle, offsets: object = None) -> list[int]:
        data, ids, count = as_utf8(text), Ids(), c_size_t()
        library = slow if len(data) >= LONG_TEXT_BYTES else quick
        try:
            library.minf_tokenize(
                self._open_handle(), options, data, len(data), byref(ids), offsets, byref(count)
            )
            return ids[: count.value]
        finally:
            quick.minf_free(ids)

    def _locate(self, text: object, options: Handle) -> tuple[list[int], bytes]:
        """The ids, and their offsets as size_t [ids, 2]."""
        offsets = Sizes()
        try:
            ids = self._encode(text, options, byref(offsets))
            return ids, string_at(offsets, 2 * len(ids) * sizeof(c_size_t)) if ids else b""
        finally:
            quick.minf_free(offsets)

    def _token_bytes(self, token: int) -> bytes:
        length, handle = c_size_t(), self._open_handle()
        start = quick.minf_token_bytes(handle, token, byref(length))
        return string_at(start, length.value) if start else b""

    def _decode(self, given: object) -> str:
        ids, text, length = as_ids(given), c_void_p(), c_size_t()
        try:
            quick.minf_detokenize(self._open_handle(), *ids.buffer_info(), byref(text), byref(length))
            return string_at(text, length.value).decode()
        finally:
            quick.minf_free(text)

    def _render(self, messages: object, options: Handle) -> list[int]:
        entries = read_conversation(messages)
        roles, contents, call_ids, names = (
            (c_char_p * len(entries))(*(entry[field] for entry in entries)) for field in range(4)
        )
        lengths = (c_size_t * len(entries))(*(len(entry.content) for entry in entries))
        arguments = roles, contents, lengths, call_ids, names, len(entries)
        ids, count = Ids(), c_size_t()
        try:
            slow.minf_chat_prompt_with_calls(
                self._open_handle(), options, *arguments, byref(ids), byref(count), None, None
            )
            return ids[: count.value]
        finally:
            quick.minf_free(ids)

    @overload
    def tokenize(self, texts: str, *, add_bos: AddBos = ...) -> list[int]: ...  # type: ignore[overload-overlap]
    @overload
    def tokenize(self, texts: Iterable[str], *, add_bos: AddBos = ...) -> list[list[int]]: ...
    def tokenize(self, texts: object, *, add_bos: AddBos = "auto") -> object:
        """The ids of a text, or of each of many."""
        items, single = as_batch(texts)
        options = make_options({"add_bos": add_bos})
        ids = convert_each(items, lambda text: self._encode(text, options))
        return ids[0] if single else ids

    @overload
    def detokenize(self, ids: Sequence[int]) -> str: ...
    @overload
    def detokenize(self, ids: Iterable[Sequence[int]]) -> list[str]: ...
    def detokenize(self, ids: object) -> object:
        """The text of a list of ids, or of each of many. An empty list is the empty text."""
        items, single = as_batch(ids)
        texts = convert_each(items or [[]], self._decode)
        return texts[0] if single or not items else texts

    @overload
    def tokenize_chat(
        self, messages: Conversation, *, thinking: Switch = ..., tools: Tools = ...
    ) -> list[int]: ...
    @overload
    def tokenize_chat(
        self, messages: Iterable[Conversation], *, thinking: Switch = ..., tools: Tools = ...
    ) -> list[list[int]]: ...
    def tokenize_chat(self, messages: object, *, thinking: Switch = "default", tools: Tools = None) -> object:
        """The prompt that the chat template makes of a conversation, or of each of many."""
        items, single = as_batch(messages, is_message)
        options = make_options({"thinking": thinking, "tools": tools})
        ids = convert_each(items, lambda conversation: self._render(conversation, options))
        return ids[0] if single else ids
