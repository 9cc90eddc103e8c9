"""Chat templates against Jinja itself, and what is refused."""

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

EXPRESSIONS = r"""
1 + 2 * 3 - 4 ; 7 // 2 ; -7 // 2 ; 7 % -3 ; -7 % 3 ; true + 1 ; 1 ~ 2 * 3 ; -1 | string ; 2 - -1
1 < 2 ; 2 <= 2 ; 2 > 2 ; 2 >= 3 ; 1 == true ; none == none ; x == y ; x == none ; [1, [2]] == [1, [2]]
{'a': 1, 'b': 2} == {'b': 2, 'a': 1} ; {'a': 1} == {'b': 1} ; {'a': {'b': 1}}.a.b ; {'a': 1, 'a': 2} | length
'' or 'b' ; 'a' or x.y ; 0 and x.y ; 1 and 'b' ; not 1 == 2 ; not not 'a' ; not 1 in [1] ; 1 not in (1, 2)
'a' in 'cat' ; '' in '' ; 'role' in messages[0] ; 'a' in x ; 1 if 0 ; 1 if 0 else 2 if 0 else 3
'a' "b" ; '\n\t\\\'\x41\u00e9\U0001F642\101\0\q' ; "}}" ; '{%' ; None ; True ; x ; none.a ; messages.0.role
messages[-1].role ; messages[3] ; messages['a'] ; messages[1:] | length ; messages[::-1][0].role
m[1] ; m[-1] ; m[99] ; m[1:5] ; m[-3:] ; m[:-99] ; m[::-1] ; m[7:2:-2] ; m[5:1] ; m[::99]
m[none:2] ; m | length
s | trim ; s.strip() ; s.lstrip() ; s.rstrip() ; m.strip('🙂,né') ; m | trim('n') ; x | trim ; none | trim
m.split(',') | join('|') ; m.split(',', 1) | last ; ''.split('a') | length ; m.replace(',', '..')
m | replace(',', '', 1) ; m.startswith('né') ; m.endswith('') ; 'a'.endswith('ba') ; m | first ; [] | first
messages[0] | join(',') ; m | list | length ; [1] + [2] == [1, 2] ; x | length ; x | default(1)
'' | default(1) ; '' | default(1, true) ; messages[0].get('role') ; messages[0].get('a') ; {}.get('a', 1)
messages | tojson ; messages | tojson(indent=2) ; [[], {}, none, true, -1] | tojson(indent=0)
range(3) | join ; range(5, 0, -2) | join ; range(2, 1) | length ; namespace(a=1).a ; strftime_now('%Y 100%%')
range is defined ; enable_thinking is defined ; eos_token ; bos_token is defined ; documents
"""
TESTS = "boolean defined false iterable mapping none number sequence string true undefined"
STATEMENTS = [
    "{% for m in messages %}{{ loop.index }}{{ loop.index0 }}{{ loop.revindex }}{{ loop.revindex0 }}"
    "{{ loop.first }}{{ loop.last }}{{ loop.length }}{% endfor %}",
    "{% for c in 'aéb' %}[{{ loop.previtem }}{{ loop.nextitem }}]{% endfor %}",
    "{% for i in range(9) %}{% if i == 1 %}{% continue %}{% elif i == 4 %}{% break %}"
    "{% endif %}{{ i }}{% endfor %}",
    "{% for i in 'ab' %}{% for j in 'cd' %}{{ loop.index }}{% break %}{% endfor %}"
    "{{ loop.index }}{% endfor %}",
    "{% set a = 1 %}{% for i in 'ab' %}{{ a }}{% set a = a + 1 %}{{ a }}{% endfor %}{{ a }}{{ i }}",
    "{% for i in 'ab' %}{{ a }}{% if loop.first %}{% set a = 1 %}{% endif %}{{ a }}{% endfor %}",
    "{% set n = namespace(a=0) %}{% for i in 'ab' %}{% set n.a = n.a + 1 %}{% endfor %}{{ n.a }}",
    "{% if 0 %}{{ 1 | unknown }}{{ x.unknown() }}{% elif 0 %}b{% else %}c{% endif %}",
    "a\r\nb\rc{{ 'd\r\n' }}\n\n",
    "{ {{ 1 }} } }} %} #} {",
]


