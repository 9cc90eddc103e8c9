"""/v1/responses, held to the openai client's own types."""

import json

import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from tool_cases import CALLS, REPLIES, SCHEMA, THOUGHT, TOOLS

PATH = "/v1/responses"
FLAT_TOOLS = [{"type": "function", **each["function"]} for each in TOOLS]
EVENT = pydantic.TypeAdapter(ResponseStreamEvent)


def summary(response):
    Response.model_validate(response)
    return [
        (item["name"], json.loads(item["arguments"]))
        if item["type"] == "function_call"
        else (item["type"], item["content"][0]["text"])
        for item in response["output"]
    ]


def follow(events):
    """The last event's response, once the events are seen to build up its output."""
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert [event["type"] for event in events[:2]] == ["response.created", "response.in_progress"]
    items, text, open_id = [], "", None
    for event in events[2:-1]:
        kind = EVENT.validate_python(event).type
        assert event["output_index"] == len(items)
        if kind == "response.output_item.added":
            text, open_id = "", event["item"]["id"]
        assert event.get("item_id", open_id) == open_id
        text += event.get("delta", "")
        assert event.get("text", event.get("arguments", text)) == text
        if kind == "response.output_item.done":
            items.append(event["item"])
            assert text == (items[-1].get("arguments") or items[-1]["content"][0]["text"])
    last = events[-1]["response"]
    assert (events[-1]["type"], last["output"]) == (f"response.{last['status']}", items)
    return last


@pytest.fixture
def respond(scripted, scripted_server):
    def ask(name, **fields):
        body = {"input": scripted.ask(name), "temperature": 0, **fields}
        whole = scripted_server().data(PATH, body)
        # Line ends in the body must not break the events that repeat it.
        streamed = follow(
            scripted_server().data(PATH, json.dumps({**body, "stream": True}, indent=1).encode())
        )
        assert (summary(whole), whole["status"]) == (summary(streamed), streamed["status"])
        return whole

    return ask


@pytest.mark.parametrize(
    ("name", "fields", "expected"),
    [
        ("text", {}, [("message", REPLIES["text"])]),
        ("calls", {"tools": FLAT_TOOLS}, CALLS),
        ("calls", {"tools": FLAT_TOOLS, "tool_choice": {"type": "function", "name": "get"}}, CALLS[:1]),
        ("text and call", {"tools": FLAT_TOOLS}, [("message", "Wait. STOP"), ("get", {"text": "END"})]),
        ("thought and call", {"tools": FLAT_TOOLS}, [("reasoning", THOUGHT), CALLS[2]]),
        (
            "thought and json",
            {"text": {"format": {"type": "json_schema", "name": "a", "schema": SCHEMA}}},
            [("reasoning", THOUGHT), ("message", REPLIES["json"])],
        ),
    ],
)
def test_the_output(respond, name, fields, expected):
    response = respond(name, **fields)
    assert (summary(response), response["status"]) == (expected, "completed")
    assert fields.items() <= response.items()


def test_a_response_that_is_cut_short(respond, scripted):
    response = respond("calls", tools=FLAT_TOOLS, max_output_tokens=30)
    assert (summary(response), response["incomplete_details"]) == ([], {"reason": "max_output_tokens"})
    response = respond("thought and text", max_output_tokens=3)
    assert [item["status"] for item in response["output"]] == [response["status"]] == ["incomplete"]
    usage = response["usage"]
    assert (usage["input_tokens"], usage["output_tokens"]) == (scripted.starts["thought and text", True], 3)
    assert usage["output_tokens_details"] == {"reasoning_tokens": 3}


def test_it_is_the_chat_that_it_stands_for(scripted_server):
    function = {"name": "get", "arguments": '{"text": "a"}'}
    items = [
        {"role": "user", "content": [{"type": "input_text", "text": "Hi"}]},
        {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm."}]},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Wait."}]},
        *({"type": "function_call", "call_id": each, **function} for each in "ab"),
        *({"type": "function_call_output", "call_id": each, "output": "sunny"} for each in "ab"),
    ]
    calls = [{"id": each, "function": function} for each in "ab"]
    messages = [
        {"role": "system", "content": "Be kind.\n\nKeep your answers brief."},
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "reasoning_content": "Hm.", "content": "Wait.", "tool_calls": calls},
        *({"role": "tool", "tool_call_id": each, "content": "sunny"} for each in "ab"),
    ]
    server, drawn = scripted_server(), {"seed": 1, "temperature": 1000, "max_output_tokens": 9}
    asked = {"messages": messages, "tools": TOOLS, "reasoning_effort": "none"}
    chat = server.data("/v1/chat/completions", asked | drawn)
    asked = {"instructions": "Be kind.", "input": items, "tools": FLAT_TOOLS}
    asked |= {"text": {"verbosity": "low"}, "reasoning": {"effort": "minimal"}}
    response = server.data(PATH, asked | drawn)
    assert summary(response) == [("message", chat["choices"][0]["message"]["content"])]
    usage = response["usage"]
    assert usage["input_tokens"] == chat["usage"]["prompt_tokens"]
    assert usage["input_tokens_details"]["cached_tokens"] == (usage["input_tokens"] - 1) // 64 * 64


@pytest.mark.parametrize(
    ("param", "fields"),
    [
        *((name, {name: value}) for name, value in [
            ("input", None), ("input", []), ("input", [{"type": "item_reference", "id": "a"}]),
            ("previous_response_id", "resp_1"), ("conversation", "c"), ("background", True), ("n", 2),
            ("truncation", "auto"), ("include", ["message.output_text.logprobs"]), ("top_logprobs", 1),
            ("reasoning", {"effort": "some"}), ("tools", [{"type": "web_search"}]), ("instructions", 5),
            ("max_output_tokens", -2),
        ]),
        ("content", {"input": [{"role": "user", "content": [{"type": "input_image", "image_url": "a"}]}]}),
        ("call_id", {"input": [{"type": "function_call_output", "output": "a"}]}),
        ("text.verbosity", {"text": {"verbosity": "some"}}),
        ("text.format", {"text": {"format": {"type": "json_schema", "schema": False}}}),
        ("text.format", {"text": {"format": {"type": "json_object"}}, "guided_regex": "a"}),
    ],
)  # fmt: skip
def test_refusals(scripted_server, param, fields):
    response = scripted_server().ask(PATH, {"input": "Hi", "stream": True, **fields})
    assert (response.status, response.data["error"]["param"]) == (400, param)
