"""Compiled schemas and regular expressions against the jsonschema package and Python's re."""

import datetime
import ipaddress
import json
import os
import re
import uuid
from itertools import compress, islice, product
from random import Random
from typing import Annotated, Literal

import pydantic
import pytest
from grammar_driver import about, ask, is_valid, spellings
from random_schemas import random_schema, random_value

SCHEMAS = int(os.environ.get("MINF_SCHEMAS", "300"))


def accepted(question):
    (answer,) = ask([question])
    assert "error" not in answer
    return [text for text, accepts in zip(question["texts"], answer["accepts"], strict=True) if accepts]


def test_generated_schemas_allow_the_valid_values_and_no_others():
    random = Random(1)
    cases = [(random_schema(random), [random_value(random) for _ in range(30)]) for _ in range(SCHEMAS)]
    texts = [[list(spellings(value)) for value in values] for _, values in cases]
    answers = ask(
        about(case[0], [text for forms in own for text in forms], 12)
        for case, own in zip(cases, texts, strict=True)
    )
    compiled = walks = 0
    for (schema, values), own, answer in zip(cases, texts, answers, strict=True):
        if "error" in answer:
            assert re.search("nothing satisfies it|supported|past the limit", answer["error"]), schema
            assert "nothing" not in answer["error"] or not any(is_valid(schema, value) for value in values), (
                schema
            )
            continue
        accepts = iter(answer["accepts"])
        for value, forms in zip(values, own, strict=True):
            assert any(list(islice(accepts, len(forms)))) == is_valid(schema, value), (schema, value)
        for text in answer["walks"]:
            assert is_valid(schema, json.loads(text)), (schema, text)
        compiled += 1
        walks += len(answer["walks"])
    assert compiled > SCHEMAS / 2
    assert walks > 5 * SCHEMAS


def test_bounds_on_numbers_hold_to_the_last_digit():
    bounds = [0, 1, -1, 9, 10, 0.1, -0.07, 99.99, 1e-7, 1 / 3, 2**53, 2**63 - 1, -(2**63) + 1, 1e19]
    texts = [str(n) for bound in bounds for n in (int(bound) - 1, int(bound), int(bound) + 1)]
    texts += [
        f"{n:.{places}f}"
        for bound in bounds[:10]
        for places in (1, 2, 7, 12)
        for n in (bound - 0.1**places, bound, bound + 0.1**places)
    ]
    texts = [text for text in texts if text[0] != "-" or float(text)]
    names = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]
    schemas = [{"type": "number", name: bound} for name, bound in product(names, bounds)]
    for schema, answer in zip(schemas, ask(about(schema, texts, 20) for schema in schemas), strict=True):
        assert answer["accepts"] == [is_valid(schema, json.loads(text)) for text in texts], schema
        assert all(is_valid(schema, json.loads(text)) for text in answer["walks"]), schema
    rounds_to_the_bound = "0." + "9" * 17
    assert accepted(about({"exclusiveMaximum": 1}, [rounds_to_the_bound, "0.999"])) == ["0.999"]


def test_older_drafts():
    schema = {
        "$schema": "http://json-schema.org/draft-04/schema#",
        "id": "http://example.com/pair#",
        "definitions": {"a b/c": {"type": ["integer", "null"], "minimum": 1, "exclusiveMinimum": True}},
        "items": [{"$ref": "http://example.com/pair#/definitions/a%20b~1c"}],
        "additionalItems": {"dependencies": {"a": ["b"]}},
    }
    texts = ["[2]", "[null]", "[1]", "[2.5]", '[2, {"a": 1}]', '[2, {"b": 1, "a": 1}]']
    assert accepted(about(schema, texts)) == [text for text in texts if is_valid(schema, json.loads(text))]


def test_the_form_of_a_reply():
    schema = {"properties": {"b": {}, "a": {}}, "required": ["a"]}
    allowed = ['{"b": 1, "a": [1,2]}', '{"b":1,"a":"\\u00e9\\ud83d\\ude00\\/"}', '{"a": -1.5e+10}']
    others = [
        '{"a": 1, "b": 1}',
        '{"a":  1}',
        '{ "a": 1}',
        '{"a": 1}\n',
        '{"a": 1, "c": 1}',
        '{"a": "\\ud83d"}',
    ]
    assert accepted(about(schema, allowed + others)) == allowed
    # An escape cannot bring back a listed key with another value.
    schema = {"properties": {"é": {"type": "null"}}, "additionalProperties": True}
    assert accepted(about(schema, ['{"\\u00e9": 1}', '{"\\u00e8": 1}'])) == ['{"\\u00e8": 1}']


