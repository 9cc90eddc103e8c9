"""Tells one input from a batch of them, and checks inputs before any work starts."""

from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from ._errors import InputError

Prompt = str | Sequence[int]
Conversation = Sequence[Mapping[str, Any]]
T = TypeVar("T")


def is_integer(item: object) -> bool:
    return hasattr(item, "__index__") and not hasattr(item, "__len__")  # NumPy's arrays have both


def is_message(item: object) -> bool:
    return isinstance(item, Mapping)


def refuse_table(given: object) -> None:
    """A DataFrame iterates over the names of its columns."""
    if hasattr(given, "columns") and getattr(given, "ndim", 2) != 1:
        raise InputError(f'a {type(given).__name__} is a table; give one of its columns, as in table["text"]')


def as_batch(given: object, is_part: Callable[[object], bool] = is_integer) -> tuple[list[Any], bool]:
    """The inputs, and whether just one was given. `is_part` knows an item of one input, such as an id."""
    refuse_table(given)
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        return [given], True
    items = list(given)
    return ([items], True) if items and is_part(items[0]) else (items, False)


def convert_each(items: list[Any], convert: Callable[[Any], T]) -> list[T]:
    converted: list[T] = []
    try:
        for item in items:
            converted.append(convert(item))
    except InputError as error:
        raise InputError(f"item {len(converted)}: {error}" if len(items) > 1 else str(error)) from None
    return converted


def as_utf8(text: object) -> bytes:
    if not isinstance(text, str):
        raise InputError(f"a text is a str, not {type(text).__name__}")
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"the text has a lone surrogate at character {error.start}") from None


def as_ids(ids: Any, other: str = "") -> "array[int]":
    refuse_table(ids)
    if isinstance(ids, str | bytes | bytearray | Mapping) or not isinstance(ids, Iterable):
        raise InputError(f"expected {other}a list of token ids, not {type(ids).__name__}")
    try:
        return array("i", list(ids))
    except (TypeError, OverflowError) as error:
        raise InputError(f"token ids are 32-bit integers: {error}") from None
