"""json_schema, regex and choice, on a model with random weights too, which tries whatever a mask allows."""

import datetime
import json
import re
from random import Random
from typing import Literal

import jsonschema
import mini_infer
import pydantic
import pytest
from built import ROOT
from random_schemas import random_schema


class Address(pydantic.BaseModel):
    zip: str = pydantic.Field(pattern=r"^\d{5}$")
    moved: "Address | None" = None


class Ticket(pydantic.BaseModel):
    name: str = pydantic.Field(min_length=1, max_length=10)
    kind: Literal["bug", "billing"]
    score: float = pydantic.Field(gt=0, lt=1)
    when: datetime.date
    tags: list[int] = pydantic.Field(max_length=2)
    address: Address | None


@pytest.mark.parametrize("tokenizer", ["gpt2", "llama2"])
def test_a_random_model_stops_only_at_valid_json(tiny, tokenizer):
    random, stops = Random(3), 0
    folder = ROOT / "tests/fixtures/tokenizers" / tokenizer
    with mini_infer.Model(f"random:{tiny}", tokenizer=folder, threads=1, sequences=4) as model:
        for seed in range(25):
            schema = random_schema(random)
            try:
                replies = model.generate(
                    "a", n=4, json_schema=json.dumps(schema), temperature=1, seed=seed, max_tokens=40
                )
            except (mini_infer.UsageError, mini_infer.UnsupportedError):
                continue
            for reply in replies:
                if reply.finish_reason == "stop":
                    jsonschema.validate(json.loads(reply.text), schema)
                    stops += 1
    assert stops > 25


def test_a_pydantic_class_or_its_dict(model):
    options = {"n": 6, "temperature": 1.5, "seed": 1, "max_tokens": 200}
    replies = model.chat([{"role": "user", "content": "Hi"}], json_schema=Ticket, **options)
    assert len({Ticket.model_validate_json(reply.text).name for reply in replies}) > 1
    again = model.chat([{"role": "user", "content": "Hi"}], json_schema=Ticket.model_json_schema(), **options)
    assert [reply.text for reply in again] == [reply.text for reply in replies]


def test_a_regex_and_choices(model):
    pieces = list(model.stream("It was", regex="( [a-zé]{1,6}){3}!", temperature=1, seed=2))
    assert re.fullmatch("( [a-zé]{1,6}){3}!", "".join(piece.text for piece in pieces))
    replies = model.generate("It was", n=30, choice=["yes", "no", "né"], temperature=100, seed=0)
    assert {reply.text for reply in replies} == {"yes", "no", "né"}


def test_logprobs_stay_the_models_own(model):
    reply = model.generate("It was", choice=["zq"], logprobs=True)
    scored = model.score(model.tokenize("It was") + reply.tokens)
    assert reply.logprobs == pytest.approx(scored.logprobs[-len(reply.tokens) :], abs=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"json_schema": int}, "takes a dict"),
        ({"json_schema": {"const": {1}}}, "is not JSON"),
        ({"json_schema": {"enum": []}}, "nothing satisfies it"),
        ({"regex": re.compile("a")}, "takes a str"),
        ({"choice": []}, "choice is empty"),
        ({"choice": [1]}, "takes a str"),
    ],
)
def test_refusals(model, options, message):
    with pytest.raises(mini_infer.UsageError, match=message):
        model.generate("a", **options)
