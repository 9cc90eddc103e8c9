"""response_format, structured_outputs and their kin."""

import json
import re
from typing import Literal

import pydantic
import pytest

MESSAGES = [{"role": "user", "content": "Who is he?"}]
FLAG = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
FLAG_TEXT = r'\{"ok": ?(true|false)\}'


class Person(pydantic.BaseModel):
    name: str = pydantic.Field(max_length=12)
    age: int = pydantic.Field(ge=0, le=120)
    mood: Literal["good", "bad"] | None


def test_the_openai_client_parses_whole_and_streamed_replies(client):
    asked = {"model": "any", "messages": MESSAGES, "response_format": Person, "seed": 1}
    choices = client.chat.completions.parse(n=3, **asked).choices
    assert [(type(choice.message.parsed), choice.finish_reason) for choice in choices] == [
        (Person, "stop")
    ] * 3
    with client.chat.completions.stream(**asked) as stream:
        assert isinstance(stream.get_final_completion().choices[0].message.parsed, Person)


@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        ({"response_format": {"type": "json_object"}}, r'\{(\}|".*)'),
        ({"response_format": {"type": "json_object", "schema": FLAG}}, FLAG_TEXT),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"schema": FLAG, "strict": False}}},
            FLAG_TEXT,
        ),
        ({"structured_outputs": {"json": FLAG, "regex": None, "disable_fallback": False}}, FLAG_TEXT),
        ({"structured_outputs": {"json": json.dumps(FLAG)}}, FLAG_TEXT),
        ({"structured_outputs": {"json_object": True}}, r'\{(\}|".*)'),
        ({"structured_outputs": {"regex": r"\d\d:\d\d"}}, r"\d\d:\d\d"),
        ({"structured_outputs": {"choice": ["up", 'down "é"']}}, 'up|down "é"'),
        ({"json_schema": FLAG}, FLAG_TEXT),
        ({"guided_json": FLAG}, FLAG_TEXT),
        ({"guided_regex": "[xy]{3}"}, "[xy]{3}"),
        ({"guided_choice": ["up"]}, "up"),
    ],
)
def test_each_way_to_ask(server, fields, pattern):
    assert re.fullmatch(
        pattern, server.complete(prompt="He", max_tokens=30, seed=1, **fields)["choices"][0]["text"]
    )


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"response_format": {"type": "xml"}}, "the type must be"),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"name": "a"}}},
            "needs its field schema",
        ),
        ({"structured_outputs": {"grammar": "root ::= 'a'"}}, "structured_outputs.grammar is not supported"),
        ({"structured_outputs": {"choice": []}}, "one or more strings"),
        ({"structured_outputs": {"regex": "a\0"}}, "U+0000"),
        ({"structured_outputs": {"regex": "a"}, "response_format": {"type": "json_object"}}, "one format"),
    ],
)
def test_refusals(server, fields, message):
    response = server.ask("/v1/chat/completions", {"messages": MESSAGES, **fields})
    assert response.status == 400
    assert message in response.data["error"]["message"]


@pytest.mark.parametrize(
    ("param", "value", "others", "rest"),
    [
        ("response_format", {"type": "json_object", "schema": False}, {}, ": nothing satisfies it"),
        ("structured_outputs", {"json": {"uniqueItems": True}}, {}, ": the keyword uniqueItems"),
        ("structured_outputs", {"regex": "("}, {}, ": a ( is not closed"),
        ("response_format", {"type": "json_object"}, {"stop": "b"}, " cannot be combined with stop"),
        ("guided_regex", "a", {"stop": "b", "stream": True}, " cannot be combined with stop"),
        ("guided_choice", ["a"], {"stop": "b"}, " cannot be combined with stop"),
        ("guided_choice", ["a" * 40000], {}, ""),
    ],
)
def test_the_librarys_refusals_name_the_clients_field(server, param, value, others, rest):
    response = server.ask("/v1/chat/completions", {"messages": MESSAGES, param: value, **others})
    assert (response.status, response.data["error"]["param"]) == (400, param)
    assert response.data["error"]["message"].startswith(param + rest)
