"""A conversation in OpenAI's form, as the entries that the library takes."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ._errors import InputError
from ._inputs import as_utf8

FIELDS = {
    "system": (),
    "user": (),
    "assistant": ("tool_calls", "reasoning_content"),
    "tool": ("tool_call_id", "name"),
}
NOT_A_CONVERSATION = 'a conversation is a list of {"role": ..., "content": ...}'


class Entry(NamedTuple):
    role: bytes
    content: bytes
    call_id: bytes = b""
    name: bytes = b""


def as_label(text: object) -> bytes:
    label = as_utf8("" if text is None else text)
    if b"\0" in label:
        raise InputError("a call's id or name cannot hold a NUL character")
    return label


def read_call(call: Any) -> Entry:
    function = call.get("function") if isinstance(call, Mapping) else None
    if not isinstance(function, Mapping):
        raise InputError('each of tool_calls is {"id": ..., "function": {"name": ..., "arguments": ...}}')
    arguments = function.get("arguments", "")
    try:
        text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"a call's arguments are not JSON: {error}") from None
    return Entry(b"call", as_utf8(text), as_label(call.get("id")), as_label(function.get("name")))


def read_message(message: Any) -> Iterator[Entry]:
    if not isinstance(message, Mapping) or "role" not in message:
        raise InputError(NOT_A_CONVERSATION)
    role, calls = message["role"], message.get("tool_calls") or []
    if "content" not in message and not calls:
        raise InputError(NOT_A_CONVERSATION)
    if not isinstance(role, str) or role not in FIELDS:
        raise InputError(f"the role {role!r} is none of system, user, assistant and tool")
    known = ("role", "content", *FIELDS[role])
    if others := [name for name, value in message.items() if value and name not in known]:
        # A template might have rendered it.
        raise InputError(f"a message's {others[0]} is not supported; give only {', '.join(known)}")
    if not isinstance(calls, Sequence):
        raise InputError(f"tool_calls is a list, not {type(calls).__name__}")
    if message.get("reasoning_content"):
        yield Entry(b"reasoning", as_utf8(message["reasoning_content"]))
    content = as_utf8("" if calls and message.get("content") is None else message["content"])
    call_id, name = (as_label(message.get(field) or None) for field in FIELDS["tool"])
    yield Entry(role.encode(), content, call_id, name)
    yield from map(read_call, calls)


def read_conversation(messages: object) -> list[Entry]:
    if not isinstance(messages, Sequence):
        raise InputError(NOT_A_CONVERSATION)
    return [entry for message in messages for entry in read_message(message)]
