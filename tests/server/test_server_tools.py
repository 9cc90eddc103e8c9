"""Tool calls and reasoning in chat completions."""

import json

import jsonschema
import pytest
from tool_cases import CALLS, REPLIES, SCHEMA, THINKING, THOUGHT, TOOLS, tagged, tool

CHAT = "/v1/chat/completions"
USER = {"role": "user", "content": "Hi"}
FORMAT = {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}}
SPLIT = {"reasoning_format": "deepseek"}


def named(name):
    return {"type": "function", "function": {"name": name}}


def parts_of(choice):
    message = choice["message"]
    calls = [
        (call["function"]["name"], call["function"]["arguments"]) for call in message.get("tool_calls", [])
    ]
    return message.get("reasoning_content", ""), message["content"] or "", calls, choice["finish_reason"]


def streamed_parts(events):
    reasoning, content, calls, ids = "", "", [], set()
    for delta in (event["choices"][0]["delta"] for event in events):
        reasoning += delta.get("reasoning_content", "")
        content += delta.get("content", "")
        for call in delta.get("tool_calls", []):
            if call["index"] == len(calls):
                assert call["type"] == "function"
                ids.add(call["id"])
                calls.append((call["function"]["name"], ""))
            else:
                assert (list(call), list(call["function"])) == (["index", "function"], ["arguments"])
            assert call["index"] == len(calls) - 1 == len(ids) - 1
            calls[-1] = (calls[-1][0], calls[-1][1] + call["function"]["arguments"])
    return reasoning, content, calls, events[-1]["choices"][0]["finish_reason"]


@pytest.fixture
def reply(scripted, scripted_server):
    """A scripted reply's parts, which must be the same in a stream, and however markers are spelled."""

    def ask(name, style="tagged", ending="", **fields):
        found = []
        for is_special in (False, True):
            body = {
                "messages": scripted.ask(name, is_special, ending),
                "temperature": 0,
                "max_tokens": 200,
                **fields,
            }
            found.append(parts_of(scripted_server(style).data(CHAT, body)["choices"][0]))
            found.append(streamed_parts(scripted_server(style).data(CHAT, {**body, "stream": True})))
        assert found == [found[0]] * 4
        reasoning, content, calls, finish = found[0]
        return reasoning, content, [(called, json.loads(arguments)) for called, arguments in calls], finish

    return ask


@pytest.mark.parametrize(
    ("name", "fields", "content", "calls"),
    [
        ("text", {}, REPLIES["text"], []),
        ("calls", {}, "", CALLS),
        ("calls", {"skip_special_tokens": True}, "", CALLS),
        ("calls", {"tool_choice": "required"}, "", CALLS),
        ("calls", {"tool_choice": "none"}, REPLIES["calls"], []),
        ("calls", {"tool_choice": named("get")}, "", CALLS[:1]),
        ("calls", {"parallel_tool_calls": False}, "", CALLS[:1]),
        ("calls", FORMAT, "", CALLS),
        ("json", FORMAT, REPLIES["json"], []),
        ("text and call", {"stop": "END"}, "Wait. STOP", [("get", {"text": "END"})]),
        ("text and call", {"stop": "STOP!"}, "Wait. STOP", [("get", {"text": "END"})]),
        ("text and call", {"stop": "STOP"}, "Wait. ", []),
        ("listed", {"style": "listed"}, "So ", [("now", {}), ("get", {"text": "]"})]),
        ("bare", {"style": "bare"}, "", [("get", {"text": "a"})]),
        ("text like bare", {"style": "bare"}, REPLIES["text like bare"], []),
        ("json", {"style": "bare", **FORMAT}, REPLIES["json"], []),
        ("calls", {"style": "bare", **FORMAT}, "", CALLS),
    ],
)
def test_a_reply_is_taken_apart(reply, name, fields, content, calls):
    assert reply(name, tools=TOOLS, **fields) == ("", content, calls, "tool_calls" if calls else "stop")


@pytest.mark.parametrize(
    ("name", "fields", "expected"),
    [
        ("thought and text", {}, ("", THINKING + "Yes.", [])),
        ("thought and text", SPLIT, (THOUGHT, "Yes.", [])),
        ("thought and text", {"separate_reasoning": True, "stop": "Use"}, (THOUGHT, "Yes.", [])),
        ("thought and text", {"include_reasoning": False}, ("", "Yes.", [])),
        ("text", SPLIT, ("", REPLIES["text"], [])),
        ("open thought", {"ending": "<think>\n", **SPLIT}, ("Hm.", "Yes.", [])),
        ("open thought", {"ending": "<think>\n", "guided_choice": ["Yes."]}, ("Hm.", "Yes.", [])),
        ("open thought", SPLIT, ("", REPLIES["open thought"], [])),
        ("thought and call", {"tools": TOOLS}, ("", THINKING, CALLS[2:])),
        ("thought and call", {"tools": TOOLS, "tool_choice": "required", **SPLIT}, (THOUGHT, "", CALLS[2:])),
        ("thought and json", FORMAT, (THOUGHT, REPLIES["json"], [])),
        ("thought and json", {"tools": TOOLS, **FORMAT}, (THOUGHT, REPLIES["json"], [])),
        ("thought and text", {"guided_regex": r"[\s\S]{0,4}"}, (THOUGHT, "Yes.", [])),
    ],
)
def test_reasoning_comes_apart_on_request_and_before_a_format(reply, name, fields, expected):
    assert reply(name, **fields)[:3] == expected


