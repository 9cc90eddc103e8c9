"""Schemas and values drawn from so few keys, numbers and letters that they often meet."""

from random import Random
from typing import Any

KEYS = ["a", "b", "ab", 'c"']
NUMBERS = [-12, -1.5, -1, -0.25, 0, 0.05, 0.5, 1, 2, 2.75, 3, 10, 99, 100, 120.5]
STRINGS = ["", "a", "b", "ab", "ba", "abc", "a1", "12", "bbbbb", '"\\', "a b"]
PATTERNS = ["a", "^a", "b$", "^[ab]*$", r"^\w\d$", "^(ab|b)+$", r"\d{2}|^$", "^[^a]", "^(?!a).", "^(?=.b)a"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


def random_value(random: Random, depth: int = 2) -> Any:
    kind = random.choice(TYPES if depth else TYPES[:5])
    if kind == "array":
        return [random_value(random, depth - 1) for _ in range(random.randrange(4))]
    if kind == "object":
        return {key: random_value(random, depth - 1) for key in random.sample(KEYS, random.randrange(3))}
    return random.choice({"null": [None], "boolean": [True, False], "string": STRINGS}.get(kind, NUMBERS))


def random_schema(random: Random, depth: int = 3, is_member: bool = False) -> Any:
    """A $ref leads to the root, and so stands only in a member or an item."""
    if random.random() < 0.06:
        return random.random() < 0.7

    def beside() -> Any:
        return random_schema(random, depth - 1, is_member)

    def within() -> Any:
        return random_schema(random, depth - 1, True)

    def some(items: list[Any], most: int) -> list[Any]:
        return random.sample(items, random.randint(1, most))

    plain = [
        lambda: {"type": random.choice(TYPES)},
        lambda: {"type": some(TYPES, 3)},
        lambda: {"const": random_value(random)},
        lambda: {"enum": [random_value(random, random.randrange(2)) for _ in range(4)]},
        lambda: {random.choice(["minimum", "exclusiveMinimum"]): random.choice(NUMBERS)},
        lambda: {random.choice(["maximum", "exclusiveMaximum"]): random.choice(NUMBERS)},
        lambda: {"multipleOf": random.choice([1, 2, 3, 10])},
        lambda: {random.choice(["minLength", "maxLength", "minItems", "maxItems"]): random.randrange(4)},
        lambda: {random.choice(["minProperties", "maxProperties"]): random.randrange(4)},
        lambda: {"pattern": random.choice(PATTERNS)},
        lambda: {"required": some(KEYS, 2)},
        lambda: {"dependentRequired": {random.choice(KEYS): some(KEYS, 2)}},
        lambda: {"uniqueItems": True, "items": {"enum": [random_value(random, 0) for _ in range(8)]}},
        lambda: {"$ref": "#"} if is_member else {},
    ]
    nested = [
        lambda: {"items": within()},
        lambda: {"contains": within()},
        lambda: {"properties": dict.fromkeys(some(KEYS, 3), True), "additionalProperties": False},
        lambda: {"prefixItems": [within(), within()]},
        lambda: {"properties": {key: within() for key in some(KEYS, 3)}, "additionalProperties": True},
        lambda: {"properties": {key: within() for key in some(KEYS, 3)}, "additionalProperties": within()},
        lambda: {
            "patternProperties": {key: within() for key in some(PATTERNS, 2)},
            "additionalProperties": within(),
        },
        lambda: {"propertyNames": {"pattern": random.choice(PATTERNS)}},
        lambda: {random.choice(["anyOf", "oneOf", "allOf"]): [beside() for _ in range(random.randint(1, 3))]},
        lambda: {random.choice(["anyOf", "oneOf", "allOf"]): [beside(), beside()]},
        lambda: {"not": beside()},
        lambda: {"if": beside(), "then": beside(), "else": beside()},
        lambda: {"dependentSchemas": {random.choice(KEYS): beside()}},
    ]
    schema: dict[str, Any] = {}
    for _ in range(random.randint(1, 3)):
        schema |= random.choice(nested if depth and random.random() < 0.45 else plain)()
    return schema
