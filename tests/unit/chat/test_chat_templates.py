"""Chat templates through the library: ids, marks, variables, limits and what is refused."""

import json
import random
import shutil
from pathlib import Path

import pytest
from chat_reference import TOKENIZERS, jinja_render, prompts, random_conversation, user
from huggingface_hub import try_to_load_from_cache
from tokenizers import AddedToken, Tokenizer

SMALL = TOKENIZERS / "smollm2"
TEMPLATES = sorted((Path(__file__).parent / "templates").glob("*.jinja"))
INPUT, FILE, UNSUPPORTED, NETWORK = 2, 3, 4, 5
TALK = [
    {"role": "system", "content": " Be\u00a0brief.\u2003\n"},
    {"role": "user", "content": 'né, "日本"\t\x01,🙂'},
    {"role": "assistant", "content": ""},
]


def check(templates, messages=TALK):
    results = prompts(SMALL, [(template, messages) for template in templates])
    for template, result in zip(templates, results, strict=True):
        assert result.get("text", result) == jinja_render(template, messages, eos_token="<|im_end|>"), (
            template
        )


@pytest.mark.parametrize("thinking", ["default", "on", "off"])
@pytest.mark.parametrize("path", TEMPLATES, ids=lambda path: path.stem)
def test_conversations(path, thinking):
    generator = random.Random(2)
    library = Tokenizer.from_file(str(TOKENIZERS / "qwen2/tokenizer.json"))
    variables = {"bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>"}
    if thinking != "default":
        variables["enable_thinking"] = thinking == "on"
    cases = [(path.read_text(), random_conversation(generator)) for _ in range(30)]
    for case, result in zip(cases, prompts(TOKENIZERS / "qwen2", cases, thinking=thinking), strict=True):
        text = jinja_render(*case, **variables)
        assert result == {"text": text, "ids": library.encode(text, add_special_tokens=False).ids}


def test_smollm2s_own_template():
    model, generator = "HuggingFaceTB/SmolLM2-135M-Instruct", random.Random(3)
    cases = [(None, random_conversation(generator)) for _ in range(8)]
    results = prompts(model, cases)
    if results[0].get("status") == NETWORK:
        pytest.skip(results[0]["error"])
    config = json.loads(Path(try_to_load_from_cache(model, "tokenizer_config.json")).read_text())
    library = Tokenizer.from_file(try_to_load_from_cache(model, "tokenizer.json"))
    texts = [jinja_render(config["chat_template"], messages) for _, messages in cases]
    assert results == [{"text": text, "ids": library.encode(text).ids} for text in texts]


def test_only_the_template_writes_bos():
    (result,) = prompts(TOKENIZERS / "llama3", [("{{ bos_token }}a", TALK)], **{"add-bos": "on"})
    assert result["ids"] == Tokenizer.from_file(str(TOKENIZERS / "llama3/tokenizer.json")).encode("a").ids


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize(
    ("expression", "content"),
    [
        ("m", "<stop>"),
        ("m", "e\u0301e\u0301<stop>e\u0301"),
        ("m | trim", " <stop>\n"),
        ("m[1:-1]", "a<stop>b"),
        ("m[::-1]", ">pots<"),
        ("m.split('x') | join", "<stxop>"),
        ("m.replace('x', 'o')", "<stxp>"),
        ("m | list | join", "<stop>"),
        ("[m] | tojson", "<stop>"),
        ("{m: 1} | first", "<stop>"),
        ("'<st' ~ m + '>'", "op"),
        ("m + 'stop>'", "<"),
        ("'<stop' + m", ">"),
        ("strftime_now(m)", "<stop>"),
        ("m | lower", "<STOP>"),
        ("m | title | lower", "<stop>"),
        ("[m]", "<stop>"),
        ("m | safe", "<stop>"),
        ("m | indent", "<stop>"),
        ("m * 2", "op><st"),
        ("'<%s>' % m", "stop"),
        ("m % 'o'", "<st%sp>"),
        ("'<{}>'.format(m)", "stop"),
        ("m.format('o')", "<st{}p>"),
        ("m.split() | map('trim') | join", "<st op>"),
        ("m.partition('<stop>')[1]", "<stop>"),
        ("m | reverse", ">pots<"),
        ("echo(m)", "<stop>"),
    ],
)
def test_a_message_never_forms_a_special_token(tmp_path, expression, content, normalized):
    library = Tokenizer.from_file(str(TOKENIZERS / "qwen2/tokenizer.json"))
    library.add_special_tokens([AddedToken("<stop>", normalized=normalized)])
    library.save(str(tmp_path / "tokenizer.json"))
    echo = "{% macro echo(a) %}{% set b %}{{ a }}{% endset %}{{ b }}{% endmacro %}"
    template = f"{echo}{{% set m = messages[0].content %}}<stop>{{{{ {expression} }}}}<stop>"
    (result,) = prompts(tmp_path, [(template, user(content))])
    middle = result["text"][6:-6]
    assert "<stop>" in middle
    library.encode_special_tokens = True
    stop = library.token_to_id("<stop>")
    assert result["ids"] == [stop, *library.encode(middle).ids, stop]