@pytest.mark.parametrize(("ending", "fields"), [("</think>\n", {}), ("", {"reasoning_effort": "none"})])
def test_without_thinking_a_format_holds_at_once(scripted, scripted_server, ending, fields):
    body = {"messages": scripted.ask("thought and text", ending=ending), "guided_choice": ["No"], **fields}
    assert parts_of(scripted_server().data(CHAT, body)["choices"][0]) == ("", "No", [], "stop")


def test_a_format_is_met_by_what_follows_the_reasoning(scripted, scripted_server):
    """This one would also match the reasoning, and the line ends after it."""
    body = {
        "messages": scripted.ask("thought and text"),
        "guided_regex": r"(<think>|\n)[\s\S]*",
        "temperature": 0,
    }
    reasoning, content, *_ = parts_of(scripted_server().data(CHAT, {**body, "max_tokens": 60})["choices"][0])
    assert reasoning == THOUGHT
    assert content.startswith(("<think>", "\n"))


def test_the_flag_splits_the_reasoning_of_chats_that_do_not_object(serve, scripted):
    flags = ("--chat-template", scripted.template("tagged"), "--split-reasoning", "--thinking", "on")
    body = {"messages": scripted.ask("thought and text"), "temperature": 0, "max_tokens": 60}
    body["prompt"] = body["messages"][0]["content"]
    with serve(*flags, model=scripted.folder) as server:
        assert parts_of(server.data(CHAT, body)["choices"][0])[:2] == (THOUGHT, "Yes.")
        for fields in ({"separate_reasoning": False}, {"reasoning_format": "none"}):
            assert parts_of(server.data(CHAT, body | fields)["choices"][0])[:2] == ("", THINKING + "Yes.")
        assert server.complete(**body)["choices"][0]["text"] == THINKING + "Yes."
        assert server.complete(**body, guided_choice=["No"])["usage"]["completion_tokens"] <= 2


def test_the_form_of_an_answer(scripted, scripted_server, connect):
    asked = {"model": "any", "messages": scripted.ask("calls"), "tools": TOOLS, "temperature": 0}
    with connect(scripted_server()) as client:
        choices = client.chat.completions.create(n=2, **asked).choices
    assert [choice.message.content for choice in choices] == [None, None]
    assert len({call.id for choice in choices for call in choice.message.tool_calls}) == 6


def test_a_call_that_is_cut_short_is_left_out(scripted, scripted_server):
    counts = set()
    for limit in range(1, 120, 3):
        body = {"messages": scripted.ask("calls"), "tools": TOOLS, "temperature": 0, "max_tokens": limit}
        _, content, calls, _ = parts_of(scripted_server().data(CHAT, body)["choices"][0])
        assert (content, [(name, json.loads(text)) for name, text in calls]) == ("", CALLS[: len(calls)])
        counts.add(len(calls))
    assert counts >= {0, 1, 2}


def test_a_tool_that_does_not_exist_is_never_called(scripted, scripted_server):
    body = {"messages": scripted.ask("unknown tool"), "tools": TOOLS[2:], "temperature": 0, "max_tokens": 60}
    assert {*parts_of(scripted_server().data(CHAT, body)["choices"][0])[2]} == {("now", "{}")}


RANDOM_TOOLS = [
    tool("a", n={"type": "integer", "minimum": 3, "maximum": 9}, s={"type": "string", "maxLength": 5}),
    tool("a.b-é", on={"$ref": "#/properties/off"}, off={"enum": ["}", None]}),
    {"type": "function", "function": {"name": "ab"}},
    {"type": "function", "function": {"name": "b", "parameters": {"properties": {"x": {"const": 1}}}}},
]


