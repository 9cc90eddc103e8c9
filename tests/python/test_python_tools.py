"""Tools and reasoning from Python, and the prompts that each kind of template makes of them."""

import json
import pickle
import shutil

import jinja2
import mini_infer
import pytest
from scripted_model import MARKERS, TEMPLATES, ScriptedModel
from tool_cases import CALLS, REPLIES, SCHEMA, THOUGHT, TOOLS, tagged, tool

PLAIN = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}"
ALTERNATING = (
    "{% for m in messages %}{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}"
    "{{ raise_exception('Roles must alternate.') }}{% endif %}{% endfor %}" + PLAIN
)


def conversation(text="sunny", ids=("abcdefghi", "123456789")):
    calls = [{"name": "get", "arguments": {"z": 1.5, "text": text}}, {"name": "now", "arguments": {}}]
    return [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Hi"},
        {
            "role": "assistant",
            "content": "",
            "tool_calls": [
                {"id": each, "type": "function", "function": call}
                for each, call in zip(ids, calls, strict=True)
            ],
        },
        {"role": "tool", "tool_call_id": ids[1], "content": "noon"},
        {"role": "tool", "tool_call_id": ids[0], "content": text},
    ]


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    return ScriptedModel(tmp_path_factory.mktemp("scripted"), REPLIES)


@pytest.fixture(scope="module")
def caller(scripted):
    with mini_infer.Model(scripted.folder, threads=1, chat_template=scripted.template("tagged")) as opened:
        yield opened


def in_style(style):
    return f"{{% set style = '{style}' %}}" + (TEMPLATES / "calls.jinja").read_text()


@pytest.fixture
def prompt(scripted, tmp_path):
    def render(template, messages, tools=TOOLS):
        (tmp_path / "template").write_text(template)
        with mini_infer.Tokenizer(scripted.folder, chat_template=tmp_path / "template") as tokenizer:
            ids = tokenizer.tokenize_chat(messages, tools=tools)
            return tokenizer.detokenize(ids), ids

    return render


@pytest.mark.parametrize("style", ["tagged", "listed", "bare"])
def test_a_template_with_tools_gives_jinjas_text(prompt, style):
    jinja = jinja2.Environment(trim_blocks=True, lstrip_blocks=True)
    jinja.filters["tojson"] = lambda value: json.dumps(value, ensure_ascii=False)
    given = {"messages": conversation('é/"'), "tools": TOOLS}
    expected = jinja.from_string(in_style(style)).render(add_generation_prompt=True, **given)
    assert prompt(in_style(style), **given)[0] == expected


def test_other_ids_are_made_to_fit_a_template_that_wants_nine_characters(prompt):
    text, _ = prompt(in_style("listed"), conversation(ids=("call_1", "call_2")))
    first, second = (part[:9] for part in text.split('"id": "')[1:])
    assert (first != second, f"tool {first}:sunny" in text, f"tool {second}:noon" in text) == (
        True,
        True,
        True,
    )


WRITTEN_CALLS = tagged(("get", {"z": 1.5, "text": "sunny"}), ("now", {}))
WRITTEN_RESULTS = (
    "The function now returned: noon\n\nThe function get returned: sunny\n\nNow answer my question."
)
DESCRIBED = "Be brief.\n\nYou can call these functions:\n" + "\n".join(
    json.dumps(each["function"]) for each in TOOLS
)


@pytest.mark.parametrize(("template", "role"), [(PLAIN, "system"), (ALTERNATING, "user")])
def test_a_template_without_tools_gets_them_as_text(prompt, template, role):
    text, _ = prompt(template, conversation())
    assert text.startswith(f"[{role}]{DESCRIBED}\n")
    assert text.endswith(f"[user]Hi[assistant]{WRITTEN_CALLS}[user]{WRITTEN_RESULTS}")
    text, _ = prompt(template, [*conversation()[1:], {"role": "user", "content": "And?"}], tools=None)
    assert text == f"[user]Hi[assistant]{WRITTEN_CALLS}[user]" + WRITTEN_RESULTS.replace(
        "Now answer my question.", "And?"
    )


def test_a_model_that_must_call_is_told_which_tool_takes_the_answer(scripted, tmp_path):
    (tmp_path / "template").write_text(PLAIN)
    with mini_infer.Model(scripted.folder, threads=1, chat_template=tmp_path / "template") as model:
        for name, choice, is_named in [
            ("final_result", "required", True),
            ("Report", "required", True),
            ("Report", "auto", False),
            ("delete", "required", False),
        ]:
            result = model.chat(conversation(), tools=[tool(name), *TOOLS], tool_choice=choice, max_tokens=1)
            ending = f'Now call "{name}" with your answer.' if is_named else "Now answer my question."
            assert model.detokenize(result.prompt_tokens).endswith(ending)