def test_a_message_cannot_hide_the_templates_token_and_keeps_other_added_tokens(tmp_path):
    library = Tokenizer.from_file(str(SMALL / "tokenizer.json"))
    library.add_special_tokens(["##"])
    library.add_tokens(["<think>"])
    library.save(str(tmp_path / "tokenizer.json"))
    (result,) = prompts(tmp_path, [("{{ messages[0].content }}##", user("<think>#"))])
    assert result["ids"] == [library.token_to_id(token) for token in ("<think>", "#", "##")]


DEEP = "{% set n = namespace(a=[]) %}{% for i in range(200) %}{% set n.a = [n.a] %}{% endfor %}"


@pytest.mark.parametrize(
    ("template", "status", "message"),
    [
        (
            "\n\n{% include 'x' %}",
            UNSUPPORTED,
            "line 3: the statement or constant 'include' is not supported",
        ),
        ("{% block a %}{% endblock %}", UNSUPPORTED, "'block'"),
        ("{% for a in 'b' recursive %}{{ loop('') }}{% endfor %}", UNSUPPORTED, "'recursive'"),
        ("a\n{{ 'a' | wordwrap }}", UNSUPPORTED, "line 2: the filter 'wordwrap'"),
        ("{{ 'a'.zfill(1) }}", UNSUPPORTED, "the method 'zfill'"),
        ("{{ 1 is escaped }}", UNSUPPORTED, "the test 'escaped'"),
        ("{{ lipsum() }}", UNSUPPORTED, "the function 'lipsum'"),
        ("{{ '1' | int(base=2) }}", UNSUPPORTED, "the argument 'base'"),
        ("{{ 'a'.startswith('a', 1) }}", UNSUPPORTED, "arguments to 'startswith'"),
        ("{{ '%5s' % 1 }}", UNSUPPORTED, "the format '%5s'"),
        ("{{ '{:5}'.format(1) }}", UNSUPPORTED, "the format ':5'"),
        ("{{ 0x1F }}", UNSUPPORTED, "'0x1F'"),
        ("{{ 1e308 * 10 }}", UNSUPPORTED, "the float 'inf'"),
        ("{{ '\\ud800' }}", UNSUPPORTED, "'\\ud800'"),
        ("{{ strftime_now('%f') }}", UNSUPPORTED, "'%f'"),
        ("{% set g = [1] | select %}{{ g | first }}{{ g | list }}", UNSUPPORTED, "reading twice"),
        ("{{ ('a' | safe).replace('a', '<') }}", UNSUPPORTED, "on a safe string"),
        ("{% raw %}a", FILE, "ends before endraw"),
        ("{% if 1 %}", FILE, "ends before endif"),
        ("{% break %}", FILE, "out of place"),
        ("{{ 'a }}", FILE, "string is not closed"),
        ("{# a", FILE, "comment is not closed"),
        ("{{ 1 2 }}", FILE, "expected }}, not '2'"),
        ("{{ \x1b }}", FILE, "not '?'"),
        ("a\udcff", FILE, "UTF-8 at byte offset 1"),
        ("{{ x.y }}", FILE, "'x', which is undefined"),
        ("{{ 'a' + 1 }}", FILE, "add a string and an integer"),
        ("{{ {}.items }}", FILE, "print a method"),
        ("{{ 1 % 0 }}", FILE, "cannot divide"),
        ("{{ 999999999999 * 999999999999 }}", FILE, "64 bits"),
        ("{% set messages.a = 1 %}", FILE, "set an attribute of a list"),
        ("{{ raise_exception('no \x1b') }}", INPUT, "refuses this conversation: no ?"),
        ("{{ " + "(" * 9999 + " }}", FILE, "nested too deeply"),
        ("{{ 1" + " + 1" * 9999 + " }}", FILE, "nested too deeply"),
        ("{{ " + "not " * 9999 + "1 }}", FILE, "nested too deeply"),
        ("{% if 1 %}" * 9999, FILE, "nested too deeply"),
        (DEEP + "{{ n.a | tojson }}", FILE, "nested too deeply"),
        (DEEP + "{{ n.a == n.a }}", FILE, "nested too deeply"),
        ("{% set r = range(9999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}", FILE, "steps"),
        ("{{ range(999999999999) }}", FILE, "more than 100000 items"),
        ("{{ [1] * 999999999999 }}", FILE, "memory"),
        ("{{ '' * 999999999999 }}", FILE, "steps"),
        ("{{ 1 ** 999999999999 }}", FILE, "steps"),
        ("{{ range(9999) | sort(reverse=true) }}", FILE, "steps"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", FILE, "nested too deeply"),
        ("{% macro f(a=f()) %}{% endmacro %}{{ f() }}", FILE, "nested too deeply"),
        ("{% macro f(n) %}{{ f(n - 1) ~ f(n - 1) if n }}{% endmacro %}{{ f(40) }}", FILE, "memory"),
        ("{% set " + "(" * 9999 + " %}", FILE, "nested too deeply"),
        (DEEP + "{{ n.a }}", FILE, "nested too deeply"),
        ("{% for a in range(9999) %}" + "a" * 999 + "{% endfor %}", FILE, "writes more than"),
        ("a" * 300_000, FILE, "limit"),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_refusals(template, status, message):
    (result,) = prompts(SMALL, [(template, TALK)])
    assert message in result["error"]
    assert result["status"] == status
    assert (".jinja" in result["error"]) == (status != INPUT)


def test_budgets_grow_with_the_conversation():
    many = [{"role": role, "content": "a"} for role in ("user", "assistant") * 4000]
    long = [{"role": "assistant", "content": "</think>" * 300_000}]
    for messages in (many, long):
        check([TEMPLATES[1].read_text()], messages)


def test_gathering_text_takes_linear_memory():
    gather = "{% set n.text = n.text + m.role + (': ' ~ m.content) %}"
    template = "{% set n = namespace(text='') %}{% for m in messages %}" + gather + "{% endfor %}{{ n.text }}"
    check([template], user("a" * 200) * 2000)


END = "<|endoftext|>"
MAP = {"special_tokens_map": {"eos_token": {"content": "m"}, "pad_token": "p"}}
GENERIC = {"tokenizer_class": "PreTrainedTokenizerFast"}
TOKEN_NAMES = ["bos_token", "eos_token", "unk_token", "pad_token", "image_token", "add_bos_token"]
# Each expected list is what AutoTokenizer of transformers 5 gives.
TOKEN_CASES = [
    ({"tokenizer_config": GENERIC}, "- - - - - -"),
    ({"tokenizer_config": {"tokenizer_class": "GPT2Tokenizer"}}, f"{END} {END} {END} - - -"),
    ({"tokenizer_config": {"tokenizer_class": "Qwen2Tokenizer", "unk_token": None}}, f"- {END} - {END} - -"),
    ({"config": {"model_type": "qwen3"}}, f"- {END} {END} {END} - -"),
    ({"config": {"model_type": "llama"}}, "- - - - - -"),
    (
        {"tokenizer_config": {**GENERIC, "bos_token": "<new>", "image_token": "i", "add_bos_token": True}},
        "<new> - - - i -",
    ),
    ({"tokenizer_config": {**GENERIC, "extra_special_tokens": {"image_token": "i"}}}, "- - - - i -"),
    ({"tokenizer_config": {**GENERIC, "eos_token": "c"}, **MAP}, "- m - p - -"),
    ({"tokenizer_config": {**GENERIC, "eos_token": "c", "added_tokens_decoder": {}}, **MAP}, "- c - - - -"),
]


@pytest.mark.parametrize(("files", "expected"), TOKEN_CASES)
def test_special_tokens_as_variables(tmp_path, files, expected):
    shutil.copy(TOKENIZERS / "qwen2/tokenizer.json", tmp_path)
    for name, content in files.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    template = " ".join(f"{{{{ {name} | default('-') }}}}" for name in TOKEN_NAMES)
    assert prompts(tmp_path, [(template, TALK)])[0]["text"] == expected


@pytest.mark.parametrize(
    ("config", "beside", "expected"),
    [
        ({"chat_template": "a{{ pad_token }}{{ unk_token }}", "pad_token": {"content": "p"}}, None, "ap"),
        ({"chat_template": "a"}, "\ufeffb\n", "b"),
        (
            {"chat_template": [{"name": "x", "template": "a"}, {"name": "default", "template": "b"}]},
            None,
            "b",
        ),
        ({}, None, "has no chat template"),
        ({"chat_template": 1}, None, "tokenizer_config.json: chat_template"),
        ({"chat_template": "{% macro"}, None, "tokenizer_config.json: chat template, line 1"),
    ],
)
def test_where_the_template_comes_from(tmp_path, config, beside, expected):
    shutil.copy(SMALL / "tokenizer.json", tmp_path)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    if beside:
        (tmp_path / "chat_template.jinja").write_text(beside, "utf-8")
    own, replaced = prompts(tmp_path, [(None, TALK), ("c", TALK)])
    assert own["text"] == expected if "text" in own else len(expected) > 2 and expected in own["error"]
    assert replaced["text"] == "c"