def check(templates, messages=TALK):
    results = prompts(SMALL, [(template, messages) for template in templates])
    for template, result in zip(templates, results, strict=True):
        assert result.get("text", result) == jinja_render(template, messages, eos_token="<|im_end|>"), (
            template
        )


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_expressions():
    start = "{% set s = messages[0].content %}{% set m = messages[1].content %}"
    expressions = EXPRESSIONS.strip().replace("\n", " ; ").split(" ; ")
    values = ["x", "none", "true", "false", "0", "1", "''", "[]", "{}", "namespace()"]
    expressions += [f"{value} is {test}" for value in values for test in TESTS.split()]
    check([f"{start}{{{{ {expression} }}}}" for expression in expressions])


def test_statements():
    check(STATEMENTS)


def test_generation_is_a_scope():
    template = "{% generation %}a{% set b = 1 %}{{ b }}{% endgeneration %}{{ b }}"
    assert prompts(SMALL, [(template, TALK)])[0]["text"] == "a1"


def test_white_space_around_tags():
    generator = random.Random(1)

    def piece():
        before, after = generator.choices(["", "", "-", "+"], k=2)
        tags = [f"{{%{before} set a = 1 {after}%}}", f"{{#{before} c {after}#}}"]
        tags.append(f"{{{{{before} 1 {after.strip('+')}}}}}")
        return generator.choice([*tags, "a", " ", "  ", "\t", "\n", "\n", "\r\n", "\u00a0"])

    check(["".join(piece() for _ in range(12)) for _ in range(500)])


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
    ],
)
def test_a_message_never_forms_a_special_token(tmp_path, expression, content, normalized):
    library = Tokenizer.from_file(str(TOKENIZERS / "qwen2/tokenizer.json"))
    library.add_special_tokens([AddedToken("<stop>", normalized=normalized)])
    library.save(str(tmp_path / "tokenizer.json"))
    template = f"{{% set m = messages[0].content %}}<stop>{{{{ {expression} }}}}<stop>"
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
        ("\n\n{% macro f() %}{% endmacro %}", UNSUPPORTED, "line 3: the statement 'macro' is not supported"),
        ("{% include 'x' %}", UNSUPPORTED, "'include'"),
        ("{% set a %}b{% endset %}", UNSUPPORTED, "'set ... endset'"),
        ("{% for a, b in x %}{% endfor %}", UNSUPPORTED, "several variables"),
        ("{% for a in x if a %}{% endfor %}", UNSUPPORTED, "a loop with 'if'"),
        ("{% for a in x %}{% else %}{% endfor %}", UNSUPPORTED, "a loop with 'else'"),
        ("a\n{{ 'a' | upper }}", UNSUPPORTED, "line 2: the filter 'upper'"),
        ("{{ 'a'.format(1) }}", UNSUPPORTED, "the method 'format'"),
        ("{{ 1 is divisibleby 3 }}", UNSUPPORTED, "the test 'divisibleby'"),
        ("{{ lipsum() }}", UNSUPPORTED, "the function 'lipsum'"),
        ("{{ 1 | tojson(sort_keys=true) }}", UNSUPPORTED, "'sort_keys'"),
        ("{{ 'a b'.split() }}", UNSUPPORTED, "arguments to 'split'"),
        ("{{ 1.5 }}", UNSUPPORTED, "'1.5'"),
        ("{{ 1 / 2 }}", UNSUPPORTED, "'/'"),
        ("{{ 'a' * 2 }}", UNSUPPORTED, "'*'"),
        ("{{ 1 < 2 < 3 }}", UNSUPPORTED, "a chain of comparisons"),
        ("{{ '\\ud800' }}", UNSUPPORTED, "the escape"),
        ("{{ strftime_now('%z') }}", UNSUPPORTED, "'%z'"),
        ("{% if 1 %}", FILE, "ends before endif"),
        ("{% break %}", FILE, "out of place"),
        ("{{ 'a }}", FILE, "string is not closed"),
        ("{# a", FILE, "comment is not closed"),
        ("{{ 1 2 }}", FILE, "expected }}, not '2'"),
        ("{{ \x1b }}", FILE, "not '?'"),
        ("a\udcff", FILE, "UTF-8 at byte offset 1"),
        ("{{ x.y }}", FILE, "'x', which is undefined"),
        ("{{ 'a' + 1 }}", FILE, "add a string and an integer"),
        ("{{ messages }}", FILE, "print a list"),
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
        ("{{ range(999999999999) }}", FILE, "memory"),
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
