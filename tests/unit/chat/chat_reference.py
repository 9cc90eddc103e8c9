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
from jinja2.sandbox import ImmutableSandboxedEnvironment

ROOT = Path(__file__).parents[3]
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


JINJA = ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
)
JINJA.filters["tojson"] = lambda value, indent=None: json.dumps(value, ensure_ascii=False, indent=indent)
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
        driver = Path(os.environ.get("MINF_BUILD", ROOT / "build")) / "bin/chat_driver"
        output = subprocess.check_output([driver, tokenizer, Path(folder, "cases.json")], timeout=300)
    return [json.loads(line) for line in output.splitlines()]
