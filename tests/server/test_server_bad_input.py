"""Bad input gets a 400 that names its field, and harms no other request."""

import json
import random

import openai
import pytest
from server_process import TEMPLATE, events_of

USER = {"role": "user", "content": "Hi"}

BAD_COMPLETIONS = {
    "prompt": [None, 5, {}, [], [[]], [None], [1.5], [-1], [2**31], [1, "a"], ["a", 1],
               [[1], None], [[[1]]], "\ud800", "a " * 600, ["a"] * 2049],
    "max_tokens": [-2, 1.5, "3", True, 2**31, 10**30],
    "temperature": [-0.1, 1e9, "1", float("nan"), float("inf"), -float("inf"), [1]],
    "top_p": [1.1, -1],
    "top_k": [-2, 0.5],
    "n": [0, 129, "2"],
    "best_of": [2],
    "seed": [1.5, "1", 2**64],
    "stop": [5, [5], [None], "a\x00b", ["x" * 5000]],
    "logprobs": [True, -1, 21],
    "echo": [1, "true"],
    "stream": ["yes"],
    "stream_options": [True],
    "logit_bias": [5, [5], [[5]], [["a", 1]], [[5, True]],
                   {"a": 1}, {"": 1}, {"-1": 1}, {"1:2": 1}, {"1": 101}, {"1": None}, {"1": "1"}],
    "presence_penalty": [2.5],
    "frequency_penalty": [-2.5],
    "model": [5],
    "suffix": ["the end", 10],
    "guided_json": [5],
    "guided_grammar": ["a"],
}  # fmt: skip
BAD_CHATS = {
    "messages": [None, [], "Hi", ["Hi"], [USER] * 4097, [{**USER, "content": "a " * 600}]],
    "tools": [[{"type": "function"}]],
    "tool_choice": ["required"],
    "response_format": ["json", {"type": "json_schema", "json_schema": {}}],
    "modalities": [["text", "audio"]],
    "logprobs": [1],
    "top_logprobs": [2],
    "max_completion_tokens": [-2],
    "chat_template_kwargs": [{"other": 1}],
}  # fmt: skip
BAD_MESSAGES = {
    "role": [None, "call", "User", "us er", 5],
    "content": [None, 5, ["Hi"], [{"type": "image_url", "image_url": {"url": "data:,"}}]],
}
CASES = [
    *(
        ("/v1/completions", name, {"prompt": "a", name: bad})
        for name in BAD_COMPLETIONS
        for bad in BAD_COMPLETIONS[name]
    ),
    *(
        ("/v1/chat/completions", name, {"messages": [USER], name: bad})
        for name in BAD_CHATS
        for bad in BAD_CHATS[name]
    ),
    *(
        ("/v1/chat/completions", name, {"messages": [{**USER, name: bad}]})
        for name in BAD_MESSAGES
        for bad in BAD_MESSAGES[name]
    ),
    *(("/tokenize", "prompt", {"prompt": bad}) for bad in (None, ["a"], "\udc00")),
    ("/tokenize", "add_special_tokens", {"prompt": "a", "add_special_tokens": 0}),
    *(("/detokenize", "tokens", {"tokens": bad}) for bad in (None, "a", [2049], [-1], [[1]])),
    ("/v1/completions", "prompt", {"prompt": [[1], [2049]], "stream": True}),
    ("/v1/completions", "logit_bias", {"prompt": "a", "logit_bias": {"2049": 1}}),
    ("/v1/completions", None, {f"field{i}": 1 for i in range(65)}),
    *(
        ("/v1/completions", None, bad)
        for bad in (
            b"",
            b" ",
            b"[]",
            b"null",
            b"{",
            b'{"prompt": "a"} x',
            b'{"prompt": "a",}',
            b"{'prompt': 'a'}",
            b'{"prompt": "a\nb"}',
            b'{"prompt": "\xff"}',
            b'{"prompt": "a"}\0',
            b'{"prompt": "\\q"}',
            b'{"prompt": [01]}',
            b'{"prompt": ' + b"[" * 100_000,
            '{"prompt": "a"}'.encode("utf-16"),
        )
    ),
]


