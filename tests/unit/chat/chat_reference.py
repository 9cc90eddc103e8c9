"""Jinja as transformers sets it up, random conversations, and mini-infer's answers for them."""

import functools
import json
import os
import random
import subprocess
import tempfile
from datetime import datetime
from pathlib import Path
from typing import Any

import jinja2
from jinja2.ext import Extension
from jinja2.sandbox import ImmutableSandboxedEnvironment

ROOT = Path(__file__).parents[3]
PROGRAMS = Path(os.environ.get("MINF_BUILD", ROOT / "build")) / "bin"
TOKENIZERS = ROOT / "tests/fixtures/tokenizers"
Messages = list[dict[str, str]]

PIECES = [
    "Hi",
    " there",
    "\n",
    "\n\n",
    " ",
    "\t",
    "\r\n",
    "\u00a0",
    "\u2028",
    "\x1f",
    "\0",
    "é",
    "e\u0301",
    "日本",
    "🙂",
]
PIECES += ["<think>", "</think>", "<result>", "</result>", "<tool_response>", "</tool_response>"]
PIECES += ["{{ 1 }}", "{% if", '"', "\\", "42", "<|", "|>"]


def raise_exception(message: str) -> None:
    raise jinja2.TemplateError(message)


def tojson(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


class Generation(Extension):
    """transformers reads {% generation %} as a call block."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser):
        next(parser.stream)
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return jinja2.nodes.CallBlock(self.call_method("run"), [], [], body)

    def run(self, caller):
        return caller()


JINJA = ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=[Generation, "jinja2.ext.loopcontrols"]
)
JINJA.filters["tojson"] = tojson
JINJA.globals.update(raise_exception=raise_exception, strftime_now=lambda text: datetime.now().strftime(text))


compiled = functools.cache(JINJA.from_string)


def jinja_render(template: str, messages: Messages, **variables: object) -> str:
    given = {"add_generation_prompt": True, "tools": None, "documents": None, **variables}
    return compiled(template).render(messages=messages, **given)


def user(content: str) -> Messages:
    return [{"role": "user", "content": content}]


def random_conversation(generator: random.Random) -> Messages:
    """Without any tokenizer's special tokens."""
    roles = generator.choices(["system", "user", "assistant"], [1, 3, 3], k=generator.randint(1, 6))
    return [
        {"role": role, "content": "".join(generator.choices(PIECES, k=generator.randint(0, 8)))}
        for role in roles
    ]


def prompts(tokenizer: str | Path, cases: list[tuple[str | None, Messages]], **options: str) -> list[Any]:
    """For each template (None is the tokenizer's own) and conversation, what driver.c prints."""
    with tempfile.TemporaryDirectory() as folder:
        listed = []
        for index, (template, messages) in enumerate(cases):
            path = Path(folder, f"{index}.jinja")
            path.write_bytes((template or "").encode(errors="surrogateescape"))
            own = {} if template is None else {"chat-template": str(path)}
            listed.append({"options": {**options, **own}, "messages": messages})
        Path(folder, "cases.json").write_text(json.dumps(listed))
        driver = PROGRAMS / "chat_driver"
        output = subprocess.check_output([driver, tokenizer, Path(folder, "cases.json")], timeout=300)
    return [json.loads(line) for line in output.splitlines()]


def both_renderings(templates: list[str], variables: list[dict[str, Any]]) -> list[list[tuple[Any, Any]]]:
    """For each template and each set of variables, what interpreter.c prints, and Jinja's like of it."""

    def expected(template: str, given: dict[str, Any]) -> dict[str, str]:
        try:
            return {"text": compiled(template).render(given)}
        except Exception as error:  # a template can raise anything
            return {"error": repr(error)}

    with tempfile.NamedTemporaryFile("w") as file:
        json.dump({"templates": templates, "variables": variables}, file)
        file.flush()
        lines = iter(
            subprocess.check_output([PROGRAMS / "chat_interpreter", file.name], timeout=300).splitlines()
        )
    return [
        [(json.loads(next(lines)), expected(template, given)) for given in variables]
        for template in templates
    ]