def test_a_long_bound_beside_a_pattern_leaves_no_dead_end():
    schema = {"type": "string", "pattern": "^(abc)+$", "minLength": 4, "maxLength": 8}
    assert set(ask([about(schema, walks=20)])[0]["walks"]) == {'"abcabc"'}
    assert accepted(about({**schema, "maxLength": 10**12}, [json.dumps("abc" * 5000)]))


def read_moment(text):
    return datetime.datetime.fromisoformat(re.sub(r"\.\d+", "", text).replace("Z", "+00:00"))


@pytest.mark.parametrize(
    ("name", "read", "good", "bad"),
    [
        ("date", datetime.date.fromisoformat, "2000-02-29", "1900-02-29"),
        ("date-time", read_moment, "2024-12-31T23:59:59.5+01:00", "2024-04-31T00:00:00Z"),
        ("time", lambda text: read_moment(f"2024-01-01T{text}"), "08:30:00Z", "24:00:00Z"),
        ("duration", re.compile(r"P(\d+[YMWD])*(T(\d+[HMS])+)?").fullmatch, "P1Y2M3DT4H5M6S", "PT"),
        (
            "email",
            re.compile(r"[^@]{1,64}@[^@]+\.\w+").fullmatch,
            "first.last+x@mail-1.example.org",
            "a..b@example.org",
        ),
        ("hostname", lambda text: text.encode("idna"), "www.example.org", "-a.org"),
        ("regex", re.compile, r"^(?:[a-z0-9_-]{3,16}|(\d+\.)*?x)$", "a{3,2}"),
        ("uri-template", re.compile(r"([^{} ]|{[^{} ]+})*").fullmatch, "/users/{id}{?q,page:3}", "/{id"),
        ("ipv4", ipaddress.IPv4Address, "192.0.2.255", "192.0.2.256"),
        ("ipv6", ipaddress.IPv6Address, "2001:db8::8a2e:370:7334", "1::2::3"),
        ("uuid", uuid.UUID, str(uuid.UUID(int=7**45)), "1234"),
        ("uuid1", lambda text: uuid.UUID(text).version == 1, str(uuid.NAMESPACE_DNS), str(uuid.UUID(int=0))),
        (
            "uri",
            re.compile(r"[A-Za-z][\w+.-]*:[!-~]+").fullmatch,
            "https://example.org:80/a%20b?c=d#e",
            "example.org",
        ),
    ],
)
def test_formats(name, read, good, bad):
    (answer,) = ask([about({"type": "string", "format": name}, [json.dumps(good), json.dumps(bad)], 200)])
    assert answer["accepts"] == [True, False]
    assert len(answer["walks"]) > 20
    assert all(read(json.loads(text)) for text in answer["walks"])


def random_regex(random, depth):
    if not depth:
        return random.choice(
            ["a", "b", "é", ".", "[ab]", "[^a]", r"\d", r"\S", r"[\d-]", r"\x61", "(^)", "($)"]
        )
    first, second = random_regex(random, depth - 1), random_regex(random, random.randrange(depth))
    count = random.choice(["*", "+", "?", "*?", "{2}", "{0}", "{1,3}", "{2,}"])
    return random.choice([first + second, f"({first}|{second})", f"(?:{first}){count}", f"{first}|"])


def test_generated_regular_expressions():
    random = Random(2)
    patterns = [random_regex(random, 4) for _ in range(150)]
    texts = ["".join(letters) for length in range(5) for letters in product("abé1", repeat=length)]
    wholes = ask({"regex": pattern, "texts": texts, "walks": 5} for pattern in patterns)
    quoted = [f'"{text}"' for text in texts]
    searches = ask(about({"pattern": pattern}, quoted) for pattern in patterns)
    for pattern, whole, search in zip(patterns, wholes, searches, strict=True):
        assert whole.get("accepts", [False] * len(texts)) == [
            bool(re.fullmatch(pattern, text)) for text in texts
        ], pattern
        assert all(re.fullmatch(pattern, text) for text in whole.get("walks", [])), pattern
        assert search["accepts"] == [bool(re.search(pattern, text)) for text in texts], pattern