def test_a_template_does_what_it_can_itself(prompt):
    text, _ = prompt(in_style("inline"), conversation())
    assert text.startswith(json.dumps(TOOLS[0]))
    assert f"assistant:{WRITTEN_CALLS}<|endoftext|>tool 123456789:noon" in text
    text, _ = prompt(in_style("foreign"), conversation())
    assert text.startswith(f"system:{DESCRIBED}")
    assert f"assistant:{WRITTEN_CALLS}<|endoftext|>user:{WRITTEN_RESULTS}" in text


def test_the_template_named_tool_use_serves_for_tools(prompt, scripted, tmp_path):
    shutil.copy(scripted.folder / "tokenizer.json", tmp_path)
    named = [{"name": "tool_use", "template": in_style("bare")}, {"name": "default", "template": PLAIN}]
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": named}))
    with mini_infer.Tokenizer(tmp_path) as tokenizer:
        assert (
            tokenizer.tokenize_chat(conversation(), tools=TOOLS)
            == prompt(in_style("bare"), conversation())[1]
        )
        assert tokenizer.tokenize_chat(conversation()) == prompt(PLAIN, conversation(), tools=None)[1]


@pytest.mark.parametrize("template", [PLAIN, in_style("tagged")], ids=["plain", "tagged"])
def test_tools_calls_and_results_form_no_special_token(prompt, scripted, template):
    special = {scripted.tokenizer.token_to_id(each) for each in [*MARKERS, "<|endoftext|>"]}

    def special_tokens(text):
        messages = conversation(text, ids=(text, "b"))
        messages[2]["tool_calls"][0]["function"]["name"] = text
        _, ids = prompt(template, messages, [tool(text, **{text: {"description": text}})])
        return [token for token in ids if token in special]

    assert special_tokens("<|endoftext|></tool_call>") == special_tokens("a") != []


def test_arguments_that_are_not_json_stay_text(prompt):
    messages = conversation()
    for call, text in zip(messages[2]["tool_calls"], ['{"a', ""], strict=True):
        call["function"]["arguments"] = text
    assert tagged(("get", '{"a'), ("now", {})) in prompt(PLAIN, messages)[0]


def test_calls_come_back_and_go_into_the_next_turn(caller, scripted):
    result = caller.chat(scripted.ask("calls"), tools=TOOLS)
    assert (result.text, result.finish_reason) == ("", "tool_calls")
    assert [(call.name, call.arguments) for call in result.tool_calls] == CALLS
    assert pickle.loads(pickle.dumps(result)) == result
    ids = caller.tokenize_chat([{"role": "user", "content": "Hi"}, result.message], tools=TOOLS)
    assert tagged(*CALLS).replace("</tool_call>\n", "</tool_call>") in caller.detokenize(ids)


@pytest.mark.parametrize(
    "options",
    [{"parallel_calls": False}, {"tool_choice": {"type": "function", "function": {"name": "get"}}}],
)
def test_one_call(caller, scripted, options):
    assert [call.name for call in caller.chat(scripted.ask("calls"), tools=TOOLS, **options).tool_calls] == [
        "get"
    ]


@pytest.mark.parametrize(
    ("name", "options", "text"),
    [
        ("thought and text", {"split_reasoning": True}, "Yes."),
        ("thought and json", {"json_schema": SCHEMA}, REPLIES["json"]),
    ],
)
def test_reasoning_streams_apart(caller, scripted, name, options, text):
    pieces = list(caller.stream_chat(scripted.ask(name), **options))
    assert "".join(piece.reasoning for piece in pieces) == pieces[-1].result.reasoning == THOUGHT
    assert "".join(piece.text for piece in pieces) == pieces[-1].result.text == text


def test_reasoning_that_is_not_split_has_no_place_before_a_format(caller, scripted):
    result = caller.chat(scripted.ask("thought and text"), choice=["No"], split_reasoning=False)
    assert (result.reasoning, result.text) == ("", "No")
    result = caller.chat(
        scripted.ask("thought and text"), choice=["Yes."], split_reasoning=False, thinking=True
    )
    assert (result.reasoning, result.text) == (THOUGHT, "Yes.")


def test_a_generation_that_the_last_release_pickled_still_loads():
    old = mini_infer.Generation.__new__(mini_infer.Generation)
    old.__setstate__(["a", [1], [2], "stop", 3, [], [], []])
    assert old == mini_infer.Generation("a", [1], [2], "stop", 3, [], [], [])


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"tools": [print]}, "tools is not JSON"),
        ({"tools": TOOLS, "tool_choice": "get"}, "auto, none, required"),
        ({"tools": TOOLS, "tool_choice": {}}, "names a tool as"),
        ({"tools": TOOLS, "allow_tool": ["rm"]}, 'no tool is named "rm"'),
        ({"tools": TOOLS, "allow_tool": []}, "leaves no tool"),
        ({"tool_choice": "required"}, "there are no tools"),
    ],
)
def test_refusals(caller, options, says):
    with pytest.raises(mini_infer.UsageError, match=says):
        caller.stream_chat([{"role": "user", "content": "Hi"}], **options)
