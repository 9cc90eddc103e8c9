"""A template's variables for conversations of each kind, with and without tools."""

import json

WEATHER = {
    "name": "weather",
    "description": 'Tells a town\'s "weather" <now> & later.\nIt is free.',
    "parameters": {
        "type": "object",
        "properties": {
            "town": {"type": "string", "description": "Such as Zürich"},
            "Unit": {"type": "string", "description": "Of heat", "enum": ["C", "F"], "default": "C"},
            "days": {"type": "array", "description": "Which", "items": {"type": "integer"}},
            "near": {
                "type": "object",
                "description": "A place",
                "properties": {"km": {"type": "number", "description": "How far", "minimum": 0.5}},
                "required": ["km"],
            },
            "exact": {"type": "boolean", "description": "No guess", "nullable": True},
        },
        "required": ["town"],
    },
}
CLOCK = {"name": "clock", "description": "The time.", "parameters": {"type": "object", "properties": {}}}
SEARCH = {
    "name": "search",
    "description": "Finds pages.",
    "parameters": {
        "type": "object",
        "properties": {
            "words": {"type": ["string", "null"]},
            "limit": {"anyOf": [{"type": "integer"}, {"type": "null"}], "default": None},
            "sites": {"type": "array"},
        },
    },
}
ARGUMENTS = {"town": "St. John's 🙂", "days": [1, 2], "near": {"km": 2.5e-7}, "exact": True, "Unit": None}


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def call(number, name, arguments):
    return {"id": f"call0000{number}", "type": "function", "function": {"name": name, "arguments": arguments}}


def result(number, name, content):
    return say("tool", content, name=name, tool_call_id=f"call0000{number}")


def conversations(talks, **more):
    tokens = {"bos_token": "<s>", "eos_token": "</s>"}
    fixed = {"add_generation_prompt": True, "tools": None, "documents": None, **tokens, **more}
    starts = [[], [say("system", " Be brief, José.\n")]]
    return [{"messages": start + talk, **fixed} for talk in talks for start in starts]


ASK = say("user", "How warm is it?")
TALKS = [
    [ASK],
    [say("user", "")],
    [ASK, say("assistant", "Mild. ")],
    [say("user", ' né "日本"\t{{ 1 }}\r\n'), say("assistant", "\n<b>It's</b> \\ 🙂\n\n"), ASK],
    [ASK, say("assistant", "<think>\nHm.\n</think>\n\nMild."), say("user", "Sure? /no_think")],
    [ASK, ASK, say("assistant", ""), say("system", "Go on."), ASK],
    [ASK, say("assistant", "Mild.")] * 10 + [ASK],
]
ONE_CALL = [ASK, say("assistant", "", tool_calls=[call(1, "weather", ARGUMENTS)]), result(1, "weather", "21")]
TWO_CALLS = [call(1, "weather", {"town": "Oslo"}), call(2, "clock", {})]
TOOL_TALKS = [
    [ASK],
    ONE_CALL,
    [*ONE_CALL, say("assistant", "Mild.", reasoning_content="Hm.", thinking="Hm."), ASK],
    [
        ASK,
        {"role": "assistant", "tool_calls": TWO_CALLS},
        result(1, "weather", '{"heat": 3}'),
        result(2, "clock", "noon"),
    ],
    [ASK, say("assistant", "Wait.", tool_calls=[call(1, "weather", json.dumps(ARGUMENTS))])],
    [say("user", [{"type": "text", "text": "One"}, {"type": "text", "text": " two"}])],
]
TOOLS = [{"type": "function", "function": function} for function in (WEATHER, CLOCK, SEARCH)]

PLAIN = [
    *conversations(TALKS),
    *conversations(TALKS[4:5], enable_thinking=True),
    *conversations(TALKS[4:5], enable_thinking=False),
    *conversations(TALKS[2:3], add_generation_prompt=False),
]
WITH_TOOLS = [
    *conversations(TOOL_TALKS, tools=TOOLS[:2]),
    *conversations(TOOL_TALKS[:2], tools=TOOLS),
    *conversations([[ASK]], documents=[{"title": "Moon", "text": "It is far."}]),
]