@pytest.mark.parametrize(
    "pattern",
    [
        r"^(?!\.)(?!.*\.\.)([\w'+\-\.]*)[\w+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$",  # zod's email
        r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$",  # pydantic's Decimal
        r"^(?=.*a)(?=.*\d).{3,}$",
        r"^(?!a|[)|]|\))(?=(1|\.)+)",
    ],
)
def test_lookaheads_at_the_start(pattern):
    texts = ["".join(letters) for length in range(5) for letters in product("a1.)", repeat=length)]
    texts += [f"{text}@a.org" for text in texts]
    (answer,) = ask([about({"type": "string", "pattern": pattern}, map(json.dumps, texts), 100)])
    assert answer["accepts"] == [bool(re.search(pattern, text)) for text in texts]
    assert answer["walks"]
    assert all(re.search(pattern, json.loads(text)) for text in answer["walks"])


def string(**keywords):
    return {"type": "string", **keywords}


def closed(*keys, **keywords):
    return {"properties": {key: {"const": 1} for key in keys}, "additionalProperties": False, **keywords}


@pytest.mark.parametrize(
    "schema",
    [
        {"uniqueItems": True, "items": {"enum": [1, 1.0, True, "a", "a", None, *range(20, 28)]}},
        {
            "uniqueItems": True,
            "minItems": 2,
            "maxItems": 3,
            "items": {"$ref": "#/$defs/a", "not": {"const": 1}},
            "$defs": {"a": {"anyOf": [{"const": None}, {"enum": [1, True, "a", None]}]}},
        },
        {"allOf": [{"contains": {"const": 1}}, {"contains": {"type": ["integer", "null"]}}], "minItems": 2},
        {"contains": {"const": "a"}, "prefixItems": [{"type": ["string", "null"]}], "maxItems": 3},
        {"oneOf": [{"items": {"type": ["null", "string"]}}, {"items": {"type": ["null", "boolean"]}}]},
        {"oneOf": [closed("a", "b"), closed("b", "c"), closed("d")]},
        {"oneOf": [closed("a"), closed("b"), {"type": "object"}]},
        {
            "allOf": [{"anyOf": [closed("a", "b"), closed("c")]}],
            "not": {"additionalProperties": False, "properties": {"a": {}, "c": {}}},
        },
        closed("a", "b", "c", "d", minProperties=2, maxProperties=3),
        closed("a", "b", required=["b"], minProperties=2, maxProperties=3) | {"additionalProperties": True},
        {"not": {"oneOf": [{"required": ["a"]}, {"required": ["b"]}, {"maxItems": 1, "type": "array"}]}},
        {"not": {"if": {"required": ["a"]}, "then": {"required": ["b"]}, "else": {"maxProperties": 0}}},
        {"patternProperties": {"^(?!a|d).": {"const": 1}}, "additionalProperties": False},
        {
            "$schema": "http://json-schema.org/draft-03/schema#",
            "additionalProperties": True,
            "properties": {"a": {"required": True, "type": "any"}, "b": {"required": False}},
        },
    ],
)
def test_every_small_array_and_object(schema):
    values = [list(items) for length in range(5) for items in product([1, True, "a", None], repeat=length)]
    values += [dict.fromkeys(compress("abcd", chosen), 1) for chosen in product([0, 1], repeat=4)]
    forms = [list(spellings(value)) for value in values]
    (answer,) = ask([about(schema, [text for own in forms for text in own], 100)])
    accepts = iter(answer["accepts"])
    expected = [is_valid(schema, value) for value in values]
    assert [any(list(islice(accepts, len(own)))) for own in forms] == expected
    assert set(expected) == {True, False}
    assert all(is_valid(schema, json.loads(text)) for text in answer["walks"])