@pytest.mark.parametrize("style", ["tagged", "listed", "bare", "foreign"])
@pytest.mark.parametrize("allowed", [None, ["ab", "a"]])
def test_a_random_model_calls_only_real_tools_with_valid_arguments(scripted_server, style, allowed):
    choice = {
        "type": "allowed_tools",
        "allowed_tools": {"mode": "required", "tools": [*map(named, allowed or [])]},
    }
    body = {"messages": [USER], "tools": RANDOM_TOOLS, "tool_choice": choice if allowed else "required"}
    body |= {"n": 48, "seed": 1, "temperature": 1000, "max_tokens": 400, "reasoning_effort": "none"}
    functions = {each["function"]["name"]: each["function"] for each in RANDOM_TOOLS}
    called, most = set(), 0
    for _, content, calls, _ in map(parts_of, scripted_server(style).data(CHAT, body)["choices"]):
        assert (content, bool(calls)) == ("", True)
        for name, arguments in calls:
            schema = functions[name].get("parameters", {"const": {}})
            jsonschema.validate(json.loads(arguments), {"type": "object", **schema})
            called.add(name)
        most = max(most, len(calls))
    assert (called, most > 1) == (set(allowed or functions), style != "bare")


def test_earlier_calls_and_results_reach_the_template(scripted_server):
    call = {
        "id": "c1",
        "type": "function",
        "function": {"name": "get", "arguments": '{"z": 1, "a": "\\u00e9"}'},
    }
    result = {"role": "tool", "tool_call_id": "c1", "content": [{"type": "text", "text": "sunny"}]}
    server = scripted_server()
    for more in ({}, {"content": None}, {"content": ""}):
        messages = [
            USER,
            {"role": "assistant", "tool_calls": [call], "reasoning_content": "Hm.", **more},
            result,
        ]
        ids = server.data(CHAT, {"messages": messages, "max_tokens": 1, "return_token_ids": True})[
            "prompt_token_ids"
        ]
        assert server.data("/detokenize", {"tokens": ids})["prompt"].split("<|endoftext|>")[1:3] == [
            "assistant:<think>Hm.</think>" + tagged(("get", {"z": 1, "a": "é"})),
            "tool c1:sunny",
        ]


def function(**fields):
    return {"tools": [{"type": "function", "function": {"name": "f", **fields}}]}


def earlier(**fields):
    call = {"id": "c", "function": {"name": "f", "arguments": "{}"}}
    return {"messages": [USER, {"role": "assistant", "tool_calls": [call | fields]}]}


@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        ({"tools": {}}, "tools", "expected a list"),
        ({"tools": [{"type": "web_search"}]}, "tools", "must be a function"),
        ({"tools": TOOLS * 2}, "tools", 'two tools are named "get"'),
        ({"tools": [tool(f"f{i}") for i in range(513)]}, "tools", "at most 512"),
        (function(name='a"b'), "tools", "no quote"),
        (function(parameters=[]), "tools", "parameters: expected an object"),
        (function(parameters={"type": "string"}), "tools", "f: no object satisfies"),
        ({"tools": [tool("f", a={"$ref": "#"})]}, "tools", "f: no object satisfies"),
        ({"tools": [tool("f", a={"uniqueItems": True})]}, "tools", "f: at /properties/a: the keyword"),
        ({"tool_choice": "required"}, "tool_choice", "no tools"),
        ({"tool_choice": named("get")}, "tool_choice", "no tools"),
        ({"tools": TOOLS, "tool_choice": "any"}, "tool_choice", "must be auto"),
        ({"tools": TOOLS, "tool_choice": named("rm")}, "tool_choice", 'no tool is named "rm"'),
        ({"tools": TOOLS, "tool_choice": {"type": "allowed_tools"}}, "tool_choice", "one or more"),
        ({"tools": TOOLS, "parallel_tool_calls": 1}, "parallel_tool_calls", "true or false"),
        ({"tools": TOOLS, "guided_regex": "a"}, "guided_regex", "cannot be combined with tools"),
        ({"tools": TOOLS, "min_tokens": 1}, None, "tools cannot be combined with min-tokens"),
        ({"functions": [{"name": "f"}]}, "functions", "not supported"),
        ({"messages": [{"role": "tool", "content": "a"}]}, "tool_call_id", "expected a string"),
        ({"messages": [{**USER, "tool_calls": [{}]}]}, "tool_calls", "only the assistant's"),
        (earlier(function=None), "tool_calls", "its field function"),
        (earlier(function={"name": "f", "arguments": 5}), "arguments", "expected a string"),
        (earlier(id="a\0"), "id", "U+0000"),
        ({**earlier(), "continue_final_message": True}, "messages", "cannot be continued"),
    ],
)  # fmt: skip
def test_refusals(scripted_server, fields, param, words):
    response = scripted_server().ask(CHAT, {"messages": [USER], "max_tokens": 1, **fields})
    assert (response.status, response.data["error"]["param"]) == (400, param)
    assert words in response.data["error"]["message"]


def test_a_completion_takes_no_tools(server):
    assert server.ask("/v1/completions", {"prompt": "a", "tools": TOOLS}).data["error"]["param"] == "tools"
