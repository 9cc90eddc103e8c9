"""Asks driver.c about grammars, and judges its answers with the jsonschema package."""

import json
from collections.abc import Iterable, Iterator
from itertools import permutations, product
from typing import Any

import built
import jsonschema

Answer = dict[str, Any]


def ask(questions: Iterable[dict[str, Any]]) -> list[Answer]:
    lines = "".join(json.dumps({"texts": [], "walks": 0, **question}) + "\n" for question in questions)
    return [
        json.loads(line)
        for line in built.run(built.BUILD / "bin/grammar_driver", input=lines).split("\n")[:-1]
    ]


def about(schema: Any, texts: Iterable[str] = (), walks: int = 0) -> dict[str, Any]:
    return {"schema": json.dumps(schema, ensure_ascii=False), "texts": list(texts), "walks": walks}


def is_valid(schema: Any, value: Any) -> bool:
    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    return bool(kind(schema, format_checker=kind.FORMAT_CHECKER).is_valid(value))


def spellings(value: Any) -> Iterator[str]:
    """The value as JSON, with its objects' keys in every order."""
    if isinstance(value, list):
        yield from ("[" + ", ".join(items) + "]" for items in product(*map(spellings, value)))
    elif isinstance(value, dict):
        members = [
            [f"{next(spellings(key))}: {text}" for text in spellings(item)] for key, item in value.items()
        ]
        for order in permutations(members):
            yield from ("{" + ", ".join(items) + "}" for items in product(*order))
    else:
        yield json.dumps(value, ensure_ascii=False)
