"""--json-schema, --regex and --choice."""

import json
import re

import jsonschema
import pytest
from cli_oracle import Oracle

SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 8},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
    },
    "required": ["name", "age"],
}


def test_greedy_tokens_are_the_best_that_fit(cli, tiny, device):
    choices = [" was not there", " went home", " will"]
    flags = [word for choice in choices for word in ("--choice", choice)]
    result = cli.json("run", tiny, "-p", "She", "--device", device, "--dtype", "f32", *flags)
    oracle = Oracle(tiny)
    prompt, ids = oracle.encode("She"), []
    while oracle.decode(ids) not in choices:
        ranked = (-oracle.distributions(prompt + ids)[-1]).argsort()
        longer = ((int(token), oracle.decode([*ids, int(token)])) for token in ranked)
        ids.append(
            next(
                token
                for token, text in longer
                if text != oracle.decode(ids) and any(choice.startswith(text) for choice in choices)
            )
        )
    assert (result["tokens"], result["finish_reason"]) == (ids, "stop")


@pytest.mark.parametrize("sampling", [(), ("--top-k", 5), ("--top-p", 0.5, "--repetition-penalty", 1.3)])
def test_a_schema_from_a_file_or_as_text(cli, tiny, device, tmp_path, sampling):
    (tmp_path / "schema.json").write_text(json.dumps(SCHEMA, indent=2))
    flags = ("run", tiny, "-p", "He said", "--device", device, "--temperature", 2, *sampling, "--json-schema")
    text = cli(*flags, tmp_path / "schema.json").stdout
    jsonschema.validate(json.loads(text), SCHEMA)
    assert cli(*flags, json.dumps(SCHEMA)).stdout == text


def test_every_reply_of_a_chat_has_the_format(cli, tiny, tmp_path):
    template = tmp_path / "template.jinja"
    template.write_text(
        "{% for m in messages %}{{ m.content }}\n{% endfor %}{{ 'aloud' if enable_thinking is not false }}"
    )
    flags = ("chat", tiny, "--chat-template", template, "--regex", r"[A-Z]{2}-\d{3}", "--json")
    replies = cli.records(*flags, stdin="One\nTwo\n")
    assert [bool(re.fullmatch(r"[A-Z]{2}-\d{3}", reply["text"])) for reply in replies] == [True, True]
    assert replies[0]["prompt_tokens"] == Oracle(tiny).encode("One\n")


def test_a_reply_that_is_cut_short_says_so(cli, tiny):
    assert cli.json("run", tiny, "-p", "a", "-n", 2, "--regex", "x{40}")["finish_reason"] == "length"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--json-schema", "absent.json"), "absent.json"),
        (("--json-schema", '{"type": '), "json-schema: the schema: invalid JSON"),
        (("--json-schema", '{"extends": {}}'), "json-schema: the keyword extends is not supported"),
        (("--regex", "(a"), "regex: a ( is not closed"),
        (("--regex", "a{0}"), "only an empty text"),
        (("--choice", ""), "choice cannot be"),
        (("--regex", "a", "--choice", "a"), "regex cannot be combined with choice"),
        (("--regex", "a", "--stop", "b"), "regex cannot be combined with stop"),
        (("--choice", "a", "--min-tokens", 2), "choice cannot be combined with min-tokens"),
        (("--choice", "a", "--keep-stop"), "choice cannot be combined with keep-stop"),
        (("--choice", "a", "--allow-token", 5), "choice cannot be combined with allow-token"),
    ],
)
def test_refusals(cli, tiny, flags, message):
    assert message in cli.error("run", tiny, "-p", "a", *flags, status=None)