def test_no_pair_of_schemas_hides_an_overlap():
    """Each of these has values that a reply never spells, or on which validators differ."""
    patterns = ["^é", "^(?!a)", r"^\w$", r"^\W$", r"^[^\d]$", r"^\s$", "^.$", "^a$", r"^a\s$", r"^\r", "^٣"]
    strings = ["é", "٣", "a", "a\n", "\r", "\xa0", "é@b", "a" * 70 + "@b.org", "::ffff:1.2.3.4"]
    texts = [string(pattern=pattern) for pattern in patterns] + [{"const": text} for text in strings]
    texts += [string(**{"not": {"pattern": pattern}}) for pattern in ("^a", r"\w")]
    texts += [string(format="email"), string(format="ipv6"), string(minLength=70), string(pattern=r"\.4$")]
    ranges = [{}, {"minimum": 1e30}, {"exclusiveMinimum": 0, "maximum": 1e-30}, {"minimum": 0.1}]
    ranges += [{"exclusiveMinimum": 0.1, "exclusiveMaximum": 0.1 + 1e-16}, {"multipleOf": 2, "minimum": 1e30}]
    numbers = [{"type": "number", **bounds} for bounds in ranges]
    objects = [{"required": ["é"]}, {"patternProperties": {r"\w": False}, "minProperties": 1}]
    objects += [{"propertyNames": {"not": {"pattern": "^a"}}, "minProperties": 1}, object_of(é=texts[1])]
    objects += [object_of(é=texts[0]), {"patternProperties": {"^é": True}, "minProperties": 1}]
    groups = [
        (texts, [json.dumps(text, ensure_ascii=False) for text in strings]),
        (numbers, ["1e40", "1e-40", "0.10000000000000003"]),
        ([{"type": "object", **keywords} for keywords in objects], ['{"é": "é"}']),
    ]
    questions = [
        about(schema, values, 3)
        for schemas, values in groups
        for a, b in product(schemas, repeat=2)
        for schema in ({"oneOf": [a, b]}, {"allOf": [a], "not": b}, {"allOf": [a], "if": b, "then": False})
    ]
    compiled = 0
    for question, answer in zip(questions, ask(questions), strict=True):
        schema = json.loads(question["schema"])
        if "error" in answer:
            assert re.search("nothing satisfies it|not supported", answer["error"]), schema
            continue
        for text in [*compress(question["texts"], answer["accepts"]), *answer["walks"]]:
            assert is_valid(schema, json.loads(text)), (schema, text)
        compiled += 1
    assert compiled > len(questions) / 2


@pytest.mark.parametrize(
    ("alternatives", "allowed", "others"),
    [
        ([string(**{"not": {"pattern": "^a"}}), string(pattern="^é")], ["b", "è"], ["é", "a"]),
        ([string(format="ipv4"), string(format="ipv6"), {"const": "none"}], ["1.2.3.4", "::1", "none"], []),
        ([string(format="date"), string(format="date-time")], ["2024-01-01", "2024-01-01T00:00:00Z"], []),
        ([{"type": "integer", "multipleOf": 5}, {"exclusiveMinimum": 0, "exclusiveMaximum": 5}], [5, 4], []),
    ],
)
def test_one_of_keeps_what_is_in_just_one(alternatives, allowed, others):
    texts = [json.dumps(value, ensure_ascii=False) for value in allowed + others]
    assert accepted(about({"oneOf": alternatives}, texts)) == texts[: len(allowed)]


def test_a_discriminated_union_gets_its_tag_even_if_that_has_a_default():
    class Cat(pydantic.BaseModel):
        kind: Literal["cat"] = "cat"
        toys: list[bool] = []

    class Dog(pydantic.BaseModel, extra="forbid"):
        kind: Literal["dog"] = "dog"
        born: datetime.date | None = None

    adapter = pydantic.TypeAdapter(Annotated[Cat | Dog, pydantic.Field(discriminator="kind")] | None)
    texts = ['{"kind": "cat"}', '{"kind": "dog", "born": null}', "null", "{}", '{"toys": []}']
    (answer,) = ask([about(adapter.json_schema(), texts, walks=30)])
    assert answer["accepts"] == [True, True, True, False, False]
    assert {type(adapter.validate_json(text)) for text in answer["walks"]} == {Cat, Dog, type(None)}


def test_old_drafts_may_ignore_what_stands_beside_a_reference():
    base = {"$schema": "http://json-schema.org/draft-07/schema#", "definitions": {"n": {"type": "integer"}}}
    large = {"$ref": "#/definitions/n", "minimum": 5}
    assert accepted(about(base | {"not": large}, ["1", "null"])) == ["null"]
    assert accepted(about(base | {"oneOf": [large, {"const": 1}]}, ["1", "5"])) == ["5"]


