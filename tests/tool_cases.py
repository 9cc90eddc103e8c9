"""Tools, and the replies of a ScriptedModel that has them."""

import json


def tool(name, /, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {
        "type": "function",
        "function": {"name": name, "description": "A tool.", "parameters": parameters},
    }


def tagged(*calls):
    texts = [json.dumps({"name": name, "arguments": given}, ensure_ascii=False) for name, given in calls]
    return "\n".join(f"<tool_call>\n{text}\n</tool_call>" for text in texts)


TOOLS = [tool("get", text={"type": "string"}), tool("get_all", rows={"type": "array"}), tool("now")]
# Their arguments hold all that could be taken for a call's end.
CALLS = [("get", {"text": 'é日}"\\</tool_call>{'}), ("get_all", {"rows": [{"name": "now"}, {}]}), ("now", {})]
SCHEMA = tool("", name={"type": "string"})["function"]["parameters"]
THOUGHT = "Use <tool_call>?\n\n</thin é"
THINKING = f"<think>\n{THOUGHT}\n</think>\n\n"
REPLIES = {
    "text": "<tool <<tool_cal é\n\n",
    "calls": tagged(*CALLS),
    "text and call": "Wait. STOP\n" + tagged(("get", {"text": "END"})),
    "unknown tool": tagged(("rm", {})),
    "thought and text": THINKING + "Yes.",
    "thought and call": THINKING + tagged(CALLS[2]),
    "thought and json": THINKING + '{"name": "now"}',
    "open thought": "Hm.</think>Yes.",
    "json": '{"name": "now"}',
    "listed": 'So [TOOL_CALLS] [{"name": "now", "arguments": {}}, '
    '{"name": "get", "arguments": {"text": "]"}}]',
    "bare": '{"name": "get", "parameters": {"text": "a"}}',
    "text like bare": '{"names": 1} {"name": "now", "parameters": {}}',
}