@pytest.mark.parametrize(
    ("path", "param", "body"), CASES, ids=[f"{i}-{case[1]}" for i, case in enumerate(CASES)]
)
def test_it_is_refused(server, path, param, body):
    response = server.ask(path, body)
    assert response.status == 400, response.text
    assert list(response.data["error"]) == ["message", "type", "param", "code"]
    assert (response.data["error"]["type"], response.data["error"]["param"]) == (
        "invalid_request_error",
        param,
    )


def test_json_in_any_layout(server):
    expected = server.complete(prompt=["é"], temperature=0)["choices"]
    for text in (
        json.dumps(
            {"prompt": ["é"], "temperature": 0.0, "tools": [], "response_format": {"type": "text"}}, indent=2
        )
        + "\n",
        '\ufeff\r\n\t{"prompt":5,"\\u0070rompt":[ "é" ]\r\n,"temperature":0e0,"prompt\\u0000":5,"'
        + "long" * 99
        + '":{}}',
    ):
        assert server.data("/v1/completions", text.encode())["choices"] == expected


@pytest.fixture(scope="module")
def server(serve, quick):
    with serve("--chat-template", TEMPLATE, model=quick) as shared:
        yield shared


def test_damaged_requests_leave_a_running_one_alone(server):
    victim = {"prompt": "It", "max_tokens": 500, "n": 16, "seed": 1, "ignore_eos": True}
    expected = server.complete(**victim)["choices"]
    good = {
        "prompt": ["a", [5]],
        "messages": [{**USER, "content": [{"type": "text", "text": "é"}]}],
        "max_tokens": 1,
        "stop": ["x"],
        "logit_bias": {"5": 1},
        "stream_options": {"include_usage": True},
        "seed": 12,
    }
    running, draw, statuses = server.connect(), random.Random(1), set()
    running.request("POST", "/v1/completions", json.dumps(victim))
    for _ in range(1500):
        body = bytearray(json.dumps(good).encode())
        at = draw.randrange(len(body))
        body[at : at + draw.randrange(4)] = bytes(draw.choices(b'{}[]",:\\ 0-.en\0\xc3', k=draw.randrange(3)))
        statuses.add(server.ask(draw.choice(["/v1/completions", "/v1/chat/completions"]), bytes(body)).status)
    assert statuses == {200, 400}
    assert json.load(running.getresponse())["choices"] == expected
    running.close()


def test_unknown_routes_and_methods(server):
    for path in ("/completions", "/v1/edits"):
        response = server.ask(path, {})
        assert response.status == 404
        assert "POST /v1/completions, POST /v1/chat/completions, POST /v1/" in response.text
    response = server.ask("/v1/completions")
    assert (response.status, response.getheader("Allow")) == (405, "POST")
    assert server.ask("/health", method="DELETE").data["error"]["code"] == "method_not_allowed"


def test_a_failure_midway_is_an_event_and_spares_the_others(serve, make_model, connect):
    body = {"model": "any", "prompt": "It", "temperature": 0, "max_tokens": 300}
    with (
        serve(model=make_model(overflows_at=200)) as server,
        connect(server) as client,
    ):
        *chunks, last = events_of(server.ask("/v1/completions", {**body, "stream": True}).text)
        assert chunks
        assert last["error"]["type"] == "server_error"
        with pytest.raises(openai.APIError, match="NaN"):
            list(client.completions.create(**body, stream=True))
        with pytest.raises(openai.InternalServerError, match="NaN"):
            client.completions.create(**body)
        assert client.completions.create(**{**body, "max_tokens": 150}).usage.completion_tokens == 150
        server.wait_until_idle()