def object_of(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


CHAIN = {"$defs": {str(i): {"items": {"$ref": f"#/$defs/{i + 1}"}} for i in range(999)}, "$ref": "#/$defs/0"}
REFUSALS = [
    ({"properties": {"tags": {"uniqueItems": True}}}, "at /properties/tags: the keyword uniqueItems"),
    ({"uniqueItems": True, "items": {"enum": list(range(13))}}, "enum of up to 12 scalars"),
    ({"uniqueItems": True, "items": {"enum": [[1], [1.0]]}}, "enum of up to 12 scalars"),
    ({"contains": {}, "maxContains": 1}, "maxContains"),
    ({"not": {"contains": True}}, "contains is not supported under"),
    ({"allOf": [{"contains": {"const": i}} for i in range(4)]}, "limit of 3 rules"),
    ({"contains": {}, "maxItems": 10**9}, "past the limit"),
    ({"allOf": [{"unevaluatedProperties": False}]}, "at /allOf/0: the keyword unevaluatedProperties"),
    ({"multipleOf": 0.1}, "multipleOf"),
    ({"minProperties": 2}, "minProperties"),
    (
        {"oneOf": [{"prefixItems": [False]}, {}]},
        "prefixItems is not supported under not or if, nor in a oneOf",
    ),
    ({"not": {"additionalProperties": {"type": "null"}}}, "additionalProperties is not supported under"),
    ({"oneOf": [string(format="email"), string(minLength=70)]}, "format is not supported under"),
    ({"required": ["é"], "patternProperties": {r"\w": False}}, "only some validators match"),
    ({"pattern": "(?=a)"}, 'pattern "(?=a)": lookahead'),
    ({"pattern": "^(?!a)b|c"}, "lookahead"),
    ({"pattern": "^(?=a){0}b"}, "lookahead"),
    ({"pattern": "^(?=a)?b"}, "nothing to repeat"),
    ({"pattern": "^(?=a"}, "lookahead"),
    ({"pattern": r"(a)\1"}, r"escape \1"),
    ({"pattern": "[a"}, "ends within"),
    ({"pattern": "a{3,2}"}, "counts in braces"),
    ({"$ref": "https://example.org/other"}, "$ref"),
    ({"$ref": "#/$defs/absent"}, "names no schema"),
    ({"$ref": "#"}, "leads only to itself"),
    ({"type": "text"}, "type must be"),
    ({"maxLength": "3"}, "maxLength must be"),
    ({"properties": {"a": None}}, "a schema must be"),
    ({"minimum": 10**30}, "64 bits"),
    (False, "nothing satisfies it"),
    ({"type": "integer", "minimum": 0.2, "maximum": 0.8}, "nothing satisfies it"),
    ({"type": "string", "pattern": "^(aa)+$", "minLength": 3, "maxLength": 3}, "nothing satisfies it"),
    ({"type": "object", "properties": {"a": {"$ref": "#"}}, "required": ["a"]}, "nothing satisfies it"),
    (
        object_of(tag={"anyOf": [object_of(stale=False), True]}, outer=object_of(inner={"enum": []})),
        'nothing satisfies it: no value fits the required property "inner"',
    ),
    ({"description": "x" * 2**20}, "limit of 1048576 bytes"),
    (json.loads('{"not": ' * 70 + "{}" + "}" * 70), "limit of 64"),
    (CHAIN, "limit of 600"),
    ({"pattern": "a[ab]{30}$"}, "past the limit"),
    ({"pattern": "((a{999}){999}){999}"}, "past the limit"),
    (
        {"allOf": [{"anyOf": [{"minLength": i}, {"maxLength": i}]} for i in range(40)], "type": "string"},
        "past the limit",
    ),
    ({"dependentRequired": {str(i): ["a"] for i in range(30)}}, "limit of 256 forms"),
    ({"properties": {str(i): True for i in range(2001)}}, "limit of 2000 properties"),
]


def test_refusals_name_their_cause():
    answers = ask(about(schema) for schema, _ in REFUSALS)
    for (_, cause), answer in zip(REFUSALS, answers, strict=True):
        assert cause in answer.get("error", "")
